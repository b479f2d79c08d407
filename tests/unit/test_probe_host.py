# SPDX-License-Identifier: GPL-3.0-or-later
"""Vendors side by side, AMD's pools and partitions, and the walk of this machine's /proc."""

import os
import subprocess
import sys
import types

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe import amd, cpu, devices, drm, snapshot, walk
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Reading, Use
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

GIB = 1 << 30
# A node that any account can open, and that nothing else holds.
NODE = "/dev/full"


class Vendor(types.SimpleNamespace):
    NAME, PCI_VENDOR, uses, broken = "Made-up", 0xFFFE, (), False
    __hash__, __eq__ = object.__hash__, object.__eq__

    def present(self):
        return True

    def connect(self):
        def read(_with_uses):
            if self.broken:
                raise Failure("probe_failed", "versions differ")
            return Reading(self.devices, list(self.uses), [])

        return read


@pytest.fixture
def vendors(monkeypatch):
    first = Vendor(devices=[Device("GPU-a", None, "nvidia", "A", used_bytes=1, nodes=(NODE,))])
    second = Vendor(devices=[Device("0000:03:00.0", None, "amd", "B", used_bytes=2)])
    monkeypatch.setattr(devices, "VENDORS", (first, second))
    monkeypatch.setattr(devices, "_seen", {})
    monkeypatch.setattr(devices, "_latest", {})
    return first, second


def reason_for(wanted):
    with pytest.raises(Failure) as caught:
        devices.read_devices(wanted)
    return caught.value.reason


def test_vendors_share_one_sequence_also_when_one_is_asked_by_id(vendors):
    assert [device.index for device in devices.read_devices("03:00.0")] == [1]
    assert [device.id for device in devices.read_devices()] == ["GPU-a", "0000:03:00.0"]
    assert [device.index for device in devices.read_devices("03:00.0")] == [1]
    assert reason_for(2) == "no_device"


def test_a_broken_vendor_is_not_no_gpu_and_does_not_block_another_by_id(vendors):
    vendors[0].broken = True
    assert {reason_for(wanted) for wanted in ("all", 0, 1, "GPU-a")} == {"probe_failed"}
    assert [(device.index, device.used_bytes) for device in devices.read_devices("0000:03:00.0")] == [(None, 2)]
    assert devices.read_devices("cpu")[0].total_bytes > 0


def test_a_tool_for_hardware_that_is_not_fitted_does_not_hide_the_rest(vendors):
    vendors[0].broken, vendors[0].CONTROL_NODE = True, "/dev/nonexistent"
    assert [device.index for device in devices.read_devices()] == [0]


def test_a_lost_gpu_fails_only_the_calls_that_choose_it(vendors):
    vendors[0].devices.append(Device("nvidia-1", None, "nvidia", "A", fault="GPU is lost"))
    assert reason_for("all") == reason_for(1) == "probe_failed"
    assert devices.read_devices(0)[0].id == "GPU-a"


def test_a_sampler_gives_unknown_while_the_driver_fails(vendors):
    sample, figures = devices.sampler(["GPU-a", "0000:03:00.0"]), []
    for vendors[0].broken in (False, True, False):
        figures.append([device.used_bytes for device in sample()])
    assert figures == [[1, 2], [None, 2], [1, 2]]


def test_a_listed_pid_gets_an_identity_only_if_it_holds_a_node(vendors, tmp_path):
    (tmp_path / "renamed").symlink_to(NODE)
    with open(tmp_path / "renamed") as node:
        holder = subprocess.Popen(["sleep", "60"], stdin=node)
    try:
        vendors[0].uses = [Use(holder.pid, "GPU-a", GIB), Use(os.getpid(), "GPU-a", GIB)]
        seen = snapshot.snapshot(0)
    finally:
        holder.kill()
        holder.wait()
    found = {entry.pid: entry for entry in seen.holders}
    assert found[holder.pid].identity and found[holder.pid].opened == {"GPU-a"}
    assert found[os.getpid()].identity is None and any(str(os.getpid()) in gap for gap in seen.gaps)


