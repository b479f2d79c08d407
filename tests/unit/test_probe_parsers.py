# SPDX-License-Identifier: GPL-3.0-or-later
"""The probe's parsers, on synthetic samples of each shape and on seeded damage to them."""

import json
import random

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe import (
    amd,
    attachments,
    cpu,
    drm,
    npu_smi,
    nvidia_smi,
    owners,
    pci,
    selection,
)
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Owner
from ansible_collections.gpulease.core.plugins.module_utils._system.engines import Engine
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

MIB = 1 << 20
ID, POD = "ab" * 32, "2c48913c-b29f-11e7-9350-020968147796"
U = "/user.slice/user-1000.slice/user@1000.service"

NPU_26 = """
| npu-smi 26.0.0   Version: 26.0.0 |
| NPU   Name | Health | Power(W)  Temp(C)  Hugepages-Usage(page)|
| Chip       | Bus-Id | AICore(%) Memory-Usage(MB)  HBM-Usage(MB) |
| 4     910B3 | OK           | 93.1   41   7 / 9 |
| 0           | 0000:C1:00.0 | 12     0    / 0    22283/ 65536 |
| NPU  Chip | Process id | Process name | Process memory(MB) | Process id in container |
| 4    0    | 4242       | a|b          | 19000              | 17 |
"""
NPU_950 = """
| NPU ID | Name        | Health | Power(W)    Temp(C)   Hugepages-Usage(page) |
|        |             | Bus-Id | NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB) |
| 4      | Ascend950PR | OK           | 93.1   41   0 / 0 |
|        |             | 0000:C1:00.0 | 12     0 / 0    22283 / 65536 |
| NPU ID | Process id | Process name | Process memory(MB) | Process id in container |
| 4      | 4242       |              | 19000              | NA |
"""
NPU_910A = NPU_26.replace("910B3", "910A").replace("0    / 0  ", "2201 / 15137")
REPORT = """<?xml version="1.0" ?>
<nvidia_smi_log><gpu id="00000000:0C:00.0"><uuid>GPU-1</uuid><minor_number>2</minor_number>
<fb_memory_usage><total>100 MiB</total><used>40 MiB</used><free>55 MiB</free></fb_memory_usage>
<processes><process_info><pid>7</pid><type>C</type>
<process_name>a <b> & c</process_name>
<used_memory>N/A</used_memory></process_info></processes></gpu></nvidia_smi_log>
"""
CSV = "uuid, memory.used [MiB], power.draw [W]\nGPU-1, 40 MiB, [N/A]\nGPU-2, 7, 11.5 W\n"
LISTING = "GPU 0: H100 (UUID: GPU-1)\n  MIG 1g.10gb     Device  0: (UUID: MIG-1)\n"
FDINFO = "drm-pdev:\t0000:03:00.0\ndrm-client-id:\t9\ndrm-memory-vram:\t2048 KiB\ndrm-resident-vram:\t2 MiB\n"
FDINFO += "drm-total-vram:\t9 MiB\ndrm-memory-gtt: \t4096\n"
GPUS = [
    Device("GPU-aa11", 0, "nvidia", "H100", pci="0000:0c:00.0", nodes=("/dev/nvidia2",)),
    Device("MIG-1", 1, "nvidia", "H100", pci="000f:17:00.0", parent_id="GPU-aa22"),
    Device("MIG-2", 2, "nvidia", "H100", pci="000f:17:00.0", parent_id="GPU-aa22"),
    Device("0000:22:00.0", 3, "amd", "W7900", nodes=("/dev/dri/renderD128",), shared_nodes=("/dev/kfd",)),
    Device("NPU-0.0", 4, "ascend", "310P", nodes=("/dev/davinci1",)),
    Device("NPU-0.1", 5, "ascend", "310P", nodes=("/dev/davinci10",)),
]


@pytest.mark.parametrize(
    ("wanted", "indexes"),
    [
        (0, [0]),
        ("2, 0,2", [2, 0]),
        ("0-2", [0, 1, 2]),
        (["3", 1, "4-5"], [3, 1, 4, 5]),
        ("[0, '1']", [0, 1]),
        (" ALL ", [0, 1, 2, 3, 4, 5]),
        ("gpu-AA1", [0]),
        ("GPU-aa22", [1, 2]),
        ("00000000:0C:00.0", [0]),
        ("0c:00.0", [0]),
        ("0000000F:17:00.0", [1, 2]),
        ("npu-0.1", [5]),
    ],
)
def test_ordinary_spellings_name_devices(wanted, indexes):
    assert [d.index for term in selection.parse(wanted) for d in selection.matches(term, GPUS)] == indexes


