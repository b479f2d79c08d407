# SPDX-License-Identifier: GPL-3.0-or-later
"""PCI addresses, and the cards that are fitted whether or not a driver works."""

from __future__ import annotations

import os
import re

from .._system.files import list_folder, read_link, read_text

DEVICES = "/sys/bus/pci/devices"
_ACCELERATOR_CLASSES = ("0x03", "0x12")


def address(text: str) -> str | None:
    """As sysfs writes it, from any case and width of domain."""
    match = re.fullmatch(r"(?:([0-9a-f]{1,8}):)?([0-9a-f]{1,2}):([0-9a-f]{1,2})\.([0-7])", text.strip().lower())
    if not match:
        return None
    domain, bus, slot, function = (int(part or "0", 16) for part in match.groups())
    return f"{domain:04x}:{bus:02x}:{slot:02x}.{function}"


def cards(vendor: int) -> list[str]:
    return [
        name
        for name in list_folder(DEVICES)
        if read_text(f"{DEVICES}/{name}/vendor") == f"{vendor:#06x}"
        and (read_text(f"{DEVICES}/{name}/class") or "").startswith(_ACCELERATOR_CLASSES)
    ]


def driver(card: str) -> str | None:
    return os.path.basename(read_link(f"{DEVICES}/{card}/driver") or "") or None


def driverless(vendor: int) -> list[str]:
    return [name for name in cards(vendor) if not os.path.exists(f"{DEVICES}/{name}/driver")]
