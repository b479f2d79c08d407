# SPDX-License-Identifier: GPL-3.0-or-later
"""Choosing devices, waiting for them, and leases that meet."""

from lab import wait_until
from lab.llm import await_health, llama
from lab.plays import module_play

LLAMA = "llama-server -m /opt/lab/models/tiny.gguf --port 8080"


def test_pick_prefers_devices_that_disturb_nobody(boot, calls):
    host, driver = boot('[{"profile":"nvidia-2","count":4}]')
    env = {"LD_PRELOAD": "/opt/lab/sim-build/libsimgpu-preload.so", "SIMGPU_MEMORY": "0=70G"}
    host.spawn(LLAMA, "alice", env=env)
    driver.neighbour("1=70G")
    driver.neighbour("2=10G")
    wait_until(lambda: driver.holders(0))
    wish = {"count": 1, "free": "40G"}
    alone, beside, gentle, pausing, none, never = calls(
        host,
        "gpu_lease",
        {"lease": "a", "pick": wish},
        {"lease": "b", "pick": wish},
        {"lease": "c", "pick": {**wish, "pause": False}},
        {"lease": "c", "pick": wish},
        {"lease": "d", "pick": wish, "wait_timeout": 1},
        {"lease": "d", "pick": 5, "wait_timeout": "1h"},
    )
    assert [got["devices"] for got in (alone, beside, pausing)] == [[driver.device(n)["id"]] for n in (3, 2, 0)]
    assert (gentle["reason"], none["reason"], never["reason"]) == ("busy", "busy", "no_device")
    assert "device 3 is in the lease 'a'" in none["msg"] and "device 1 has 9.2 GiB free beside neighbour" in none["msg"]


def test_accounts_see_each_others_claims_and_keep_clear_of_what_is_owed(boot):
    host, driver = boot("nvidia-2")
    host.unit("llm", llama(8080, "0=50G"), "alice")
    await_health(host, 8080)
    assert host.call("llm_pause", devices=0, need="40G", lease="train")["paused"]
    seen = host.call("gpu_info", user="carol")
    assert [(one["owner"], one["name"], one["owed_bytes"]) for one in seen["claims"]] == [("alice", "train", 50 << 30)]
    assert host.call("gpu_lease", user="carol", pick=1)["devices"] == [driver.device(1)["id"]]
    refused = host.playbook("train.yml", {"train_command": "true", "train_devices": 0}, user="root")
    assert refused.rc == 2 and "claimed by the lease 'train' of alice" in refused.output, refused
    assert host.call("gpu_hold", user="root", devices=0, size="25G")["held_bytes"] == 25 << 30
    assert host.call("gpu_lease", lease="train", state="released")["receipt"]["paused"][0]["healthy"]


def test_of_simultaneous_claims_exactly_one_wins(boot):
    host, _unused = boot("nvidia-2")
    claims = [module_play("gpulease.core.gpu_lease", {"lease": name, "devices": 0}) for name in "abc"]
    # Each waits for the account's lock, so that they all go for it at the same moment.
    host.call("gpu_lease", lease="elsewhere", devices=1)
    gate = host.spawn("flock --no-fork ~/.local/state/gpulease/*/lock sleep 300", "alice")
    wait_until(lambda: host.out(f"ps -o comm= -p {gate.pid}") == "sleep", what="the gate to have the lock")
    plays = [host.playbook(claim, background=True) for claim in claims]
    wait_until(
        lambda: int(host.out("ls -l /proc/[0-9]*/fd 2>/dev/null | grep 'gpulease/[^/]*/lock$' | wc -l")) >= 4, 120
    )
    gate.kill()
    reasons = [next(filter(None, (one["result"].get("reason") for one in play.wait().results)), None) for play in plays]
    assert sorted(reasons, key=str) == [None, "busy", "busy"]


def test_runs_pick_side_by_side_and_a_third_waits_and_says_for_what(boot):
    host, driver = boot("nvidia-2")

    def train(name, command):
        wish = {"train_name": name, "train_pick": 1, "train_need": "40G", "train_wait_timeout": "5m"}
        return host.playbook("train.yml", {**wish, "train_command": command}, background=True)

    until = "simgpu hold @0=50G -- sh -c 'until [ -e /tmp/{} ]; do sleep .1; done'"
    first, second = train("one", until.format("one")), train("two", until.format("two"))
    wait_until(lambda: len(driver.holders()) == 2, 120, lambda: f"{first} {second}")
    assert {holder["device"] for holder in driver.holders()} == {0, 1}
    third = train("three", "simgpu hold @0=50G --seconds 0").wait_for("Waiting.")
    assert "1 device with 40 GiB free" in third.output and "in the lease 'one'" in third.output
    host.run("touch /tmp/one")
    assert (first.wait().rc, third.wait().rc, second.rc) == (0, 0, None), third
    host.run("touch /tmp/two")
    assert second.wait().rc == 0, second


def test_hosts_that_share_a_home_keep_their_leases_and_usage_files_apart(boot, fresh_lab):
    pair = [boot("nvidia-1", name=name, shared=["/home/alice"]) for name in ("gpu1", "gpu2")]
    run = {"gpulease_hosts": "all", "train_command": "simgpu hold @0=9G --seconds 0", "train_hold_after": "1h"}
    play = fresh_lab.playbook("train.yml", vars={**run, "train_hold_size": "20G"})
    assert play.rc == 0, play
    (one, one_driver), (two, two_driver) = pair
    wait_until(lambda: one_driver.touched() == two_driver.touched() == 20 << 30, what="both holds to grow back")
    assert len(one.out("ls ~/.local/state/gpulease/*/leases/*/gpu_usage_*.csv", "alice").split()) == 2
    assert one.call("gpu_lease", lease="train", state="released")["changed"]
    assert (one_driver.touched(), two_driver.touched()) == (0, 20 << 30)
    assert [lease["state"] for lease in two.call("gpu_info")["leases"]] == ["open"]
