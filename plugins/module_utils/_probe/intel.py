# SPDX-License-Identifier: GPL-3.0-or-later
"""Intel GPUs. sysfs lists them and fdinfo gives their holders; neither gives the device's own memory."""

from __future__ import annotations

from . import drm
from .model import Device, Reader, Reading

NAME, PCI_VENDOR = "Intel", 0x8086
_DRIVERS = ("i915", "xe")
_INTEGRATED = "0000:00:02."  # every generation's slot; its virtual functions are there too


def present() -> bool:
    return bool(drm.cards(*_DRIVERS))


def connect() -> Reader:
    devices = [
        Device(
            card.pci,
            None,
            "intel",
            f"Intel GPU {card.chip}".strip(),
            unified=card.pci.startswith(_INTEGRATED),
            small_integrated=card.pci.startswith(_INTEGRATED),
            pci=card.pci,
            nodes=card.render_nodes,
            display_nodes=card.display_nodes,
        )
        for card in drm.cards(*_DRIVERS)
    ]
    return lambda _with_uses: Reading(devices, [], [])
