# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_hold on its own. The vendors' libraries are simulated; all else is real."""

import calendar
import time

import pytest
from lab import PYTHON39, wait_until

GIB, MIB = 1 << 30, 1 << 20


def leftovers(host):
    return host.run(["pgrep", "-af", "gpulease"], check=False).stdout


def epoch(stamp):
    return calendar.timegm(time.strptime(stamp, "%Y-%m-%dT%H:%M:%SZ"))


def test_each_vendors_memory_is_touched_on_the_device_that_was_named_and_shown_with_its_lease(boot):
    host, driver = boot("nvidia-2+amd-2+ascend-910b", read_only=True)
    args = {"lease": "mine", "devices": "0,2,7", "size": "10G"}
    planned = host.call("gpu_hold", args, check=True)
    assert (planned["changed"], planned["held_bytes"], driver.holders()) == (True, 30 * GIB, [])

    held = host.module("gpu_hold", args, play={"interpreter": PYTHON39})
    assert held["changed"] and held["held_bytes"] == 30 * GIB and set(held) == set(planned)
    assert {h["device"]: h["touched_bytes"] for h in driver.holders()} == dict.fromkeys((0, 2, 7), 10 * GIB)
    assert abs(epoch(held["expires_at"]) - time.time() - 3600) < 60
    for holder in driver.holders():
        shown = host.out(f"ps -o args= -p {holder['pid']}", "bob")
        assert shown == f"gpulease hold: lease mine, owner alice, until {held['expires_at']}"
    info = host.call("gpu_info", user="root")
    assert info["leases"][0]["hold"]["held_bytes"] == 30 * GIB
    whose = {"name": "mine", "owner": "alice", "kind": "hold", "expires_at": held["expires_at"]}
    assert [holder["lease"] for holder in info["holders"] if holder["used_bytes"]] == [whose] * 3

    part = host.call("gpu_hold", lease="mine", devices=2, state="released")
    assert part["held_bytes"] == 20 * GIB and {h["device"] for h in driver.holders()} == {0, 7}
    assert host.call("gpu_hold", lease="mine", state="released")["changed"] and not driver.holders()
    wait_until(lambda: not leftovers(host))


def test_the_same_call_moves_only_the_expiry_and_another_size_never_lets_go(boot, calls):
    host, driver = boot("nvidia-1")
    first, again = calls(host, "gpu_hold", {"size": "20G", "ttl": "10m"}, {"size": "20 gb", "ttl": "2h"})
    assert first["changed"] and not again["changed"]
    assert epoch(again["expires_at"]) - epoch(first["expires_at"]) >= 6600
    (before,) = driver.holders()
    loop = "while :; do nvidia-smi --query-gpu=memory.used,utilization.gpu --format=csv,noheader,nounits; done"
    watcher = host.spawn(["sh", "-c", loop], "bob")
    wait_until(lambda: "\n" in watcher.output())

    grown, shrunk, refused = calls(host, "gpu_hold", {"size": "60G"}, {"size": "15.5G"}, {"size": "90G", "ttl": "9h"})
    assert (grown["held_bytes"], shrunk["held_bytes"]) == (60 * GIB, 15.5 * GIB)
    assert (refused["reason"], refused["changed"]) == ("not_enough_memory", False)
    assert [(h["pid"], h["touched_bytes"]) for h in driver.holders()] == [(before["pid"], 15.5 * GIB)]
    assert host.out(f"ps -o args= -p {before['pid']}").endswith(shrunk["expires_at"])
    samples = [[int(cell) for cell in line.split(",")] for line in watcher.output().split("\n")[:-1]]
    assert min(used for used, _unused in samples) * MIB >= 15.5 * GIB and {busy for _unused, busy in samples} == {0}


def test_keep_free_counts_the_context_and_a_refusal_names_who_has_the_rest(boot, calls):
    host, driver = boot('[{"profile":"nvidia-2","count":3}]')
    neighbour = driver.neighbour("1=70G")
    driver.neighbour(f"2={driver.free(2) // MIB - 1200}M")
    too_much, no_room, fine = calls(
        host,
        "gpu_hold",
        {"devices": "0,1", "size": "40G"},
        {"devices": "0,2", "keep_free": "1G", "lease": "other"},  # fits until the context is made
        {"devices": 1, "keep_free": "2G"},
    )
    assert too_much["reason"] == no_room["reason"] == "not_enough_memory"
    assert not too_much["changed"] and not no_room["changed"]
    assert (
        f"9.2 GiB of 79.6 GiB is free. The rest is with: neighbour (pid {neighbour}, 70 GiB) of bob" in too_much["msg"]
    )
    assert not driver.holders(0) and driver.free(2) == 1200 * MIB
    assert fine["held_bytes"] == driver.touched(1) and 2 * GIB <= driver.free(1) < 2 * GIB + 16 * MIB


@pytest.mark.parametrize("profile", ["strix-halo", "gb10"])
def test_on_unified_memory_the_system_keeps_room_to_live(boot, calls, profile):
    host, driver = boot(profile)
    host.run("simgpu system-used 60G")
    refused, held = calls(host, "gpu_hold", {"size": "59.5G"}, {"keep_free": "1M"})
    assert refused["reason"] == "not_enough_memory" and "the system keeps 6" in refused["msg"]
    available = int(host.out("awk '/MemAvailable/ {print $2}' /proc/meminfo")) << 10
    assert 6 * GIB <= available < 7 * GIB and held["held_bytes"] == driver.touched() > 50 * GIB


