# SPDX-License-Identifier: GPL-3.0-or-later
"""How much memory each target has."""

from __future__ import annotations

from ..._probe.devices import survey
from ..._probe.model import CPU, Holder, Snapshot
from ..._system import files
from .target import Target


def measured(target: Target, seen: Snapshot) -> Target:
    ids = [device.id for device in seen.devices]
    memory: dict[str, int] = {}
    unknown = False
    for holder in seen.holders:
        if _belongs(holder, target):
            unknown |= any(holder.memory.get(device_id, 0) is None for device_id in ids)
            for device_id, size in holder.memory.items():
                if size:
                    memory[device_id] = memory.get(device_id, 0) + size
    return target._replace(memory=memory, memory_unknown=unknown and memory.keys().isdisjoint(ids))


def measure_all(targets: list[Target], seen: Snapshot) -> list[Target]:
    """A snapshot leaves out a worker that is only on other devices. A lease on those must know what we freed there."""
    ids, holders = [device.id for device in seen.devices if device.id != CPU], {holder.pid for holder in seen.holders}
    unseen = {pid for target in targets for pid in target.pids - holders}
    uses = survey(ids, with_uses=True).reading.uses if ids and any(map(may_compute, unseen)) else []
    found = []
    for target in targets:
        target = measured(target, seen)
        memory = dict(target.memory)
        for use in uses:
            if use.pid in target.pids and use.pid in unseen and use.used_bytes:
                memory[use.device_id] = memory.get(use.device_id, 0) + use.used_bytes
        found.append(target._replace(memory=memory))
    return found


def _belongs(holder: Holder, target: Target) -> bool:
    theirs, ours = holder.owner, target.owner
    same_owner = ours.kind != "process" and (theirs.kind, theirs.name, theirs.uid) == (ours.kind, ours.name, ours.uid)
    return holder.identity is not None and (holder.pid in target.pids or same_owner)


def may_compute(pid: int) -> bool:
    """Whether it has a device open, or we cannot see that it has none."""
    links = [files.read_link(f"/proc/{pid}/fd/{name}") or "" for name in files.list_folder(f"/proc/{pid}/fd")]
    return not links or any(link.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/davinci")) for link in links)
