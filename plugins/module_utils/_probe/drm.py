# SPDX-License-Identifier: GPL-3.0-or-later
"""What AMD and Intel share: the kernel's list of DRM cards, and each descriptor's memory in fdinfo."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._system.files import list_folder, read_text
from .._system.quantities import GIB, KIB, MIB
from .._system.text import fields

CLASS = "/sys/class/drm"
MAJOR = 226
_UNITS = {None: 1, "KiB": KIB, "kB": KIB, "MiB": MIB, "GiB": GIB}


class Card(NamedTuple):
    pci: str
    folder: str
    chip: str  # the PCI vendor and device, such as 1002:150E
    render_nodes: tuple[str, ...]
    display_nodes: tuple[str, ...]


class Client(NamedTuple):
    """One opening of a DRM node. Every copy of the descriptor shows the same one."""

    pci: str | None
    number: str | None
    device_bytes: int | None
    system_bytes: int | None


def cards(*drivers: str) -> list[Card]:
    """In the order of their addresses, since card numbers change between boots."""
    found = []
    for name in list_folder(CLASS):
        if name.startswith("card") and name[4:].isdigit():
            folder = f"{CLASS}/{name}/device"
            facts = fields(read_text(f"{folder}/uevent") or "", "=")
            if facts.get("DRIVER") in drivers and "PCI_SLOT_NAME" in facts:
                render = tuple(f"/dev/dri/{node}" for node in list_folder(f"{folder}/drm") if node.startswith("render"))
                display = (f"/dev/dri/{name}",)
                found.append(Card(facts["PCI_SLOT_NAME"], folder, facts.get("PCI_ID", ""), render, display))
    return sorted(found)


def parse_fdinfo(text: str) -> Client:
    facts = {key.strip(): value.strip() for key, value in fields(text, ":").items()}
    regions: dict[str, int] = {}
    for prefix in ("drm-memory-", "drm-resident-"):  # the newer key replaces its alias
        for key, value in facts.items():
            if key.startswith(prefix) and (size := re.fullmatch(r"([0-9]{1,20})\s*(KiB|kB|MiB|GiB)?", value)):
                regions[key[len(prefix) :]] = int(size[1]) * _UNITS[size[2]]

    def total(*names: str) -> int | None:
        return sum(size for region, size in regions.items() if region.startswith(names)) if regions else None

    return Client(facts.get("drm-pdev"), facts.get("drm-client-id"), total("vram", "local"), total("gtt", "system"))