@pytest.mark.parametrize(
    ("wanted", "hint"),
    [
        *((empty, "empty") for empty in ("", " , ", [], [""])),
        *((rewritten, "quote it") for rewritten in (180.0, True, [0, 1.5])),
        ("3-1", "backwards"),
        (-1, "not a device"),
        ("gpu0", "not a device"),
        ("0-999999999", "limit"),
        ({"a": 1}, "expected text"),
        ("GPU-aa", "several"),
    ],
)
def test_a_bad_spelling_is_refused_with_the_cause(wanted, hint):
    with pytest.raises(Failure, match=hint) as caught:
        selection.matches(selection.parse(wanted)[0], GPUS)
    assert caught.value.reason == "bad_argument"


CGROUPS = {
    f"0::/system.slice/docker-{ID}.scope": Owner("container", ID, None, "docker"),
    f"3:cpu:/\n2:memory:/docker/{ID}\n0::/": Owner("container", ID, None, "docker"),
    f"0::{U}/user.slice/docker-{ID}.scope": Owner("container", ID, 1000, "docker"),
    f"0::/machine.slice/libpod-{ID}.scope/container": Owner("container", ID, None, "podman"),
    f"0::/machine.slice/libpod-{ID}.scope/system.slice/a.service": Owner("container", ID, None, "podman"),
    f"0::/libpod_parent/libpod-{ID}": Owner("container", ID, None, "podman"),
    f"0::/docker/{ID}/libpod_parent/libpod-{'c' * 64}": Owner("container", ID, None, "docker"),
    f"0::{U}/user.slice/user-libpod_pod_{'c' * 64}.slice/libpod-{ID}.scope": Owner("container", ID, 1000, "podman"),
    f"0::/machine.slice/libpod-conmon-{ID}.scope": Owner("process"),
    f"0::/system.slice/llm.service/libpod-payload-{ID}": Owner("container", ID, None, "podman", "llm.service"),
    f"0::{U}/app.slice/llm.service/libpod-payload-{ID}": Owner("container", ID, 1000, "podman", "llm.service"),
    f"0::/kubepods/burstable/pod{POD}/{ID}": Owner("kubernetes", POD, part=ID),
    f"0::/kubepods.slice/kubepods-pod{POD.replace('-', '_')}.slice/docker-{ID}.scope": Owner(
        "kubernetes", POD, part=ID
    ),
    f"0::/system.slice/containerd.service/kubepods-besteffort-pod{POD.replace('-', '_')}.slice:cri-containerd:{ID}": (
        Owner("kubernetes", POD, part=ID)
    ),
    "2:name=systemd:/system.slice/slurmd.service\n1:cpuset:/slurm_n1/uid_5/job_8/step_0": Owner("slurm", "8", part="0"),
    "0::/system.slice/slurmstepd.scope/s5K1KKYAYG5D00/step_0/user/task_0": Owner("slurm", "s5K1KKYAYG5D00", part="0"),
    "0::/system.slice/system-a.slice/a\\x2db@1.service": Owner("system_unit", "a\\x2db@1.service"),
    f"2:cpu:/system.slice/ssh.service\n1:name=systemd:{U}/a:b.service": Owner("user_unit", "a:b.service", 1000),
    f"0::{U}/init.scope": Owner("process"),
    "2:cpu:/system.slice/ssh.service\n0::/user.slice/user-1000.slice/session-4.scope": Owner("process"),
    "0::/../../system.slice/a.service": Owner("process"),
    "": Owner("process"),
}


@pytest.mark.parametrize("text", CGROUPS)
def test_each_cgroup_shape_has_its_owner(text):
    assert owners.parse_cgroup(text) == CGROUPS[text]


def requests(**fields):
    return {"HostConfig": {"Devices": None, "DeviceRequests": [fields]}}


def runtime(name, *env):
    return {"HostConfig": {"Runtime": name}, "Config": {"Env": list(env)}}


def created(*words):
    return {"HostConfig": {"Devices": []}, "Config": {"CreateCommand": ["podman", "run", *words, "image"]}}


INSPECTED = [
    ({"HostConfig": {"Devices": [{"PathOnHost": "/dev/nvidia2", "PathInContainer": "/dev/davinci1"}]}}, [0]),
    ({"HostConfig": {"Devices": [{"PathOnHost": "/dev/dri/"}, {"PathOnHost": "/dev/davinci1"}]}}, [3, 4]),
    ({"HostConfig": {"Devices": [{"PathOnHost": "/dev/kfd"}], "Privileged": True}}, []),
    (requests(Driver="", Count=-1, Capabilities=[["gpu"]]), [0, 1, 2]),
    (requests(Driver="nvidia", Count=1), [0]),
    (requests(Driver="", Count=0, DeviceIDs=["1:1", "GPU-aa11"], Capabilities=[["gpu"]]), [0, 2]),
    (requests(Driver="cdi", DeviceIDs=["amd.com/gpu=all", "nvidia.com/gpu=1"]), [1, 2, 3]),
    (runtime("runc", "NVIDIA_VISIBLE_DEVICES=all"), []),
    (runtime("nvidia", "NVIDIA_VISIBLE_DEVICES=void"), []),
    (runtime("nvidia", "NVIDIA_VISIBLE_DEVICES=0"), [0]),
    (runtime("ascend", "ASCEND_VISIBLE_DEVICES=0,8-10"), [5]),
    ({"Mounts": [{"Source": "/dev/davinci10"}, {"Source": "/dev/shm"}]}, [5]),
    (created("--device", "/dev/davinci1:/dev/davinci10", "--device=nvidia.com/gpu=0"), [0, 4]),
    (created("--gpus", "all"), [0, 1, 2]),
]


