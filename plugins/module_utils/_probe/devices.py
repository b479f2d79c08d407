# SPDX-License-Identifier: GPL-3.0-or-later
"""The host's devices, from every vendor, numbered in one sequence."""

from __future__ import annotations

import os
from typing import NamedTuple, Protocol

from .._system import clock
from .._system.errors import Failure
from .._system.isolation import isolated
from .._system.text import listed
from . import amd, ascend, cpu, intel, nvidia, pci, selection
from .model import CPU, DRIVER_TIMEOUT, Device, Reader, Reading, Use


class Vendor(Protocol):
    NAME: str
    PCI_VENDOR: int

    def present(self) -> bool:
        """Whether there is any sign of it. This must be cheap, and must not call the driver."""

    def connect(self) -> Reader:
        """Open the driver, in this process."""


# The order of indexes. NVIDIA comes first, so that an integrated GPU does not shift nvidia-smi's numbers.
VENDORS: tuple[Vendor, ...] = (nvidia, amd, ascend, intel)

# Each device's vendor and index, so that a second look by id asks no other vendor.
_seen: dict[str, tuple[Vendor, int | None]] = {}
_latest: dict[str, Device] = {}
# How long each look at NVIDIA's driver took that was slow enough to need explaining.
_slow_looks: list[float] = []
SLOW_SECONDS = 10.0


class Survey(NamedTuple):
    chosen: list[Device]
    reading: Reading  # of the vendors that were asked, with the devices that were not chosen


def read_devices(wanted: object = "all") -> list[Device]:
    return survey(wanted, with_uses=False).chosen


def survey(wanted: object, *, with_uses: bool) -> Survey:
    terms = selection.parse(wanted)
    asked = [term for term in terms if term != CPU]
    reading, failures = _read_vendors(asked, with_uses)
    chosen: dict[str, Device] = {}
    for term in terms:
        found = [cpu.device()] if term == CPU else selection.matches(term, reading.devices)
        if failures and (term == selection.ALL or not found):
            raise failures[0]
        for device in found or reading.devices:
            if device.fault:
                advice = "Choose other devices; this one may need a reset or a reboot."
                raise Failure("probe_failed", f"The driver cannot reach {device.label}: {device.fault}. {advice}")
        if not found:
            raise _absent(term, reading.devices)
        chosen.update((device.id, device) for device in found)
    return Survey(list(chosen.values()), reading)


def siblings(devices: list[Device]) -> list[Device]:
    """These and their vendors' other devices as last read, in order, for reading a vendor's own numbering."""
    vendors = {device.vendor for device in devices}
    return [device for device in {**_latest, **{d.id: d for d in devices}}.values() if device.vendor in vendors]


def indexes() -> dict[str, int]:
    """By id, of the devices that this process has read."""
    known = ((device_id, _seen.get(device_id.lower(), (None, None))[1]) for device_id in _latest)
    return {device_id: index for device_id, index in known if index is not None}


def patience() -> float:
    """The longest that one look at a driver of this host may take."""
    return _patience(nvidia)


def warnings() -> list[str]:
    """What a person should know about this process's looks at the drivers."""
    return [f"NVIDIA's driver took {max(_slow_looks):.0f}s to answer. {nvidia.SLOW_ADVICE}"] if _slow_looks else []


def _patience(vendor: Vendor) -> float:
    return DRIVER_TIMEOUT + 1 + (nvidia.extra_seconds() if vendor is nvidia else 0)


def _read_vendors(asked: list[int | str], with_uses: bool) -> tuple[Reading, list[Failure]]:
    whole = Reading([], [], [])
    failures: list[Failure] = []
    leftovers: list[Failure] = []
    known = all(term in _seen for term in asked)
    owners = [_seen[str(term)][0] for term in asked] if known else VENDORS
    for vendor in (vendor for vendor in VENDORS if vendor in owners and vendor.present()):
        try:
            reading = _read_bounded(vendor, with_uses)
        except Failure as failure:
            (failures if _fitted(vendor) else leftovers).append(failure)
            continue
        for device in reading.devices:
            key = device.id.lower()
            if not known:  # past a broken vendor, nobody knows how many came before
                _seen[key] = (vendor, None if failures else len(whole.devices))
            whole.devices.append(device._replace(index=_seen.get(key, (vendor, None))[1]))
        _latest.update((device.id, device) for device in reading.devices)
        whole.uses.extend(reading.uses)
        whole.gaps.extend(reading.gaps)
        if all(term != selection.ALL and selection.matches(term, whole.devices) for term in asked):
            break
    # A tool that was installed for hardware this host lacks must not hide the devices that it has.
    return whole, failures or ([] if whole.devices else leftovers)


def _read_bounded(vendor: Vendor, with_uses: bool) -> Reading:
    began, what = clock.now(), f"The {vendor.NAME} driver"
    try:
        devices, uses, gaps = isolated(
            lambda: vendor.connect()(with_uses), timeout=_patience(vendor), reason="probe_failed", what=what
        )
    except Failure as failure:
        if vendor is nvidia and "did not answer" in failure.msg:
            raise Failure(failure.reason, f"{failure.msg} It hangs, or is very slow. {nvidia.SLOW_ADVICE}") from None
        raise
    if vendor is nvidia and clock.now() - began > SLOW_SECONDS:
        _slow_looks.append(clock.now() - began)
    return Reading([Device.load(fields) for fields in devices], [Use(*fields) for fields in uses], gaps)


def _fitted(vendor: Vendor) -> bool:
    if vendor is nvidia:
        return nvidia.fitted()
    node = getattr(vendor, "CONTROL_NODE", None)
    return node is None or os.path.exists(node) or bool(pci.cards(vendor.PCI_VENDOR))


def _absent(term: int | str, devices: list[Device]) -> Failure:
    if devices:
        have = listed((f"{device.index} ({device.name}, {device.id})" for device in devices), 16)
        return Failure("no_device", f"This host has no device {term}. It has {have}.")
    for vendor in VENDORS:
        if cards := pci.driverless(vendor.PCI_VENDOR):
            return Failure("probe_failed", f"No driver is loaded for the {vendor.NAME} card at {cards[0]}. Load it.")
    return Failure("no_device", "This host has no accelerator. To use system memory, set devices to cpu.")


class Sampler(Protocol):
    def __call__(self, uses: list[Use] | None = None) -> list[Device]:
        """Given a list, it adds the drivers' processes to it."""


def sampler(ids: object) -> Sampler:
    """A function that reads these devices again and again, keeping the drivers open.

    It runs in this process and blocks if a driver does. While a driver fails, its figures are None.
    """
    figures = [field for field in Device._fields if field.endswith(("_percent", "_watts", "_celsius"))]
    unknown = dict.fromkeys([*figures, "used_bytes", "free_bytes", "pools"])
    blanks = [device._replace(**unknown) for device in read_devices(ids)]  # type: ignore[arg-type]
    readers: dict[Vendor, Reader | None] = {_seen[blank.id.lower()][0]: None for blank in blanks if blank.id != CPU}

    def sample(uses: list[Use] | None = None) -> list[Device]:
        found: dict[str, Device] = {}
        for vendor, reader in readers.items():
            try:
                readers[vendor] = reader = reader or vendor.connect()
                reading = reader(uses is not None)
                found.update((device.id, device) for device in reading.devices)
                if uses is not None:
                    uses += reading.uses
            except Failure:
                readers[vendor] = None
        return [
            cpu.device() if blank.id == CPU else found.get(blank.id, blank)._replace(index=blank.index)
            for blank in blanks
        ]

    return sample
