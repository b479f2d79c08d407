# SPDX-License-Identifier: GPL-3.0-or-later
"""What the probe and a hold make of NVIDIA's driver, through NVML and through nvidia-smi."""

import importlib
import os
import threading
from pathlib import Path

import pytest
from lab.sim import simgpu

from flows import driver
from flows.host import GIB, kill, wait_until

MIB = 1 << 20
ways = pytest.mark.parametrize("way", ["nvml", "nvidia_smi"])


def probe(name):
    """The product's module. Calls are forks of the test, so they see what it changes there."""
    return importlib.import_module(f"gpulease._probe.{name}")


def info(host, way, **options):
    if way == "nvidia_smi":
        (driver.LIBRARIES / "libnvidia-ml.so.1").unlink(missing_ok=True)
    return host.call("info", **options)


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def fit(address, vendor, bound_to=None):
    for name, text in (("vendor", vendor), ("class", "0x030200")):
        write(f"/sys/bus/pci/devices/{address}/{name}", text)
    if bound_to:
        os.makedirs(f"/sys/bus/pci/drivers/{bound_to}", exist_ok=True)
        os.symlink(f"../../drivers/{bound_to}", f"/sys/bus/pci/devices/{address}/driver")


@ways
def test_misreported_holders_are_read_as_the_driver_gives_them(host, way):
    driver.load_libraries()
    read = probe("nvidia").connect() if way == "nvml" else probe("nvidia_smi").connect("nvidia-smi", 60)
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()
    simgpu.take("0=60G")
    me = os.getpid()
    for fault, entries in {
        "zero-size": [(me, 0)],
        "no-size": [(me, None)],
        "thread-ids": [(thread.native_id, 60 * GIB)],
        "host-pids": [(me + 3_000_000, 60 * GIB)],
        "host-pids 1": [(1, 60 * GIB)],
        "unlisted": [],
    }.items():
        host.run(f"simgpu fault {fault}")
        reading = read(True)
        assert [(use.pid, use.used_bytes) for use in reading.uses] == entries, fault
        assert reading.devices[0].used_bytes == 60 * GIB
        host.run(f"simgpu fault {fault.split()[0]} off")


@ways
@pytest.mark.profile("gb10")
def test_a_chip_whose_use_is_the_sum_of_its_list_is_not_empty_when_that_says_zero(host, way):
    host.holder("0=60G")
    host.run("simgpu fault zero-size")
    assert info(host, way)["devices"][0]["used_bytes"] is None


