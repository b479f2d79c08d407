# SPDX-License-Identifier: GPL-3.0-or-later
"""Pausing where the driver does not say who holds what: pause, measure, and put back what did not help."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import act

from flows.host import SERVERS, alive, wait_until

GIB = 1 << 30
SLEEPER = {"command": "vllm serve m --enable-sleep-mode", "VLLM_SERVER_DEV_MODE": 1}
KOBOLD = "koboldcpp.py"


def freed(result):
    return {item["server"] or item["name"]: (item["how"], item["held_bytes"]) for item in result["paused"]}


def be_impatient():
    """Calls are forks of the test, so this shortens their wait for memory that never comes."""
    act._LEAST_SETTLE = 2.0


def release(host):
    return host.call("lease", state="released")["receipt"]


@pytest.mark.parametrize("fault", ["host-pids", "zero-size", "no-size", "unlisted", "thread-ids"])
def test_a_misreported_server_is_paused_measured_and_restored(host, fault):
    server = host.server("0=60G")
    host.run(f"simgpu fault {fault}")
    result = host.call("pause", devices=0, need="40G")
    assert freed(result) == {"vllm": ("stopped", 60 * GIB)} and "which freed 60 GiB" in result["summary"]
    assert release(host)["paused"][0]["held_bytes"] == 60 * GIB
    assert server.healthy() and host.held() == 60


def test_the_restore_waits_for_the_jobs_memory_to_drain(host):
    server = host.server("0=60G", command=KOBOLD)
    host.run("simgpu fault host-pids")
    host.call("pause", devices=0)
    host.call("process", command="simgpu hold @0=70G --drain 2", state="started")
    wait_until(lambda: host.held() == 70)
    assert release(host)["warnings"] == [] and server.listening()


def test_a_comfyui_that_reports_no_memory_is_unloaded_if_the_driver_does_not_either(host):
    server = host.server("0=50G", command=f"python3 {SERVERS}/ComfyUI/main.py")
    server.ask("/prompt", {})
    wait_until(lambda: host.held() == 50)
    host.run("simgpu fault zero-size")
    assert freed(host.call("pause", devices=0, method="unload")) == {"comfyui": ("unloaded", 50 * GIB)}


def test_check_mode_says_what_it_would_try_and_promises_no_amount(host):
    servers = [host.server("0=30G", port) for port in (8000, 8001)]
    host.run("simgpu fault zero-size")
    result = host.call("pause", devices=0, need="40G", check=True)
    assert freed(result) == {"vllm": ("stopped", None)} and result["changed"]
    assert "does not say who holds 60 GiB" in result["summary"] and "19.2 GiB to 79.1 GiB" in result["summary"]
    assert [(item["held_bytes"], "is tried only if" in item["why"]) for item in result["left"]] == [(None, True)]
    refusal = host.failure("pause", devices=0, need="79.5G")
    assert (refusal["reason"], refusal["changed"]) == ("not_enough_memory", False)
    assert all(server.healthy() for server in servers)


def test_a_bystander_that_has_the_drivers_pid_is_not_signalled(host):
    bystander, server = host.spawn("sleep 600"), host.server("0=60G")
    host.run(f"simgpu fault host-pids {bystander}")
    assert freed(host.call("pause", devices=0)) == {"vllm": ("stopped", 60 * GIB)}
    assert alive(bystander) and not server.listening()


def test_a_server_that_has_anothers_pid_by_chance_is_put_back(host):
    large, small = host.server("0=60G"), host.server("0=2G", 8001, KOBOLD)
    host.run(f"simgpu fault host-pids {small.pids()[0]}")
    be_impatient()
    assert freed(host.call("pause", devices=0, need="40G", grace=1)) == {"vllm": ("stopped", 60 * GIB)}
    assert small.listening() and not large.listening()


def test_of_several_servers_only_those_stay_paused_that_the_need_takes(host):
    small, large = host.server("0=10G", **SLEEPER), host.server("0=50G", 8001, KOBOLD)
    elsewhere = host.server("1=50G", 8002)
    before = elsewhere.pids()
    host.run("simgpu fault zero-size")
    result = host.call("pause", devices=0, need="60G")
    assert freed(result) == {"koboldcpp": ("stopped", 50 * GIB)}
    assert [(item["how"], item["held_bytes"]) for item in result["restored"]] == [("put to sleep", 10 * GIB)]
    assert "Free: 69.2 GiB" in result["summary"] and host.held() == 10
    assert small.healthy() and not large.listening() and elsewhere.pids() == before


def test_the_sizes_under_the_hosts_pids_say_whom_to_try_first(host):
    servers = [host.server(f"0={size}G", 8000 + size) for size in (5, 40, 20)]
    before = [server.pids() for server in servers]
    host.run("simgpu fault host-pids")
    assert freed(host.call("pause", devices=0, need="30G")) == {"vllm": ("stopped", 20 * GIB)}
    assert [server.pids() for server in servers] == [*before[:2], []]


def test_a_pause_that_did_not_help_is_undone_and_the_holder_is_left(host):
    trainer, server = host.holder("0=60G"), host.server("0=5G")
    host.run("simgpu fault unlisted")
    result = host.failure("pause", devices=0, need="40G")
    assert result["reason"] == "not_enough_memory" and "Everything was put back" in result["msg"]
    assert f"simgpu (pid {trainer}" in result["msg"]
    assert server.healthy() and alive(trainer) and host.open_leases() == []


def test_without_a_need_a_server_that_freed_nothing_is_put_back(host):
    host.holder("0=60G")
    server = host.server("0=0")
    host.run("simgpu fault no-size")
    be_impatient()
    result = host.call("pause", devices=0, grace=1)
    assert result["paused"] == [] and "freed nothing" in result["summary"] and "it was put back" in result["summary"]
    assert server.healthy() and host.open_leases() == []


def test_protect_holds_and_the_refusal_names_who_may_have_the_memory(host):
    server = host.server("0=60G")
    host.run("simgpu fault host-pids")
    result = host.failure("pause", devices=0, need="40G", protect="vllm")
    assert "may be held by VLLM::EngineCor" in result["msg"] and "it is protected" in result["msg"]
    assert not result["changed"] and result["left"][0]["held_bytes"] is None and server.healthy()


def test_exclusive_takes_all_and_pauses_again_what_returns_with_another_command(host):
    host.server("0=30G", command=KOBOLD)
    second = host.server("0=20G", 8001)
    host.run("simgpu fault host-pids")
    result = host.call("pause", devices=0, need="1G", exclusive=True)
    assert freed(result) == {"koboldcpp": ("stopped", 30 * GIB), "vllm": ("stopped", 20 * GIB)}
    host.start_job(devices=0)
    host.spawn("vllm serve m --max-model-len 9 --port 8001", SIMGPU_MEMORY="0=20G", PYTHONPATH=SERVERS.parent / "sim")
    wait_until(lambda: any("is paused again" in path.read_text() for path in host.lease_folder().glob("*.log")))
    assert not second.listening()


def test_what_a_sleeper_freed_on_every_device_is_known_to_the_next_lease(host):
    host.server("0=50G,1=40G", **SLEEPER)
    host.run("simgpu fault host-pids")
    assert freed(host.call("pause", lease="first", devices=0, need="60G")) == {"vllm": ("put to sleep", 50 * GIB)}
    assert host.call("pause", lease="second", devices=1, need="60G")["paused"][0]["shared_with"] == "first"


def test_our_own_jobs_memory_is_no_reason_to_try_a_server(host):
    server = host.server("0=10G")
    before = server.pids()
    host.run("simgpu fault host-pids")
    host.call("process", devices=0, command="simgpu hold @0=60G", state="started")
    wait_until(lambda: host.held() == 70)
    assert not host.call("pause", need="60G")["changed"] and server.pids() == before


def test_an_idle_server_that_loads_unseen_is_named_in_the_receipt(host):
    server = host.server("0=30G", command="lemond")
    host.run("simgpu fault host-pids")
    host.call("lease", devices=0)
    assert not host.call("pause")["paused"]
    assert server.ask("/api/v1/load", {"model_name": "tiny"})[0] == 200
    assert any("began to use" in warning for warning in release(host)["warnings"])
