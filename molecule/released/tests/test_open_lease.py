# SPDX-License-Identifier: GPL-3.0-or-later
"""An upgrade in the middle of a run: today's code takes over a lease that an earlier release opened."""

import shlex

import pytest
import yaml
from lab import REPO, story, wait_until

GIB = 1 << 30
TODAY = yaml.safe_load((REPO / "galaxy.yml").read_text())["version"]


def job(container):
    """It needs both servers' memory, counts its starts, and runs until it is told to end."""
    tmp = "/host" if container else "/tmp"
    script = f"echo >>{tmp}/starts; echo working; until [ -e {tmp}/go ]; do sleep 0.05; done; echo done"
    variables = {"train_command": f"simgpu hold @0=70G -- sh -c {shlex.quote(script)}"}
    if container:
        variables.update(train_image=story.IMAGE, train_volumes=["/tmp:/host"])
    return {**variables, "train_need": "70G", "train_hold_after": "1h"}


def keeper_code(host):
    """The record's `code`, as docs/formats.md describes it: the version, and the folder."""
    code = host.run("cat ~/.local/state/gpulease/*/leases/*/record.json", "alice").json()["code"]
    return ".".join(map(str, code["version"])), code["path"]


def keepers(host, folder):
    """The pids of those that run the code in that folder."""
    return host.out(["pgrep", "--full", f"{folder}.* loop "], check=False).split()


def held(host):
    """By the driver's own account. Only a hold writes to its memory."""
    return sum(holder["touched_bytes"] for holder in host.run("simgpu state").json()["holders"])


@pytest.mark.parametrize(("kind", "released_by"), [("process", "playbook"), ("container", "keeper")])
def test_its_run_is_attached_to_and_released(release, fresh, furnish, kind, released_by):
    host = fresh("nvidia-1", name="gpu1")
    servers, variables = furnish(host), job(container=kind == "container")
    release.playbook(host, "train.yml", variables, background=True).wait_for("[gpu1] working").kill()
    version, old_code = keeper_code(host)
    (keeper,) = keepers(host, old_code)
    assert version == release.version
    (lease,) = host.call("gpu_info")["leases"]
    assert (lease["state"], lease["job"]["running"], lease["hold"]["lent_devices"]) == ("open", True, lease["devices"])
    assert servers.pids() == []

    play = host.playbook("train.yml", variables, background=True).wait_for("[gpu1] working")
    host.run("touch /tmp/go")
    assert play.wait().rc == 0, play
    assert play.output.count("[gpu1] working") == play.output.count("[gpu1] done") == 1, play
    assert host.read("/tmp/starts") == "\n"
    wait_until(lambda: held(host) == 70 * GIB, what="the hold to take the job's memory back")
    assert servers.pids() == []

    version, new_code = keeper_code(host)
    assert (version, new_code == old_code) == (TODAY, False)
    wait_until(lambda: keepers(host, new_code) == [keeper], what="the same keeper to run today's code")

    if released_by == "playbook":
        restore = host.playbook("gpulease.core.restore")
        assert restore.rc == 0, restore
    else:
        assert not host.call("gpu_lease", token=lease["id"], ttl="1s")["failed"]
    wait_until(lambda: not story.leftovers(host), 90, lambda: f"these to go: {story.leftovers(host)}")
    assert servers.answer()
    assert (len(servers.pids()), held(host)) == (2, 0)
    assert servers.starts() == {"unit": 2, "by hand": 2}

    (receipt,) = host.call("gpu_info")["receipts"]
    assert (receipt["id"], receipt["exit_code"], receipt["log_tail"]) == (lease["id"], 0, ["working", "done"])
    assert [ended["job_id"] for ended in receipt["jobs"]] == [lease["job"]["job_id"]]
    back = sorted((entry["kind"], entry["held_bytes"], entry["healthy"]) for entry in receipt["paused"])
    assert back == [("process", 30 * GIB, True), ("unit", 30 * GIB, True)]
    events = [event["event"] for event in receipt["events"]]
    assert set(events) >= {"acquired", "paused", "job_started", "job_ended", "release", "restored"}
    assert (events.count("job_started"), receipt["warnings"]) == (1, [])
    assert receipt["peak_used_bytes"] is not None
    assert host.exists(receipt["usage_path"])
