# SPDX-License-Identifier: GPL-3.0-or-later
"""A lease that a hold has kept moves to other devices, when its next run picks and others have moved in."""

from __future__ import annotations

from .._lease import release
from .._lease.account import Account
from .._probe.devices import read_devices
from .._probe.model import Device, Snapshot
from .._record import holds
from .._record.lease import Lease
from .._record.marker import marker_of
from .._system.errors import Failure


def as_if_lent(lease: Lease, seen: Snapshot) -> tuple[Snapshot, dict[str, bool]]:
    """The devices as the lease's job would find them; and for each of the lease's, whether its hold is whole."""
    step = lease.hold
    if step is None:
        return seen, {}
    sizes, gaps = holds.held_bytes(lease, step), holds.missing(lease, step)

    def without_hold(device: Device) -> Device:
        if not sizes.get(device.id) or device.used_bytes is None or device.free_bytes is None:
            return device
        size = sizes[device.id] + step["goals"][device.id]["context"]
        return device._replace(used_bytes=max(0, device.used_bytes - size), free_bytes=device.free_bytes + size)

    holders = [holder for holder in seen.holders if marker_of(holder.pid) != step["id"]]
    whole = {key: bool(sizes.get(key)) and key not in gaps for key in lease.devices}
    return seen._replace(devices=list(map(without_hold, seen.devices)), holders=holders), whole


def leave(account: Account, lease: Lease, device_ids: list[str]) -> None:
    """Give these devices back, with the servers that were paused only for them."""
    staying = [key for key in lease.devices if key not in device_ids]
    if step := lease.hold:
        sizes = holds.held_bytes(lease, step)
        release.let_go(lease, step, {key: size for key, size in sizes.items() if key in device_ids})
    release.end_work(lease, [recording for recording in lease.recorders if recording["borrow"]])
    lease.set_devices(staying)
    lease.save()
    free = {device.id: device.free_bytes or 0 for device in read_devices(device_ids)}
    returning = []
    for pause in lease.pauses:
        had = {key: size for key, size in pause["held_bytes"].items() if size}
        if not had or not set(had) <= set(free):
            continue
        if all(size <= free[key] for key, size in had.items()):
            free = {key: size - had.get(key, 0) for key, size in free.items()}
            returning.append(pause)
        else:
            account.warnings.append(f"{pause['label']} stays paused until the lease ends: others have its memory now.")
    try:
        if returning:
            account.restore(lease, returning)
    except Failure as failure:  # it stays owed, and the release tries again
        account.warnings.append(" ".join(failure.msg.splitlines()))
