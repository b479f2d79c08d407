# SPDX-License-Identifier: GPL-3.0-or-later
"""What is paused for a need, what two leases share, and what is put back."""

import pytest

from flows.host import wait_until

SGLANG = "sglang serve --model-path m --enable-memory-saver --enable-weights-cpu-backup --admin-api-key boss"


def hows(result):
    return {item["server"] or item["name"]: item["how"] for item in result["paused"]}


def restore(host, **options):
    return host.call("pause", state="restored", **options)["restored"]


def test_two_leases_share_a_pause_and_the_last_to_end_restores(host):
    server = host.server("0=50G,1=50G")
    host.call("pause", lease="first", devices=0, need="60G")
    assert not host.call("pause", lease="modest", devices=1, need="10G")["changed"]
    second = host.call("pause", lease="second", devices=1, need="60G")
    assert (second["changed"], second["paused"][0]["shared_with"]) == (True, "first")
    assert restore(host, lease="first")[0]["left_to"] == "second"
    assert not server.listening()
    assert restore(host, lease="second")[0]["healthy"]
    assert len(server.pids()) == 1


def test_servers_return_in_reverse_order(host):
    names = []
    for device in (0, 1):
        host.server(f"{device}=30G", 8000 + device)
        names.append(host.call("pause", devices=device)["paused"][-1]["name"])
    receipt = host.call("lease", state="released")["receipt"]
    assert [entry["name"] for entry in receipt["paused"]] == names[::-1]
    assert receipt["paused"][0]["pid"] < receipt["paused"][1]["pid"]


def test_a_need_that_a_neighbour_spoils_in_mid_pause_puts_everything_back(host):
    server = host.server("0=30G")
    (pid,) = server.pids()
    server.fault("stops-late")
    pause = host.start("pause", need="60G", grace="10m")
    wait_until(host.steps)
    host.holder("1=40G")
    server.fault(None)
    result = pause.result()
    assert (result["reason"], result["changed"]) == ("not_enough_memory", True)
    assert [item["name"] for item in result["restored"]] == [f"vllm (pid {pid})"]
    assert server.healthy() and host.open_leases() == []


def test_a_cpu_server_is_paused_for_system_memory_but_not_for_a_gpu_or_as_a_job(host):
    server = host.server(memory=None)
    (pid,) = server.pids()
    job = {"command": "vllm serve m --port 8001", "ready": "http://127.0.0.1:8001/health"}
    host.call("process", lease="job", devices=0, state="started", **job)
    assert not host.call("pause", lease="job", exclusive=True)["changed"]
    result = host.call("pause", devices="cpu")
    assert [item["name"] for item in result["paused"]] == [f"vllm (pid {pid})"]
    assert [item["why"] for item in result["left"]] == ["it is a lease's own work"]
    assert not server.listening()
    assert host.call("process", lease="job", state="started", **job)["attached"]


def test_memory_that_our_own_hold_keeps_counts_as_free(host):
    server = host.server("0=20G")
    host.call("hold", devices=0, size="50G")
    assert not host.call("pause", need="55G")["changed"]
    assert hows(host.call("pause", need="70G")) == {"vllm": "stopped"}
    assert not server.listening()


@pytest.mark.profile("strix-halo")
def test_weights_are_never_parked_in_unified_memory(host):
    host.server(command="vllm serve m --enable-sleep-mode", VLLM_SERVER_DEV_MODE=1)
    sglang = host.server("0=10G", 30000, SGLANG, SIMGPU_CACHE="0=40G")
    assert hows(host.call("pause", need="75G")) == {"sglang": "released"}
    assert 'release_memory_occupation {"tags": ["kv_cache"]}' in sglang.log.read_text()
    assert hows(host.call("pause", need="110G")) == {"sglang": "released", "vllm": "stopped"}
    restore(host)
    assert host.held() == 80


def test_twins_both_return(host):
    for _twin in range(2):
        host.spawn("simgpu hold 0=5G --name twin")
    wait_until(lambda: host.held() == 10)
    assert len(host.call("pause", servers=["twin"])["paused"]) == 2
    assert host.held() == 0
    restore(host)
    wait_until(lambda: host.held() == 10)


def test_a_restore_that_has_no_room_names_who_has_it(host):
    host.server("0=50G")
    host.call("pause", devices=0)
    host.holder("0=60G --name squatter")
    failed = host.failure("lease", state="released")
    assert failed["reason"] == "restore_failed" and "It had 50 GiB of device 0" in failed["msg"]
    assert "The rest is with: squatter" in failed["msg"]