@pytest.mark.parametrize(("inspected", "indexes"), INSPECTED)
def test_each_way_of_attaching_is_read(inspected, indexes):
    assert attachments.attached(inspected, GPUS) == [GPUS[index].id for index in indexes]


def test_a_rootless_container_made_through_the_api_is_read_from_its_spec(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"mounts": [{"source": "/dev/davinci1"}]}))
    assert attachments.attached({"OCIConfigPath": str(tmp_path / "config.json")}, GPUS) == ["NPU-0.0"]


@pytest.mark.parametrize("text", [NPU_26, NPU_950, NPU_910A, NPU_26.replace("\n", " \r\n")])
def test_other_generations_of_npu_smi_are_read(text):
    reading = npu_smi.describe(npu_smi.parse(text), [2])
    (device,) = reading.devices
    assert (device.id, device.used_bytes, device.total_bytes) == ("0000:c1:00.0", 22283 * MIB, 65536 * MIB)
    assert (device.utilization_percent, device.power_watts, device.temperature_celsius) == (12, 93.1, 41)
    assert (device.nodes, device.runtime_id) == (("/dev/davinci2",), "0")
    assert [use[:3] for use in reading.uses] == [(4242, device.id, 19000 * MIB)]


def test_nvidia_smi_keeps_unknown_apart_from_zero():
    reading = nvidia_smi.parse_report("WARNING: infoROM is corrupted\n" + REPORT)
    assert [use[:3] for use in reading.uses] == [(7, "GPU-1", None)] and reading.devices[0].free_bytes == 55 * MIB
    (denied,) = nvidia_smi.parse_report(REPORT.replace("100 MiB", "Insufficient Permissions")).devices
    assert denied.total_bytes is None and not denied.unified
    rows = nvidia_smi.parse_csv(CSV)
    assert [(row["used_bytes"], row["power_watts"]) for row in rows] == [(40 * MIB, None), (7 * MIB, 11.5)]


def test_fdinfo_counts_an_aliased_key_once_and_bare_sizes_as_bytes():
    assert drm.parse_fdinfo(FDINFO) == ("0000:03:00.0", "9", 2 * MIB, 4096)
    assert drm.parse_fdinfo("pos:\t0\n").device_bytes is None


def inspect(text):
    try:
        inspected = json.loads(text)
    except ValueError:
        inspected = text
    return attachments.describe(Engine("docker"), inspected, GPUS)


PARSERS = {
    "devices": (selection.parse, ["0-3, GPU-aa11, 0000:0c:00.0, all"]),
    "pci": (pci.address, ["00000000:0C:00.0"]),
    "cgroup": (owners.parse_cgroup, list(CGROUPS)),
    "inspect": (inspect, [json.dumps(inspected) for inspected, _unused in INSPECTED]),
    "npu-smi": (lambda text: npu_smi.describe(npu_smi.parse(text), [0]), [NPU_26, NPU_950]),
    "nvidia-smi xml": (nvidia_smi.parse_report, [REPORT]),
    "nvidia-smi csv": (nvidia_smi.parse_csv, [CSV]),
    "nvidia-smi -L": (nvidia_smi.parse_listing, [LISTING]),
    "fdinfo": (drm.parse_fdinfo, [FDINFO]),
    "kfd": (amd.parse_properties, ["location_id 2561\ndomain 0\n"]),
    "meminfo": (cpu.parse_meminfo, ["MemTotal:  100 kB\nMemAvailable: 5 kB\n"]),
}
NOISE = [*"\n\t |/:,-.<>=0\0\ufffd\u00b2\u0663", "", "N/A", "9" * 5000, "null", "[]", "-1", "1e999", "Process id"]


def damaged(rng, text):
    for _count in range(rng.randint(1, 4)):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 1, 3, 20, 500]))
        text = text[:start] + rng.choice([*NOISE, text[start:end] * 2]) + text[end:]
    return text


@pytest.mark.parametrize("name", PARSERS)
def test_any_text_gives_a_value_or_a_clear_error(name):
    parse, samples = PARSERS[name]
    rng = random.Random(name)
    for text in [*NOISE, *(damaged(rng, rng.choice(samples)) for _count in range(800))]:
        try:
            json.dumps(parse(text), allow_nan=False, skipkeys=True)
        except Failure as failure:
            assert failure.reason in ("probe_failed", "bad_argument") and 20 < len(failure.msg) < 1000, text
