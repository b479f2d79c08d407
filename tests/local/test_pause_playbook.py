# SPDX-License-Identifier: GPL-3.0-or-later
"""The playbook pause. Its need is always met, so nothing of this machine's is paused."""

from lab import wait_until


def test_it_waits_for_taken_devices_always_expires_and_ends_with_restore(play):
    given = {"pause_devices": "cpu", "pause_need": "1MiB", "pause_state_dir": str(play.state_dir)}
    assert "a pause always expires" in play("gpulease.core.pause", {**given, "pause_ttl": 0}).failure["msg"]
    first = play("gpulease.core.pause", given)
    assert first.rc == 0 and "You have system memory for 2h, until " in first.output
    second = play("gpulease.core.pause", {**given, "pause_name": "next", "pause_wait_timeout": "5m"}, background=True)
    wait_until(lambda: "Waiting. The lease 'pause' has device cpu" in second.output, what=lambda: second.output)
    assert play("gpulease.core.restore", {"restore_name": "pause"}).rc == 0
    assert second.rc == 0 and "restore_name=next" in second.output
