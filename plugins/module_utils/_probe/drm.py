# SPDX-License-Identifier: GPL-3.0-or-later
"""What AMD and Intel share: the kernel's list of DRM cards, and each descriptor's memory in fdinfo."""

from __future__ import annotations

import re
from typing import NamedTuple

from .._system.files import list_folder, read_int, read_text
from .._system.quantities import GIB, KIB, MIB
from .._system.text import fields

CLASS = "/sys/class/drm"
MAJOR = 226
IMPOSSIBLE = 1 << 50  # bytes; what a count shows once it has run below zero is far above this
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


def is_awake(card: Card) -> bool:
    return read_text(f"{card.folder}/power/runtime_status") != "suspended"


def size(card: Card, name: str) -> int | None:
    return possible(read_int(f"{card.folder}/{name}"))


def possible(count: int | None) -> int | None:
    return count if count is not None and 0 <= count < IMPOSSIBLE else None


def evicted_bytes(fdinfo: str) -> int:
    """What amdgpu has moved to system memory, as it does when a card goes to sleep. It returns with the next use."""
    found = re.search(r"amd-evicted-vram:\s*([0-9]{1,20}) KiB", fdinfo)
    return possible(int(found[1]) * KIB) or 0 if found else 0


def parse_fdinfo(text: str) -> Client:
    facts = {key.strip(): value.strip() for key, value in fields(text, ":").items()}
    regions: dict[str, int] = {}
    for prefix in ("drm-memory-", "drm-resident-"):  # the newer key replaces its alias
        for key, value in facts.items():
            if key.startswith(prefix) and (found := re.fullmatch(r"([0-9]{1,20})\s*(KiB|kB|MiB|GiB)?", value)):
                regions[key[len(prefix) :]] = int(found[1]) * _UNITS[found[2]]

    def total(names: tuple[str, ...], more: int) -> int | None:
        resident = sum(count for region, count in regions.items() if region.startswith(names))
        return possible(max(0, resident + more)) if regions else None

    evicted = evicted_bytes(text)
    sizes = total(("vram", "local"), evicted), total(("gtt", "system"), -evicted)
    return Client(facts.get("drm-pdev"), facts.get("drm-client-id"), *sizes)
