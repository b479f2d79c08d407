# SPDX-License-Identifier: GPL-3.0-or-later
"""What the probe reads from each vendor's simulated driver, through gpu_info and gpu_vram_clear."""

from lab import PYTHON39

GIB = 1 << 30
SECOND_OPINION = """
import json, pynvml as nv
nv.nvmlInit()
found = []
for handle in map(nv.nvmlDeviceGetHandleByIndex, range(nv.nvmlDeviceGetCount())):
    memory = nv.nvmlDeviceGetMemoryInfo(handle, nv.nvmlMemory_v2)
    listed = nv.nvmlDeviceGetComputeRunningProcesses(handle) + nv.nvmlDeviceGetGraphicsRunningProcesses(handle)
    found.append({
        "id": nv.nvmlDeviceGetUUID(handle), "name": nv.nvmlDeviceGetName(handle),
        "total_bytes": memory.total, "used_bytes": memory.used, "free_bytes": memory.free,
        "nodes": [f"/dev/nvidia{nv.nvmlDeviceGetMinorNumber(handle)}"],
        "utilization_percent": nv.nvmlDeviceGetUtilizationRates(handle).gpu,
        "power_watts": nv.nvmlDeviceGetPowerUsage(handle) / 1000,
        "pids": {process.pid: process.usedGpuMemory for process in listed},
    })
print(json.dumps(found))
"""


def info(gpus, **args):
    result = gpus.host.module("gpu_info", **args)
    assert not result.get("failed"), result
    return result


def test_gpu_info_agrees_with_nvidias_binding_and_so_does_the_nvidia_smi_fall_back(gpus):
    gpus.orphan("0=10G --util 80")
    gpus.orphan("5=3G --graphics")
    expected = gpus.host.run(["python3", "-c", SECOND_OPINION]).json()
    pids = {int(pid): size for device in expected for pid, size in device.pop("pids").items()}
    result = info(gpus, user="root", play={"interpreter": str(PYTHON39)})
    assert [{key: device[key] for key in expected[0]} for device in result["devices"]] == expected
    assert {holder["pid"]: holder["used_bytes"] for holder in result["holders"]} == pids and len(pids) == 2
    assert result["complete"]

    gpus.host.run("simgpu fault no-nvml")
    fallen_back = info(gpus, user="root")
    assert (fallen_back["devices"], fallen_back["holders"]) == (result["devices"], result["holders"])


def test_each_holder_is_traced_to_its_owner_and_without_root_the_view_is_incomplete(gpus):
    expected = {
        gpus.in_service("system-job", "0=1G", "root"): ("system_unit", None),
        gpus.in_service("user-job", "0=1G"): ("user_unit", None),
        gpus.container("docker", "root", "one", "@0=1G", "--gpus device=0"): ("container", "docker"),
        gpus.container("podman", "alice", "two", "@0=1G", "--device nvidia.com/gpu=0"): ("container", "podman"),
        gpus.in_terminal("0=1G"): ("process", None),
    }
    for user in ("root", "bob"):
        result = info(gpus, user=user)
        owners = {holder["pid"]: holder["owner"] for holder in result["holders"]}
        assert {pid: (owner["kind"], owner.get("engine")) for pid, owner in owners.items()} == expected
        assert {"system-job.service", "user-job.service"} <= {owner["name"] for owner in owners.values()}
        assert result["complete"] == (user == "root")


def test_a_slow_driver_is_waited_for_and_a_stuck_one_is_a_bounded_failure(gpus, other):
    sick = other("nvidia-1")
    orphan = sick.orphan("0=40G")
    sick.host.run("simgpu fault stuck")
    play = sick.host.playbook("gpulease.core.clear", background=True)
    gpus.orphan("0=40G")
    gpus.host.run("simgpu fault slow 6")
    assert info(gpus)["devices"][0]["used_bytes"] == 40 * GIB
    result = play.wait().results[-1]["result"]
    assert result["reason"] == "probe_failed" and "did not answer" in result["msg"] and result["host_fault"]
    assert sick.running(orphan)


def test_mig_instances_are_devices_and_a_sibling_is_untouched(other):
    gpus = other("nvidia-mig")
    sibling, orphan = gpus.orphan("0=30G"), gpus.orphan("1=15G")
    result = gpus.clear(devices=1, scope="user")
    (device,) = result["devices"]
    assert device["id"].startswith("MIG-") and device["total_bytes"] == 20096 << 20 and not device["unified"]
    assert [entry["pid"] for entry in result["cleared"]] == [orphan] and gpus.running(sibling)
