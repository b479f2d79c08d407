# SPDX-License-Identifier: GPL-3.0-or-later
"""Which processes a clear ends, and what it measures on each kind of device."""

import pytest

from flows.host import GIB, alive, kill, parent_of

AGENT = """
import subprocess, sys, time
while True:
    subprocess.run(sys.argv[1:])
    time.sleep(0.1)
"""


def reasons(entries):
    return {entry["pid"]: entry["reason"] for entry in entries}


@pytest.mark.profile("nvidia-8")
def test_a_dead_pids_loader_workers_end_and_a_neighbour_with_every_node_open_lives(host):
    dead, *workers = host.holder("0=39G --open all --workers 4")
    neighbour, its_worker = host.holder("5=30G --open all --workers 1")
    kill(dead)
    result = host.call("clear", devices=0)
    assert reasons(result["cleared"]) == dict.fromkeys(workers, "orphan")
    assert reasons(result["spared"])[neighbour] == reasons(result["spared"])[its_worker] == "neighbour"
    assert alive(neighbour) and alive(its_worker) and result["devices"][0]["used_bytes"] == 0


@pytest.mark.profile("nvidia-8")
def test_two_runners_keep_to_their_own_gpus_and_a_job_across_both_is_the_blocker(host):
    ours, theirs, across = host.holder("0=30G 1=30G"), host.holder("2=30G 3=30G"), host.holder("1=20G 2=20G")
    result = host.failure("clear", devices="0-1", scope="user")
    assert result["reason"] == "blocked" and f"pid {across}" in result["msg"] and not result["host_fault"]
    assert result["changed"] and list(reasons(result["cleared"])) == [ours]
    assert alive(theirs) and alive(across)


@pytest.mark.parametrize("name", ["torchrun", "restarter.py"])
def test_an_orphaned_agent_goes_with_its_workers(host, name):
    (host.folder / name).write_text(AGENT)
    worker = host.holder("0=40G", under=f"python3 {name} {{}}")
    agent = parent_of(worker)
    assert {worker, agent} <= set(reasons(host.call("clear")["cleared"]))
    assert not alive(agent) and not host.ledger()["holders"]


def test_an_agent_that_someone_watches_is_named_as_the_blocker(host):
    (host.folder / "torchrun").write_text(AGENT)
    agent = parent_of(host.holder("0=40G", under="python3 torchrun {}", terminal=True))
    result = host.failure("clear", scope="user")
    assert result["reason"] == "blocked" and f"pid {agent}" in result["msg"]
    assert len(result["cleared"]) == 3 and alive(agent)


@pytest.mark.profile("nvidia-2+amd-partitions+intel")
def test_a_mixed_host_has_one_sequence_and_a_broken_vendor_blocks_only_itself(host):
    orphan, partition = host.holder("0=40G"), host.holder("3=40G")
    devices = host.call("info")["devices"]
    assert [device["vendor"] for device in devices] == ["nvidia"] * 2 + ["amd"] * 8 + ["intel"]
    assert [device["index"] for device in devices] == list(range(11))
    assert [device["used_bytes"] // GIB for device in devices[:10]] == [40, 0, 0, 40, 0, 0, 0, 0, 0, 0]
    assert devices[10]["total_bytes"] is None

    host.run("simgpu fault mismatch")
    result = host.failure("clear")
    assert result["reason"] == "probe_failed" and "mismatch" in result["msg"] and not result["changed"]
    result = host.call("clear", devices=devices[3]["id"].upper())
    assert list(reasons(result["cleared"])) == [partition] and alive(orphan)


@pytest.mark.profile("strix-halo")
def test_an_apu_is_no_more_free_than_system_memory(host):
    host.holder("0=1G")
    host.run("simgpu system-used 104G")
    (device,) = host.failure("clear", need="48G", scope="user", protect="simgpu", timeout=0)["devices"]
    assert device["unified"] and round(device["free_bytes"] / GIB) == 20
    assert device["total_bytes"] <= 125 * GIB


@pytest.mark.profile("strix-halo-96")
def test_an_apu_is_as_large_as_its_larger_pool(host):
    assert host.call("clear", need="48G")["devices"][0]["total_bytes"] == 96 * GIB


@pytest.mark.profile("gb10")
def test_a_gb10_takes_its_capacity_from_system_memory(host):
    orphan = host.holder("0=100G")
    result = host.call("clear", need="100G")
    (device,) = result["devices"]
    assert device["unified"] and device["total_bytes"] == 120 * GIB and device["used_bytes"] == 0
    assert [(entry["pid"], entry["used_bytes"]) for entry in result["cleared"]] == [(orphan, 100 * GIB)]
