# SPDX-License-Identifier: GPL-3.0-or-later
"""The `devices` option: what it may say, and which devices it names."""

from __future__ import annotations

import re

from .._system.errors import Failure, bad_argument
from . import pci
from .model import CPU, Device

ALL = "all"


class _Default(str):
    """Spelt and read as `all`, but for a small integrated chip beside a card."""


DEFAULT = _Default(ALL)
MOST_DEVICES = 1024
_SPELLINGS = "Give indexes (0, '0,1', '0-3'), UUIDs, PCI addresses, all or cpu."
_UUID = r"(?:gpu-|mig-|npu-)[0-9a-z./-]{1,96}|[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"


def parse(wanted: object) -> list[int | str]:
    """Indexes, and names in lower case, each once and in the order given."""
    if wanted is DEFAULT:
        return [DEFAULT]
    terms: list[int | str] = []
    for item in wanted if isinstance(wanted, (list, tuple)) else [wanted]:
        if isinstance(item, (bool, float)):
            raise bad_argument("devices", f"YAML read a value as {item!r}, which may not be what you typed: quote it.")
        if not isinstance(item, (str, int)):
            raise bad_argument("devices", f"expected text or a number, got {type(item).__name__}. {_SPELLINGS}")
        # Brackets and quotes are left by a list that came through the command line or a survey.
        words = re.findall(r"""[^\s,\[\]'"]+""", " ".join(str(item).split()).replace(" - ", "-"))
        if not words:
            raise bad_argument("devices", f"it is empty. {_SPELLINGS}")
        for word in words:
            terms += _terms(word)
            if len(terms) > MOST_DEVICES:
                raise bad_argument("devices", f"it names more than the limit of {MOST_DEVICES} devices.")
    if not terms:
        raise bad_argument("devices", f"it is empty. {_SPELLINGS}")
    return list(dict.fromkeys(terms))


def _terms(word: str) -> list[int | str]:
    name = word.lower()
    if name in (ALL, CPU):
        return [name]
    if span := re.fullmatch(r"([0-9]{1,9})(?:-([0-9]{1,9}))?", name):
        first, last = int(span[1]), int(span[2] or span[1])
        if last < first:
            raise bad_argument("devices", f"the range {word} runs backwards. Write {last}-{first}.")
        return list(range(first, min(last, first + MOST_DEVICES) + 1))
    if address := pci.address(name):
        return [address]
    if re.fullmatch(_UUID, name):
        return [name]
    raise bad_argument("devices", f"{word[:100]!r} is not a device. {_SPELLINGS}")


def matches(term: int | str, devices: list[Device]) -> list[Device]:
    """A card's UUID or address names all its MIG instances or chips. A UUID may be cut short."""
    if term == ALL:
        return worth_using(devices) if term is DEFAULT else devices
    if isinstance(term, int):
        return [device for device in devices if device.index == term]
    if exact := [device for device in devices if device.id.lower() == term]:
        return exact
    names = [(name.lower(), device) for device in devices for name in _names(device)]
    found = [(name, device) for name, device in names if term in (name, name[4:])]
    if not found and term.startswith(("gpu-", "mig-")):
        found = [(name, device) for name, device in names if name.startswith(term)]
    if len({name for name, _device in found}) > 1:
        raise Failure("bad_argument", f"devices: {term} is the start of several UUIDs. Give more of it.")
    return [device for _name, device in found]


def worth_using(devices: list[Device]) -> list[Device]:
    return [device for device in devices if not device.small_integrated] or devices


def _names(device: Device) -> set[str]:
    names = (device.id, device.pci, device.parent_id, device.runtime_id)
    return {name for name in names if name and not name.isdigit()}
