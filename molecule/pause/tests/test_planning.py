# SPDX-License-Identifier: GPL-3.0-or-later
"""What is paused for a need, what is left, and what two leases share."""

from lab.llm import GIB, await_health, call, held, hows, leases, llama, pause, restore, standin, whys


def test_a_need_takes_the_gentlest_steps_that_will_do(fresh):
    host = fresh("nvidia-1")
    host.unit("small", llama(8081, "0=10G"), "alice")
    host.unit("large", llama(8082, "0=25G"), "alice")
    by_hand = host.spawn(llama(8083, "0=30G"), "alice")
    trainer = host.out("simgpu hold 0=10G --name trainer --detach", "carol")
    await_health(host, 8081, 8082, 8083)
    first_pid = host.main_pid("large", "alice")

    impossible = call(host, need="75G")
    assert (impossible["reason"], impossible["changed"]) == ("not_enough_memory", False)
    assert f"trainer (pid {trainer}" in impossible["msg"]
    plan = pause(host, need="20G", check=True, diff=True, through_ansible=True)
    assert [item["name"] for item in plan["paused"]] == ["large.service"]
    assert "Would pause large.service: stopped, which would free 25 GiB" in plan["diff"]["prepared"]
    assert set(whys(plan).values()) == {"enough is free without it"}
    assert not pause(host, need="1G")["changed"]
    assert (host.main_pid("large", "alice"), leases(host)) == (first_pid, [])

    done = pause(host, need="20G")
    assert (done["changed"], done["paused"], done["left"]) == (True, plan["paused"], plan["left"])
    assert done["paused"][0]["held_bytes"] == 25 * GIB
    assert not pause(host, need="20G")["changed"]
    assert call(host, lease="other", check=True)["reason"] == "busy"
    spared = call(host, need="35G", protect=["small", by_hand.pid])
    assert spared["reason"] == "not_enough_memory"
    assert "left because it is protected" in spared["msg"]
    assert [item["name"] for item in pause(host, need="35G")["paused"]] == ["large.service", "small.service"]
    assert by_hand.alive()

    back = restore(host)
    assert [(item["name"], item["healthy"]) for item in back] == [("small.service", True), ("large.service", True)]
    assert all(item["downtime_seconds"] > 0 for item in back)
    assert host.http("localhost:8082/completion", {"prompt": "hi", "n_predict": 2})
    assert leases(host) == []


def test_memory_that_drains_late_is_awaited_and_memory_that_stays_escalates(fresh):
    host = fresh("nvidia-2")
    sleeper = "vllm serve m --enable-sleep-mode --port "
    host.unit("late", standin(sleeper + "8000", "0=60G", VLLM_SERVER_DEV_MODE=1, SIMGPU_DRAIN=8), "alice")
    host.unit("liar", standin(sleeper + "8001", "1=40G", VLLM_SERVER_DEV_MODE=1, STANDIN_FAULT="keeps-memory"), "alice")
    await_health(host, 8000, 8001)
    late = host.main_pid("late", "alice")
    assert hows(pause(host, lease="late", devices=0, need="60G")) == {"vllm": "put to sleep"}
    assert (held(host), host.main_pid("late", "alice")) == (0, late)

    stuck = pause(host, devices=1, need="60G", grace=1)
    assert [item["how"] for item in stuck["paused"]] == ["stopped"]
    assert [item["healthy"] for item in restore(host)] == [True]
    assert host.http("localhost:8001/is_sleeping").json() == {"is_sleeping": False}


def test_a_need_that_is_still_not_met_puts_everything_back(fresh):
    host = fresh("nvidia-1")
    host.unit("llm", llama(8081, "0=20G"), "alice")
    await_health(host, 8081)
    host.run(f"simgpu leak 0=40G {host.main_pid('llm', 'alice')}")
    result = call(host, need="60G", grace=1)
    assert (result["reason"], result["changed"]) == ("not_enough_memory", True)
    assert [item["name"] for item in result["restored"]] == ["llm.service"]
    assert host.http("localhost:8081/health")
    assert leases(host) == []