def test_mig_instances_and_partitions_are_held_apart_from_their_siblings(boot):
    host, driver = boot("nvidia-mig+amd-partitions")
    assert not host.call("gpu_hold", devices="0,2,4", size="50%")["failed"]
    shares = {h["device"]: h["touched_bytes"] / driver.device(h["device"])["total_bytes"] for h in driver.holders()}
    assert shares == pytest.approx({0: 0.5, 2: 0.5, 4: 0.5}, abs=0.01)


def test_a_hold_expires_on_time_and_its_container_goes_even_with_no_keeper(boot):
    host, driver = boot("amd-2")
    host.load_image("python", user="alice")
    host.run("simgpu fault no-runtime")
    refused = host.call("gpu_hold", size="1G")
    assert refused["reason"] == "no_runtime" and "image" in refused["msg"]
    held = host.call("gpu_hold", devices=1, size="8G", ttl=8, image="localhost/python")
    assert [(h["device"], h["touched_bytes"]) for h in driver.holders()] == [(1, 8 * GIB)]
    keeper = host.out("systemctl --user list-units --plain --no-legend 'gpulease-keeper-*'", "alice").split()[0]
    host.systemctl(f"stop {keeper}", "alice")
    wait_until(lambda: not driver.holders())
    assert time.time() >= epoch(held["expires_at"])
    wait_until(lambda: not host.out("podman ps --all --quiet", "alice") and not leftovers(host))


@pytest.mark.parametrize(("engine", "user", "victim"), [("docker", "carol", "daemon"), ("podman", "root", "worker")])
def test_a_killed_holder_leaves_no_memory_container_or_lease(boot, engine, user, victim):
    host, driver = boot("nvidia-2")
    host.load_image("python", engine, user)
    held = host.call("gpu_hold", user=user, devices=1, size="8G", image="localhost/python", engine=engine)
    ((device, worker),) = [(h["device"], h["pid"]) for h in driver.holders()]
    assert (device, held["held_bytes"]) == (1, 8 * GIB)
    host.run(["kill", "-9", str(worker) if victim == "worker" else host.out(["pgrep", "-f", " hold /"])])
    wait_until(lambda: not driver.holders() and not leftovers(host))
    assert not host.out(f"{engine} ps --all --quiet", user)


def test_bad_requests_are_refused_and_leave_nothing(boot, calls):
    host, driver = boot("nvidia-1+intel")
    host.load_image("busybox", user="alice")
    cases = [
        ({"devices": "cpu", "size": "1G"}, "bad_argument", "cpu"),
        ({"devices": 0}, "bad_argument", "either size or keep_free"),
        ({"devices": 0, "size": "0G"}, "bad_argument", "holds nothing"),
        ({"devices": 0, "size": "1G", "ttl": "never"}, "bad_argument", "always expires"),
        ({"devices": 1, "size": "1G"}, "no_runtime", "Only NVIDIA, AMD and Ascend"),
        ({"devices": 0, "size": "1G", "token": "0123"}, "lease_lost", "has ended"),
        ({"devices": 0, "size": "1G", "image": "localhost/busybox"}, "hold_failed", "python3"),
    ]
    for (_unused, reason, words), result in zip(
        cases, calls(host, "gpu_hold", *(args for args, _unused, _unused in cases))
    ):
        assert (result["reason"], result["changed"]) == (reason, False) and words in result["msg"], result
    wait_until(lambda: not leftovers(host))
    assert not driver.holders() and not host.out("podman ps --all --quiet", "alice")


def test_of_two_accounts_that_hold_at_once_exactly_one_wins(boot):
    host, driver = boot("nvidia-1")
    plays = [
        host.playbook("playbooks/hold.yml", {"hold_size": "60G"}, user=u, background=True) for u in ("alice", "bob")
    ]
    assert sorted(play.wait().rc for play in plays) == [0, 2], plays
    assert [holder["touched_bytes"] for holder in driver.holders()] == [60 * GIB]


def test_the_playbook_wants_hosts_named_and_can_wait_for_a_device(boot, fresh_lab):
    (host, driver), (_unused, other) = boot("nvidia-2"), boot("nvidia-2", name="gpu2")
    refused = fresh_lab.playbook("playbooks/hold.yml", vars={"hold_size": "1G"})
    assert refused.rc and "--limit" in refused.output and not driver.holders()

    driver.neighbour("0=60G")
    leaving = driver.neighbour("1=60G")
    wish = {"gpulease_hosts": host.name, "hold_size": "40G", "hold_pick": 1, "hold_wait_timeout": "5m"}
    play = fresh_lab.playbook("playbooks/hold.yml", vars=wish, background=True).wait_for("Waiting.")
    host.run(f"kill {leaving}")
    assert play.wait().rc == 0, play
    assert (driver.touched(0), driver.touched(1), other.holders()) == (0, 40 * GIB, [])
    run = host.playbook("playbooks/hold.yml", {"hold_state": "released"})
    assert run.rc == 0, run
    wait_until(lambda: not leftovers(host))
