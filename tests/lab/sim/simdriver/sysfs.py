# SPDX-License-Identifier: GPL-3.0-or-later
"""The kernel's files: DRM and KFD under /sys/class, and /proc/meminfo."""

import os
import shutil
from pathlib import Path

from .sizes import MIB
from .visible import kfd_order

CLASS = Path("/sys/class")
# Only /sys/class is writable, so what belongs in /sys/devices hides there.
DEVICES = CLASS / ".devices"
KFD = CLASS / "kfd/kfd"


def write(path, content):
    """Replace a file in one step."""
    staged = DEVICES / "staged"
    staged.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())
    path.parent.mkdir(parents=True, exist_ok=True)
    staged.rename(path)


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(os.path.relpath(target, path.parent))


class Sysfs:
    """Writes the fixed files once, and then the figures that have changed."""

    def __init__(self, ledger, meminfo):
        self._ledger, self._written, self._pids = ledger, {}, set()
        self._amd, self._most_gtt = ledger.machine.of("amd"), 0
        self._meminfo = os.open(meminfo, os.O_WRONLY | os.O_CREAT, 0o444) if ledger.machine.ram else None
        DEVICES.mkdir(exist_ok=True)
        for device in ledger.machine.of("intel"):
            _drm_device(device, device.bus, "i915", _pci_files(device, "i915", 0x8086, 0x030000))
        for device in self._amd:
            if device.partition:
                _drm_device(device, f"amdgpu_xcp_{device.drm - 2}", None, {"uevent": "MODALIAS=platform:amdgpu_xcp"})
            else:
                _drm_device(device, device.bus, "amdgpu", _amd_files(device))
        if self._amd:
            _topology(self._amd)

    def publish(self):
        files, pids = {}, set()
        for device in self._amd:
            if not device.partition:
                files.update(self._figures(device))
            pids.update(pid for pid, kind in self._ledger.listed(device) if kind == "C")
        for device in self._amd:
            listed = self._ledger.listed(device)
            files.update({f"{KFD}/proc/{pid}/vram_{device.gpu_id}": listed[pid, "C"] for pid in pids})
        for pid in self._pids - pids:
            (KFD / f"proc/{pid}").rename(DEVICES / "gone")
            shutil.rmtree(DEVICES / "gone")
        for path, content in files.items():
            if self._written.get(path) != content:
                write(Path(path), content)
        self._written, self._pids = files, pids
        if self._meminfo is not None:
            # A bind mount pins the inode, so this file is overwritten in place, always at the same length.
            os.pwrite(self._meminfo, self._system_memory().encode(), 0)

    def _system_memory(self):
        """Freed GTT stays in TTM's pool, up to half of RAM, until someone needs it. MemAvailable leaves it out."""
        ledger, total = self._ledger, self._ledger.machine.ram
        unified = [device for device in ledger.machine.devices if device.unified]
        gtt = sum(ledger.used(device) for device in unified if device.vendor == "amd")
        pool = min(max(0, self._most_gtt - gtt), total // 2, ledger.available())
        self._most_gtt, available = gtt + pool, ledger.available() - pool
        anonymous = max(0, total - ledger.available() - sum(map(ledger.used, unified)))
        rows = {"MemTotal": total, "MemFree": available - available // 4, "MemAvailable": available, "Buffers": 0}
        rows.update(Cached=available // 4, SwapCached=0, Active=anonymous, Inactive=available // 4)
        rows.update(SwapTotal=0, SwapFree=0, AnonPages=anonymous, Shmem=0, Slab=0, SReclaimable=0)
        if any(device.carve_out and device.linux >= (7, 1) for device in self._amd):
            rows.update(GPUActive=gtt, GPUReclaim=pool)
        return "".join(f"{name + ':':<14}{size // 1024:>10} kB\n" for name, size in rows.items())

    def _figures(self, device):
        ledger = self._ledger
        parts = [part for part in self._amd if part.card == device.card]
        used, busiest = sum(map(ledger.used, parts)), max(parts, key=ledger.util)
        vram = min(148 * MIB, device.carve_out) if device.unified else used
        figures = {
            "mem_info_vram_used": vram,
            "mem_info_vis_vram_used": vram,
            "mem_info_gtt_used": used if device.unified else 0 if device.carve_out else 14 * MIB,
            "gpu_busy_percent": ledger.util(busiest),
            f"hwmon/hwmon{device.drm}/power1_average": int(ledger.watts(busiest) * 1e6),
            f"hwmon/hwmon{device.drm}/temp1_input": ledger.celsius(busiest) * 1000,
        }
        return {f"{DEVICES}/{device.bus}/{name}": value for name, value in figures.items()}


def _drm_device(device, name, driver, files):
    home = DEVICES / name
    for path, content in files.items():
        write(home / path, content)
    if driver:
        (DEVICES / "drivers" / driver).mkdir(parents=True, exist_ok=True)
        link(home / "driver", DEVICES / "drivers" / driver)
        write(home / f"drm/card{device.drm}/card{device.drm}-DP-1/status", "disconnected")
        link(CLASS / f"drm/card{device.drm}-DP-1", home / f"drm/card{device.drm}/card{device.drm}-DP-1")
    for node, minor in ((f"card{device.drm}", device.drm), (f"renderD{device.render}", device.render)):
        write(home / "drm" / node / "dev", f"226:{minor}")
        write(home / "drm" / node / "uevent", f"MAJOR=226\nMINOR={minor}\nDEVNAME=dri/{node}\nDEVTYPE=drm_minor")
        link(home / "drm" / node / "device", home)
        link(CLASS / "drm" / node, home / "drm" / node)


def _pci_files(device, driver, vendor, pci_class):
    uevent = {"DRIVER": driver, "PCI_CLASS": f"{pci_class:X}", "PCI_ID": f"{vendor:04X}:{device.chip:04X}"}
    return {
        "uevent": "\n".join(f"{key}={value}" for key, value in {**uevent, "PCI_SLOT_NAME": device.bus}.items()),
        "vendor": f"{vendor:#06x}",
        "device": f"{device.chip:#06x}",
        "class": f"{pci_class:#08x}",
        "power/runtime_status": "active",
    }


def _amd_files(device):
    apu, hwmon = device.carve_out is not None, f"hwmon/hwmon{device.drm}"
    vram = device.carve_out if apu else device.total * device.partitions
    files = {
        **_pci_files(device, "amdgpu", 0x1002, 0x120000 if device.partitions > 1 else 0x038000 if apu else 0x030000),
        "mem_info_vram_total": vram,
        "mem_info_vis_vram_total": vram,
        "mem_info_gtt_total": device.gtt,
        "gpu_metrics": bytes([120, 0, *((3, 0) if apu else (1, 3))]).ljust(120, b"\0"),
        f"{hwmon}/name": "amdgpu",
        f"{hwmon}/in0_label": "vddgfx",
        f"{hwmon}/power1_label": "PPT",
        f"{hwmon}/temp1_label": "edge",
    }
    if apu:
        return {**files, f"{hwmon}/in1_label": "vddnb"}
    files.update({"mem_info_vram_vendor": "samsung", "unique_id": f"{device.unique_id:016x}"})
    files.update({"product_name": device.name, f"{hwmon}/power1_cap": 300_000_000})
    if device.partitions > 1:
        mode = {2: "DPX", 3: "TPX", 4: "QPX"}.get(device.partitions, "CPX")
        files.update(current_compute_partition=mode, current_memory_partition=f"NPS{device.partitions}")
    return files


def _topology(devices):
    def node(number, gpu_id, size, **properties):
        home = KFD / f"topology/nodes/{number}"
        write(home / "gpu_id", gpu_id)
        write(home / "properties", "\n".join(f"{key} {value}" for key, value in properties.items()))
        write(home / "mem_banks/0/properties", f"heap_type {int(gpu_id > 0)}\nsize_in_bytes {size}\nflags 0")

    (KFD / "proc").mkdir(parents=True)
    node(0, 0, 64 << 30, cpu_cores_count=32, simd_count=0, location_id=0, domain=0, drm_render_minor=0)
    for number, device in enumerate(kfd_order(devices), 1):
        node(
            number,
            device.gpu_id,
            device.total,
            cpu_cores_count=0,
            simd_count=device.simds,
            mem_banks_count=1,
            gfx_target_version=device.gfx,
            vendor_id=0x1002,
            device_id=device.chip,
            location_id=int(device.bus[5:7], 16) << 8 | device.partition,
            domain=0,
            drm_render_minor=device.render,
            local_mem_size=0,
            unique_id=device.unique_id,
            num_xcc=1,
        )