def test_on_wsl_whoever_has_the_one_node_open_may_hold_what_nobody_is_listed_for(vendors, monkeypatch):
    monkeypatch.setattr(snapshot, "_WSL_NODE", NODE)
    vendors[0].devices = [Device("GPU-a", None, "nvidia", "A", used_bytes=9 * GIB, shared_nodes=(NODE,))]
    with open(NODE):
        seen = snapshot.snapshot(0)
    assert os.getpid() in [holder.pid for holder in seen.may_hold(seen.devices[0])]


def test_cpu_lists_resident_memory_and_loads_no_driver():
    code = (
        f"import os, sys; sys.path[:0] = {sys.path!r}; from {snapshot.__name__} import snapshot\n"
        "ballast = b'x' * (64 << 20)\n"
        "(mine,) = [holder for holder in snapshot('cpu').holders if holder.pid == os.getpid()]\n"
        "assert mine.memory['cpu'] > 64 << 20 and not {'ctypes', 'xml', 'subprocess'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-S", "-c", code], check=True)


def test_a_drm_client_counts_once_and_a_process_adds_up_its_clients():
    def client(number):
        return 1, f"drm-pdev: 0000:00:02.0\ndrm-client-id: {number}\ndrm-resident-system0: 1 GiB\n"

    parent, child = os.getppid(), os.getpid()
    openers = [
        walk.Opener(child, [1], [client(1), client(2)]),
        walk.Opener(parent, [1], [client(1), client(1), client(3)]),
    ]
    shared = Device("igpu", 0, "intel", "Intel", unified=True)
    assert snapshot.drm_memory(openers, {1: shared}) == {parent: {"igpu": 2 * GIB}, child: {"igpu": GIB}}


@pytest.fixture
def sysfs(tmp_path, monkeypatch):
    monkeypatch.setattr(drm, "CLASS", str(tmp_path / "drm"))
    monkeypatch.setattr(amd, "KFD", str(tmp_path / "kfd"))

    def read(card, kfd=(), memory=(125, 20, 0)):
        card = {"uevent": "DRIVER=amdgpu\nPCI_SLOT_NAME=0000:0a:00.0", "drm/renderD128/dev": "226:128", **card}
        for folder, entries in (("drm/card1/device", card), ("kfd", dict(kfd))):
            for name, value in entries.items():
                (tmp_path / folder / name).parent.mkdir(parents=True, exist_ok=True)
                (tmp_path / folder / name).write_text(f"{value}\n")
        monkeypatch.setattr(cpu, "memory", lambda: cpu.SystemMemory(*(size * GIB for size in memory)))
        found = amd.connect()(False).devices
        return [(device.total_bytes / GIB, device.used_bytes / GIB, device.free_bytes / GIB) for device in found]

    return read


@pytest.mark.parametrize(
    ("carve_out", "gtt", "memory", "expected"),
    [
        (0.5, 124, (125, 20, 0), (124, 1, 20)),
        (0.5, 124, (125, 20, 23), (124, 1, 43)),
        (0.5, 256, (125, 120, 900), (125, 1, 124)),
        (96, 15, (31, 20, 0), (96, 0, 96)),
    ],
)
def test_an_apu_gives_its_larger_pool_within_the_machine(sysfs, carve_out, gtt, memory, expected):
    sizes = {"vram_total": carve_out, "vram_used": 0, "gtt_total": gtt, "gtt_used": 1}
    card = {f"mem_info_{name}": int(size * GIB) for name, size in sizes.items()}
    assert sysfs({**card, "hwmon/hwmon3/in1_label": "vddnb"}, memory=memory) == [expected]


def test_partitions_count_their_own_processes_and_share_what_nobody_holds(sysfs):
    kfd = {"proc/77/vram_11": 10 * GIB}
    for part in (0, 1):
        node = f"topology/nodes/{9 + part}"
        kfd[f"{node}/gpu_id"] = 10 + part
        kfd[f"{node}/properties"] = f"location_id {0xA00 + part}\ndrm_render_minor {128 + part}"
        kfd[f"{node}/mem_banks/0/properties"] = f"size_in_bytes {48 * GIB}"
    card = {"mem_info_vram_total": 96 * GIB, "mem_info_vram_used": 12 * GIB}
    assert sysfs(card, kfd) == [(48, 1, 47), (48, 11, 37)]
