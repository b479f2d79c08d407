# SPDX-License-Identifier: GPL-3.0-or-later
"""How an NVIDIA card or MIG instance becomes a Device, whether NVML or nvidia-smi described it."""

from __future__ import annotations

import os

from .._system.files import read_text
from .._system.quantities import KIB, MIB
from . import cpu, pci
from .model import Device, Use

GPUS = "/proc/driver/nvidia/gpus"
JETSON_NODES = ("/dev/nvgpu/igpu0/ctrl", "/dev/nvhost-ctrl-gpu")
_SHARED_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/dxg")
_IDLE = 32 * MIB
MISMATCH_ADVICE = "The driver was probably upgraded: reboot the host, or reload the driver."
NO_INSTANCES = "MIG mode with no instances"


def card(uuid: str | None, name: str | None, bus: str | None, minor: int | None) -> Device:
    address = pci.address(bus or "")
    device = Device(
        uuid or address or f"GPU-minor-{minor or 0}",
        None,
        "nvidia",
        name or "NVIDIA GPU",
        idle_bytes=_IDLE,
        pci=address,
        nodes=() if minor is None else (f"/dev/nvidia{minor}",),
        shared_nodes=tuple(filter(os.path.exists, _SHARED_NODES)),
        runtime_id=uuid,
    )
    if is_jetson(device):  # its UUID lacks the prefix by which CUDA would know it
        return device._replace(nodes=tuple(filter(os.path.exists, JETSON_NODES)), runtime_id="0")
    return device


def is_jetson(device: Device) -> bool:
    """Up to Orin. Another kernel module drives those, so NVML knows none of their processes."""
    return "nvgpu" in device.name


def numa_node(device: Device) -> int | None:
    """The node, if Linux manages the card's memory as one, as on a GH200."""
    words = (read_text(f"{GPUS}/{device.pci}/numa_status") or "").split()
    return int(words[1]) if words[1:] and words[1].isdecimal() else None


def without_cache(device: Device, node: int) -> Device:
    """The driver counts the node's file cache as used. That outlasts processes, and yields to any allocation."""
    folder = f"/sys/bus/node/devices/node{node}"
    if read_text(f"{folder}/cpulist"):  # only the nearest processor's node
        return device
    rows = (line.split()[2:4] for line in (read_text(f"{folder}/meminfo") or "").split("\n"))
    cache = sum(int(row[1]) * KIB for row in rows if row[1:] and row[0] in ("Active(file):", "Inactive(file):"))
    if device.used_bytes is None or device.free_bytes is None or device.parent_id:  # an instance has another node
        return device._replace(keeps_freed=True)
    cache = min(cache, device.used_bytes)
    return device._replace(keeps_freed=True, used_bytes=device.used_bytes - cache, free_bytes=device.free_bytes + cache)


def in_mode(device: Device, mode: str, uses: list[Use] | None) -> Device:
    """By its compute mode. MPS is meant for the exclusive one: its server has the context, and shares it."""
    if mode.startswith("Exclusive"):
        names = [read_text(f"/proc/{use.pid}/comm") for use in uses or []]
        return device._replace(single_context="nvidia-cuda-mps" not in names)
    return device._replace(health="compute mode Prohibited") if mode == "Prohibited" else device


def instance(parent: Device, uuid: str | None, name: str | None, gpu_instance: object, compute: object) -> Device:
    """A compute instance. Those of one GPU instance share its memory and node, and all share the card's node."""
    uuid = uuid or f"MIG-{parent.id}/{gpu_instance}/{compute}"  # as drivers before 470 name it
    minor = parent.nodes[0].removeprefix("/dev/nvidia") if parent.nodes else None
    minors = (read_text("/proc/driver/nvidia-caps/mig-minors") or "").split()

    def access(folder: str) -> tuple[str, ...]:
        wanted = f"gpu{minor}/{folder}/access"
        return tuple(f"/dev/nvidia-caps/nvidia-cap{n}" for key, n in zip(minors[::2], minors[1::2]) if key == wanted)

    return parent._replace(
        id=uuid,
        name=name or f"{parent.name} MIG",
        nodes=access(f"gi{gpu_instance}/ci{compute}"),
        shared_nodes=parent.shared_nodes + parent.nodes + access(f"gi{gpu_instance}"),
        runtime_id=uuid,
        parent_id=parent.id,
        pool_id=None if gpu_instance is None else f"{parent.id}-gi{gpu_instance}",
    )


def unified(device: Device, uses: list[Use] | None) -> Device:
    """A chip with no memory of its own, such as the GB10: the system's capacity, and its processes' use."""
    total, available, _gpu_pool = cpu.memory()
    sizes = [None] if uses is None else [use.used_bytes for use in uses]
    used = sum(size or 0 for size in sizes) if all(sizes) else None  # no context is empty, so 0 means unknown
    return device._replace(unified=True, total_bytes=total, used_bytes=used, free_bytes=available, idle_bytes=0)


def merged(uses: list[Use]) -> list[Use]:
    """A process that both computes and draws is listed twice, for the same memory."""
    largest = {(use.pid, use.device_id): use for use in sorted(uses, key=lambda use: use.used_bytes or 0)}
    computing = {use.pid for use in uses if use.computes}
    return [use._replace(computes=use.pid in computing) for use in largest.values()]
