# SPDX-License-Identifier: GPL-3.0-or-later
"""How much memory each target has, or may have. A memory that devices share is counted for the first of them."""

from __future__ import annotations

import os
from collections.abc import Callable, Collection, Mapping

from ..._probe import memory_wait
from ..._probe.access import variables
from ..._probe.devices import survey
from ..._probe.model import CPU, Device, Holder, Snapshot
from ..._probe.snapshot import by_process, snapshot
from ..._system import clock, files, processes
from . import contexts
from .target import Target


def one_per_pool(devices: list[Device]) -> list[Device]:
    return [device for at, device in enumerate(devices) if all(device.pool != other.pool for other in devices[:at])]


def folded(memory: Mapping[str, int], seen: Snapshot) -> dict[str, int]:
    first = {key: device.id for device in one_per_pool(seen.devices) for key in seen.pool_of(device)}
    found: dict[str, int] = {}
    for key, size in memory.items():
        found[first.get(key, key)] = found.get(first.get(key, key), 0) + size
    return found


def obtainable(seen: Snapshot) -> list[Device]:
    """The devices, with the pages that merely linger as free."""
    return [
        one._replace(used_bytes=(one.used_bytes or 0) - kept, free_bytes=(one.free_bytes or 0) + kept) if kept else one
        for one, kept in zip(seen.devices, map(seen.lingering, seen.devices))
    ]


def until(devices: list[Device], enough: Callable[[list[Device]], bool], timeout: float) -> list[Device]:
    """Read them until there is `enough` or the time is up. Returns the last reading."""
    ids = [device.id for device in devices]
    if not any(device.keeps_freed for device in devices):
        return memory_wait.until(ids, enough, timeout)[1]

    def look() -> bool:
        nonlocal devices
        devices = obtainable(snapshot(ids))
        return enough(devices)

    clock.wait_for(look, timeout, slowest=0.1)
    return devices


def now(devices: list[Device]) -> list[Device]:
    return until(devices, bool, 0)


def measured(target: Target, seen: Snapshot, hidden: Collection[str] = ()) -> Target:
    """`hidden` are the ids of the devices where it may hold more than the driver says."""
    mine = [holder for holder in seen.holders if belongs(holder, target)]
    ids = [device.id for device in (*seen.devices, *seen.siblings)]
    memory: dict[str, int] = {}
    for holder in mine:
        for device_id, size in holder.memory.items():
            memory[device_id] = memory.get(device_id, 0) + (size or 0)
    memory, devices = folded(memory, seen), one_per_pool(seen.devices)
    stated = sum(memory.values())
    memory.update((device.id, seen.held(mine, device)) for device in devices)
    ram = sum(memory.values()) - stated
    memory = {key: size for key, size in memory.items() if size}
    there = [device for device in devices if any(_is_attached(holder, device, seen) for holder in mine)]
    # Of another user's process, we cannot see what it has open.
    within_reach = devices if not mine and is_closed(target) else there
    may_hold = frozenset(one.id for one in within_reach if one.id in hidden and not seen.explains(mine, one))
    unknown = may_hold or any(holder.memory.get(device_id, 0) is None for holder in mine for device_id in ids)
    alone = [device.id for device in contexts.single(seen)]
    return target._replace(
        memory=memory,
        memory_unknown=bool(unknown) and memory.keys().isdisjoint(ids),
        twice=min(ram, memory.get(CPU, 0)),
        opened=frozenset(device_id for holder in mine for device_id in holder.opened),
        attached=bool(there),
        may_hold=may_hold,
        blocks=any(key in may_hold or any(contexts.has_one(holder, key) for holder in mine) for key in alone),
    )


def measure_all(targets: list[Target], seen: Snapshot, hidden: Collection[str]) -> list[Target]:
    """A snapshot leaves out a worker that is only on other devices. A lease on those must know what we freed there."""
    ids, holders = [device.id for device in seen.devices if device.id != CPU], {holder.pid for holder in seen.holders}
    unseen = {pid for target in targets for pid in target.pids - holders}
    uses = by_process(survey(ids, with_uses=True).reading.uses) if ids and any(map(may_compute, unseen)) else []
    found = []
    for target in targets:
        target = measured(target, seen, hidden)
        memory = dict(target.memory)
        for use in uses:
            if use.pid in target.pids and use.pid in unseen and use.used_bytes and use.device_id not in ids:
                memory[use.device_id] = memory.get(use.device_id, 0) + use.used_bytes
        found.append(target._replace(memory=memory))
    return found


def belongs(holder: Holder, target: Target) -> bool:
    theirs, ours = holder.owner, target.owner
    same_owner = ours.kind != "process" and (theirs.kind, theirs.name, theirs.uid) == (ours.kind, ours.name, ours.uid)
    return holder.identity is not None and (holder.pid in target.pids or same_owner)


def is_closed(target: Target) -> bool:
    """Whether it is another user's server."""
    return any(
        os.path.exists(f"/proc/{one.pid}") and not os.access(f"/proc/{one.pid}/fd", os.R_OK)
        for one in target.recognised
    )


def _is_attached(holder: Holder, device: Device, seen: Snapshot) -> bool:
    """NVML opens every card's node, so an open one counts only if the process's variables let it use the device."""
    if device.id == CPU:
        return False
    for one in (one for one in (*seen.devices, *seen.siblings) if one.pool == device.pool):
        if holder.memory.get(one.id, 0) != 0:
            return True
        if one.id in holder.opened and variables.may_show(processes.environment(holder.pid) or {}, one):
            return True
    return False


def may_compute(pid: int) -> bool:
    """Whether it has a device open, or we cannot see that it has none."""
    links = [files.read_link(f"/proc/{pid}/fd/{name}") or "" for name in files.list_folder(f"/proc/{pid}/fd")]
    nodes = ("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/davinci", "/dev/dxg")
    return not links or any(link.startswith(nodes) for link in links)