@ways
@pytest.mark.profile("h200-mig")
def test_compute_instances_of_one_gpu_instance_are_one_pool(host, way):
    pid = host.holder("1=16G")
    found = info(host, way)
    first, second = found["devices"][:2]
    assert first["pool_id"] == second["pool_id"] and len({device["pool_id"] for device in found["devices"]}) == 4
    assert [device["used_bytes"] // GIB for device in found["devices"]] == [16, 16, 0, 0, 0]
    assert [(one["pid"], one["used_bytes_by_device"]) for one in found["holders"]] == [(pid, {second["id"]: 16 * GIB})]
    assert second["nodes"] == ["/dev/nvidia-caps/nvidia-cap293"]
    assert {"/dev/nvidia-caps/nvidia-cap291", "/dev/nvidia2"} <= set(second["shared_nodes"])


@pytest.mark.profile("h200-mig")
def test_a_refused_hold_names_the_sibling_that_has_its_memory(host):
    pid = host.holder("1=60G")
    failed = host.failure("hold", devices=0, size="20G")
    assert f"(pid {pid}," in failed["msg"] and "no visible holder" not in failed["msg"]


@ways
def test_exclusive_compute_mode_admits_one_context_unless_mps_shares_it(host, way):
    assert not info(host, way)["devices"][0]["single_context"]
    host.run("simgpu fault exclusive")
    host.holder("1=28M --name nvidia-cuda-mps-server")
    assert [device["single_context"] for device in info(host, way)["devices"]] == [True, False]


def test_a_hold_says_that_an_exclusive_device_is_taken(host):
    host.run("simgpu fault exclusive")
    host.holder("0=500M")
    failed = host.failure("hold", devices=0, size="10G")
    assert failed["reason"] == "busy" and "exclusive" in failed["msg"]


def test_a_hold_on_an_exclusive_device_makes_way_for_its_job_and_waits_to_return(host):
    host.run("simgpu fault exclusive")
    token = host.call("hold", devices=0, size="10G")["token"]
    host.start_job(token=token)
    other = host.holder("0=1G")
    host.end_job()
    (status,) = host.lease_folder().glob("hold*.status")
    wait_until(lambda: any(word in status.read_text() for word in ('"short"', '"error"')), "the hold's first try")
    kill(other)
    wait_until(lambda: host.held() > 10 or '"error"' in status.read_text(), "the hold's return")
    assert host.held() > 10


@ways
@pytest.mark.profile("gh200")
def test_the_file_cache_on_a_gpu_that_is_a_numa_node_counts_as_free(host, way):
    host.holder("0=10G")
    host.run("simgpu leak 0=40G")
    sizes = {"Active(anon)": 3, "Active(file)": 30, "Inactive(file)": 10}
    write("/sys/bus/node/devices/node1/meminfo", "".join(f"Node 1 {k}: {n << 20} kB\n" for k, n in sizes.items()))
    (device,) = info(host, way)["devices"]
    assert device["keeps_freed"] and device["used_bytes"] == 10 * GIB
    assert device["free_bytes"] == (97871 - 479) * MIB - 10 * GIB
    write("/sys/bus/node/devices/node1/cpulist", "0-71")
    (device,) = info(host, way)["devices"]
    assert not device["keeps_freed"] and device["used_bytes"] == 50 * GIB, "a processor's node is not the GPU's"


@pytest.mark.profile("gh200+nvidia-1")
def test_pages_that_the_system_keeps_are_not_awaited(host):
    host.run("simgpu leak 0=40G; simgpu leak 1=40G")
    driver.load_libraries()
    waits = probe("memory_wait")
    waits.KEPT_AFTER = 0
    drained = [waits.until_drained([index], lambda _device: True, lambda _device: 0, 0) for index in ("0", "1")]
    assert drained == [True, False]


@ways
@pytest.mark.profile("jetson")
def test_a_jetson_gives_the_systems_memory_and_says_what_it_cannot_see(host, way):
    pid = host.holder("0=20G")
    found = info(host, way)
    (device,) = found["devices"]
    assert (device["unified"], device["used_bytes"], device["free_bytes"]) == (True, None, 39 * GIB)
    assert [holder["pid"] for holder in found["holders"]] == [pid]
    assert any("does not list" in gap for gap in found["gaps"])
    assert device["runtime_id"] == "0" and info(host, way, devices=device["id"])["devices"][0]["index"] == 0


@pytest.mark.profile("none")
def test_a_jetson_with_no_nvml_is_pointed_to_system_memory(host):
    write("/dev/nvhost-ctrl-gpu", "")
    failed = host.failure("lease", devices=0)
    assert failed["reason"] == "no_device" and "Jetson" in failed["msg"] and "cpu" in failed["msg"]


def broken_tool(host):
    """As the real one does where there is no card, it makes the control node and fails."""
    tool = driver.PROGRAMS / "nvidia-smi"
    write(tool, f"#!/bin/sh\ntouch /dev/nvidiactl {host.folder}/asked\necho No devices were found\nexit 6\n")
    tool.chmod(0o755)
    return host.folder / "asked"


@pytest.mark.profile("amd-2")
def test_nvidias_leftovers_are_not_started_and_hide_no_other_card(host):
    asked = broken_tool(host)
    fit("0000:0c:00.0", "0x1002", "amdgpu")
    fit("0000:41:00.0", "0x10de", "vfio-pci")
    write("/dev/nvidiactl", "")
    assert [device["index"] for device in host.call("info")["devices"]] == [0, 1] and not asked.exists()
    fit("0000:42:00.0", "0x10de", "nvidia")
    assert host.failure("lease", devices=0)["reason"] == "probe_failed"


@pytest.mark.profile("amd-2")
def test_with_no_view_of_pci_the_driver_is_asked_but_its_stray_node_hides_nothing(host):
    asked = broken_tool(host)
    assert [device["index"] for device in host.call("info")["devices"]] == [0, 1] and asked.exists()


def test_a_pod_whose_pci_shows_no_card_and_whose_libraries_are_off_the_path_works(host):
    fit("0000:00:01.0", "0x1af4")
    (driver.PROGRAMS / "nvidia-smi").unlink()
    os.mkdir("/run/opengl-driver")
    driver.LIBRARIES.rename("/run/opengl-driver/lib")
    assert host.call("hold", devices=0, size="10G")["held_bytes"] == 10 * GIB


@pytest.mark.profile("nvidia-8")
def test_a_slow_start_is_awaited_and_explained_and_a_hang_is_bounded(host):
    devices = probe("devices")
    assert 60 < devices.patience() < 180
    devices.DRIVER_TIMEOUT, devices.SLOW_SECONDS = -0.5, 0.5  # one card would get half a second
    host.run("simgpu fault slow 0.8")
    found = host.call("info")
    assert len(found["devices"]) == 8 and "nvidia-smi -pm 1" in found["warnings"][0]
    probe("nvidia").SECONDS_PER_CARD = 0
    host.run("simgpu fault hang")
    failed = host.failure("info")
    assert failed["reason"] == "probe_failed" and "did not answer" in failed["msg"] and "persistence" in failed["msg"]
