# SPDX-License-Identifier: GPL-3.0-or-later
"""What ends the starter's sleep, and what it leaves behind."""

import os
import subprocess

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._daemons import starter
from ansible_collections.gpulease.core.plugins.module_utils._lease import starting
from ansible_collections.gpulease.core.plugins.module_utils._record.daemons import Doorbell
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store


@pytest.mark.parametrize("kernel_has_pidfds", [True, False])
def test_the_exit_of_a_watched_process_wakes_it_also_in_condas_python(kernel_has_pidfds, tmp_path, monkeypatch):
    monkeypatch.delattr(os, "pidfd_open", raising=False)
    if kernel_has_pidfds:
        monkeypatch.setattr(starter, "_LONGEST_NAP", 60)
        monkeypatch.setattr(starter.processes, "alive", lambda _who: False)  # so that asking would be noticed
    else:
        monkeypatch.setattr(starter, "_PIDFD_OPEN", -1)
        monkeypatch.setattr(starter, "_LONGEST_NAP", 0.05)
    bell = Doorbell(str(tmp_path), "starter")
    with subprocess.Popen(["sh", "-c", "read line; sleep 0.2"], stdin=subprocess.PIPE) as watched:
        assert starter._sleep(bell, 0.05, [os.getpid(), watched.pid]) == "time"
        watched.stdin.close()
        assert starter._sleep(bell, 20, [os.getpid(), watched.pid]) == "exit"  # though nobody has reaped it
    assert starter._sleep(bell, 0, [watched.pid]) == "exit"  # so that the look waits for its memory to drain


def test_the_next_call_removes_a_boot_trigger_that_a_power_cut_has_left_disabled(tmp_path, monkeypatch):
    unit, link = tmp_path / "boot.service", tmp_path / "default.target.wants/boot.service"
    monkeypatch.setattr(starting.survival, "trigger_paths", lambda _name: [str(unit), str(link)])
    unit.touch()
    starting.revive(Store(str(tmp_path)))
    assert not unit.exists()
