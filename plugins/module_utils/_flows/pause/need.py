# SPDX-License-Identifier: GPL-3.0-or-later
"""How far each device is from the need."""

from __future__ import annotations

from contextlib import suppress

from ..._probe.model import Device, Holder, Snapshot
from ..._record import holds
from ..._record.lease import Lease
from ..._record.marker import marker_of
from ..._system import engines
from ..._system.errors import Failure
from ..._system.quantities import Size


class Need:
    """What our lease's jobs and hold have counts as room, so asking again while they run changes nothing."""

    def __init__(self, size: Size | None, seen: Snapshot, lease: Lease | None) -> None:
        self.by_device = {device.id: _bytes_on(device, size) for device in seen.devices} if size else {}
        self._lease = lease
        self._in_jobs = _held_by_jobs(lease, seen) if size and lease and lease.jobs else {}

    def room(self, devices: list[Device]) -> dict[str, int]:
        in_hold = holds.lendable(self._lease) if self._lease else {}
        return {
            device.id: device.free_bytes + self._in_jobs.get(device.id, 0) + in_hold.get(device.id, 0)
            for device in devices
            if device.free_bytes is not None
        }

    def short(self, devices: list[Device]) -> dict[str, int]:
        room = self.room(devices)
        return {key: size - room.get(key, 0) for key, size in self.by_device.items() if size > room.get(key, 0)}

    def met(self, devices: list[Device]) -> bool:
        return bool(self.by_device) and not self.short(devices)


def _bytes_on(device: Device, size: Size) -> int:
    if device.free_bytes is None or device.total_bytes is None:
        why = "so nothing was stopped for it. Leave need out, or run as root"
        raise Failure("probe_failed", f"The free memory of {device.label} is unknown, {why}.")
    return size.of(device.total_bytes)


def _held_by_jobs(lease: Lease, seen: Snapshot) -> dict[str, int]:
    marks = {lease.id, *(step["id"] for step in lease.jobs)}
    has_containers = any(step["engine"] for step in lease.jobs)
    held: dict[str, int] = {}
    for holder in seen.holders:
        mark = marker_of(holder.pid)
        if mark is None and has_containers:
            mark = _label_of(holder)
        if mark in marks:
            for device_id, size in holder.memory.items():
                held[device_id] = held.get(device_id, 0) + (size or 0)
    return held


def _label_of(holder: Holder) -> str | None:
    if holder.owner.engine and holder.owner.name:
        with suppress(Failure):
            for facts in engines.Engine(holder.owner.engine).inspect(holder.owner.name):
                return (facts["Config"].get("Labels") or {}).get(engines.LABEL)
    return None
