# SPDX-License-Identifier: GPL-3.0-or-later
"""The number by which a vendor's runtime knows a device. Launchers take no UUID, so jobs are given these."""

from __future__ import annotations

import os

from ..._system.files import list_folder
from .. import amd
from ..devices import siblings
from ..model import Device

_NVIDIA_CARDS = "/sys/bus/pci/drivers/nvidia"


def numbers(devices: list[Device], *, privileged: bool = False) -> dict[str, str]:
    """By device id, where it is certain. A `privileged` container also counts the cards that we cannot see."""
    kin = siblings(devices)
    return {
        **_cuda([device for device in kin if device.vendor == "nvidia"], privileged),
        **_rocr([device for device in kin if device.vendor == "amd"], privileged),
        **_level_zero([device for device in kin if device.vendor == "intel"]),
    }


def _cuda(devices: list[Device], privileged: bool) -> dict[str, str]:
    """nvidia-smi's, which count cards in PCI order. A MIG instance has none, and a lost card may or may not count."""
    cards = list(dict.fromkeys(d.parent_id or d.id for d in sorted(devices, key=lambda device: device.pci or "")))
    unseen = privileged and sum(":" in name for name in list_folder(_NVIDIA_CARDS)) > len(cards)
    if unseen or any(device.fault for device in devices):
        return {}
    return {card: str(number) for number, card in enumerate(cards)}


def _rocr(devices: list[Device], privileged: bool) -> dict[str, str]:
    given = {node.render_node: node.number for node in amd.topology() if node.number} if devices else {}
    found = {device.id: given[node] for device in devices for node in device.nodes if node in given}
    return {} if privileged and len(found) < len(devices) else found


def _level_zero(devices: list[Device]) -> dict[str, str]:
    """Discrete cards come first. Only on a desktop is it sure that no card counts twice, for its two tiles."""
    if not any(device.small_integrated for device in devices):
        return {}
    given = [device for device in devices if any(map(os.path.exists, device.nodes))]
    ordered = sorted(given, key=lambda device: (device.small_integrated, device.id))
    return {device.id: str(number) for number, device in enumerate(ordered)}
