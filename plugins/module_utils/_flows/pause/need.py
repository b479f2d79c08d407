# SPDX-License-Identifier: GPL-3.0-or-later
"""How far each device is from the need."""

from __future__ import annotations

import os
from collections.abc import Sequence
from contextlib import suppress

from ..._probe.model import Device, Holder, Snapshot
from ..._record import holds
from ..._record.lease import Lease
from ..._record.marker import marker_of
from ..._servers.recognise import top_of
from ..._system import engines, processes
from ..._system.errors import Failure
from ..._system.quantities import Size
from .measure import folded, obtainable, one_per_pool


class Need:
    """What our lease's jobs and hold have counts as room, so asking again while they run changes nothing."""

    def __init__(self, size: Size | None, seen: Snapshot, lease: Lease | None, by_hand: Sequence[Holder] = ()) -> None:
        devices = one_per_pool(seen.devices)
        self.by_device = {device.id: _bytes_on(device, size) for device in devices} if size else {}
        self._lease, self._seen = lease, seen
        jobs, hold = _work_of(lease, seen) if lease and lease.work else ([], [])
        jobs += by_hand
        self.own_pids = {holder.pid for holder in (*jobs, *hold)}
        self._in_jobs = {device.id: seen.held(jobs, device) for device in devices} if size else {}
        self._hold_is_hidden = [device.id for device in devices if _may_hold(hold, device, seen)]
        self.job_is_hidden = [device for device in devices if _may_hold(jobs, device, seen)]
        # Pages that linger are surely to be had only if a pause of ours let go of them.
        paused = [step["held_bytes"] for step in lease.pauses] if lease else []
        self.doubted = {
            one.id: max(0, seen.lingering(one) - sum(held.get(one.id, 0) for held in paused)) for one in devices
        }
        short = self.short(obtainable(seen))
        for device in self.job_is_hidden if size else ():
            self._in_jobs[device.id] += min(seen.hidden(device), short.get(device.id, 0))

    def room(self, devices: list[Device]) -> dict[str, int]:
        room = {device.id: device.free_bytes for device in one_per_pool(devices) if device.free_bytes is not None}
        ours = (self._in_jobs, self._in_hold())
        return {
            key: free + sum(sizes.get(key, 0) for sizes in ours) - self.doubted.get(key, 0)
            for key, free in room.items()
        }

    def hidden(self, seen: Snapshot) -> dict[str, int]:
        """What the driver does not explain, and our own work does not either."""
        in_hold, jobs = self._in_hold(), [device.id for device in self.job_is_hidden]
        found = {}
        for device in one_per_pool(seen.devices):
            ours = in_hold.get(device.id, 0) if device.id in self._hold_is_hidden else 0
            if device.id not in jobs and (size := seen.hidden(device) - ours) > (device.slack if ours else 0):
                found[device.id] = size
        return found

    def counted(self) -> set[int]:
        """The pids whose memory is in `room`. Under a host's pid, our hold is known only by its size."""
        pids = set(self.own_pids)
        for key, size in self._in_hold().items():
            foreign = (one for one in self._seen.holders if not one.identity and key in self._hold_is_hidden)
            pids.update([one.pid for one in foreign if abs(one.bytes_on([key]) - size) <= 4 * holds.SLACK][:1])
        return pids

    def spare(self, devices: list[Device]) -> dict[str, int]:
        room = self.room(devices)
        return {key: room.get(key, 0) - size for key, size in self.by_device.items()}

    def _in_hold(self) -> dict[str, int]:
        return folded(holds.lendable(self._lease), self._seen) if self._lease else {}

    def short(self, devices: list[Device]) -> dict[str, int]:
        return {key: -size for key, size in self.spare(devices).items() if size < 0}

    def met(self, devices: list[Device]) -> bool:
        return bool(self.by_device) and not self.short(devices)


def _bytes_on(device: Device, size: Size) -> int:
    if device.free_bytes is None or device.total_bytes is None:
        why = "so nothing was stopped for it. Leave need out, or run as root"
        raise Failure("probe_failed", f"The free memory of {device.label} is unknown, {why}.")
    return size.of(device.total_bytes)


def _work_of(lease: Lease, seen: Snapshot) -> tuple[list[Holder], list[Holder]]:
    """The holders that are its jobs', and those that are its hold's."""
    marks = {lease.id, *(step["id"] for step in lease.jobs)}
    has_containers = bool(lease.hold and lease.hold["engines"]) or any(step["engine"] for step in lease.jobs)
    jobs, hold = [], []
    for holder in (holder for holder in seen.holders if holder.identity):
        mark = marker_of(holder.pid)
        if mark is None and has_containers:
            mark = _label_of(holder)
        if mark in marks:
            jobs.append(holder)
        elif lease.hold and mark == lease.hold["id"]:
            hold.append(holder)
    return jobs, hold


def newcomers(lease: Lease, seen: Snapshot) -> tuple[list[Holder], list[Holder]]:
    """Of the holders that are newer than the lease: this account's work by hand, and what lasting servers started."""
    since = lease.record["acquired"] * os.sysconf("SC_CLK_TCK")
    by_hand, served = [], []
    for holder in seen.holders:
        if holder.identity and holder.identity.start_ticks >= since and marker_of(holder.pid) is None:
            top = top_of(holder.pid)
            server = processes.identify(top[0]) if top else None
            if server and (server.start_ticks < since or holder.owner.service):
                served.append(holder)
            elif os.geteuid() in (holder.uid, holder.owner.uid):
                by_hand.append(holder)
    return by_hand, served


def _may_hold(holders: list[Holder], device: Device, seen: Snapshot) -> bool:
    """Unlike a server, our own work is believed if the driver gives any size for it."""
    return not seen.held(holders, device) and any(holder in holders for holder in seen.may_hold(device))


def _label_of(holder: Holder) -> str | None:
    if holder.owner.engine and holder.owner.name:
        with suppress(Failure):
            for facts in engines.Engine(holder.owner.engine).inspect(holder.owner.name):
                return (facts["Config"].get("Labels") or {}).get(engines.LABEL)
    return None
