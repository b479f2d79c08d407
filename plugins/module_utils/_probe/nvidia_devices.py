# SPDX-License-Identifier: GPL-3.0-or-later
"""How an NVIDIA card or MIG instance becomes a Device, whether NVML or nvidia-smi described it."""

from __future__ import annotations

import os

from .._system.files import read_text
from .._system.quantities import MIB
from . import cpu, pci
from .model import Device, Use

_SHARED_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/dxg")
_IDLE = 32 * MIB
MISMATCH_ADVICE = "The driver was probably upgraded: reboot the host, or reload the driver."


def card(uuid: str | None, name: str | None, bus: str | None, minor: int | None) -> Device:
    address = pci.address(bus or "")
    return Device(
        uuid or address or f"nvidia{minor}",
        None,
        "nvidia",
        name or "NVIDIA GPU",
        idle_bytes=_IDLE,
        pci=address,
        nodes=() if minor is None else (f"/dev/nvidia{minor}",),
        shared_nodes=tuple(filter(os.path.exists, _SHARED_NODES)),
        runtime_id=uuid,
    )


def instance(parent: Device, uuid: str | None, name: str | None, gpu_instance: object, compute: object) -> Device:
    """Siblings share the card's node. Drivers before 470 name an instance by its card and numbers."""
    uuid = uuid or f"MIG-{parent.id}/{gpu_instance}/{compute}"
    minor = parent.nodes[0].removeprefix("/dev/nvidia") if parent.nodes else None
    minors = (read_text("/proc/driver/nvidia-caps/mig-minors") or "").split()
    access = f"gpu{minor}/gi{gpu_instance}/ci{compute}/access"
    return parent._replace(
        id=uuid,
        name=name or f"{parent.name} MIG",
        nodes=tuple(f"/dev/nvidia-caps/nvidia-cap{n}" for key, n in zip(minors[::2], minors[1::2]) if key == access),
        shared_nodes=parent.shared_nodes + parent.nodes,
        runtime_id=uuid,
        parent_id=parent.id,
    )


def unified(device: Device, uses: list[Use] | None) -> Device:
    """A chip with no memory of its own, such as the GB10: the system's capacity, and its processes' use."""
    total, available, _gpu_pool = cpu.memory()
    sizes = [None] if uses is None else [use.used_bytes for use in uses]
    used = None if None in sizes else sum(size or 0 for size in sizes)
    return device._replace(unified=True, total_bytes=total, used_bytes=used, free_bytes=available, idle_bytes=0)


def merged(uses: list[Use]) -> list[Use]:
    """A process that both computes and draws is listed twice, for the same memory."""
    largest = {(use.pid, use.device_id): use for use in sorted(uses, key=lambda use: use.used_bytes or 0)}
    computing = {use.pid for use in uses if use.computes}
    return [use._replace(computes=use.pid in computing) for use in largest.values()]
