# SPDX-License-Identifier: GPL-3.0-or-later
"""What is free only because of a lease: another's pauses, and our own jobs."""

from __future__ import annotations

import copy
from contextlib import suppress

from ..._probe.model import Snapshot
from ..._record.lease import Lease, Step, marker_of
from ..._steps.kinds import PAUSES
from ..._system import engines
from ..._system.errors import Failure
from . import plan
from .target import Target


def needed(
    others: list[Lease],
    ours: list[Step],
    targets: list[Target],
    device_ids: list[str],
    spare: dict[str, int] | None,
    exclusive: bool,
) -> list[Step]:
    """Copies of the other leases' pauses that must last as long as we do.

    `spare` is what is free beyond our need. With None, nothing that was on our devices may return.
    """
    running = {target.key: target for target in targets}
    found: dict[str, Step] = {}
    for other in others:
        for step in other.steps(*PAUSES) if other.same_boot else ():
            here = any(step["held_bytes"].get(device_id) for device_id in device_ids)
            idle = exclusive and not any(step["held_bytes"].values())
            if step["kind"] == "models":  # if we stop that server, its models are ours to load again
                server = running.get(step["target"])
                here |= spare is None and server is not None and bool(server.held_on(device_ids))
            elif step["target"] in running:
                continue
            if (here or idle) and all(step["key"] != own["key"] for own in ours):
                found.setdefault(step["key"], {**copy.deepcopy(step), "shared_with": other.name})
                found[step["key"]].pop("error", None)
    if spare is None:
        return list(found.values())
    offers = [plan.Offer(key, 0, False, step["held_bytes"]) for key, step in found.items()]
    short = {key: sum(offer.frees.get(key, 0) for offer in offers) - room for key, room in spare.items()}
    targets_kept = {found[offer.name]["target"] for offer in plan.choose(offers, short) or ()}
    return [step for step in found.values() if step["target"] in targets_kept]


def held_by_jobs(lease: Lease, seen: Snapshot) -> dict[str, int]:
    marks = {lease.id, *(step["id"] for step in lease.steps("job"))}
    held: dict[str, int] = {}
    for holder in seen.holders:
        mark, owner = marker_of(holder.pid), holder.owner
        if mark is None and owner.engine and owner.name and any(step.get("engine") for step in lease.steps("job")):
            with suppress(Failure):
                for facts in engines.Engine(owner.engine).inspect(owner.name):
                    mark = (facts["Config"].get("Labels") or {}).get(engines.LABEL)
        for device_id, size in holder.memory.items() if mark in marks else ():
            held[device_id] = held.get(device_id, 0) + (size or 0)
    return held
