# SPDX-License-Identifier: GPL-3.0-or-later
"""An idle server that was left up. Nothing was taken, so nothing is undone: the receipt says if it took memory."""

from __future__ import annotations

from contextlib import suppress

from .._probe.snapshot import snapshot
from .._record.lease import Lease
from .._record.step_types import WatchStep
from .._system import clock
from .._system.errors import Failure
from .._system.quantities import MIB, show_size
from .watch_signs import suspects

# Less than this is not a model.
_NOTABLE_BYTES = 128 * MIB


def look(lease: Lease, step: WatchStep) -> None:
    pids = suspects(step)
    if not pids:
        return
    with suppress(Failure):
        seen = snapshot(lease.devices)
        holders = [holder for holder in seen.holders if holder.identity and holder.pid in pids]
        taken = sum({device.pool: seen.held(holders, device) for device in seen.devices}.values()) - step["held"]
        newcomers = pids.difference(step["pids"])
        if taken >= _NOTABLE_BYTES:
            did = f"took {show_size(taken)}"
        else:  # the driver may not say
            used = (one for one in seen.devices if any(holder.pid in newcomers for holder in seen.may_hold(one)))
            did = next((f"began to use {device.label}" for device in used), "")
        if did:
            step["noted"] = True
            advice = "Set exclusive to keep it down."
            lease.note(f"{step['label']} was left up and {did} during the lease. {advice}")
    if step.get("noted") or not step["in_children"]:
        step["looked"] = clock.now()
        lease.save_if_possible()


def undo(lease: Lease, step: WatchStep) -> None:
    if lease.same_boot:
        look(lease, step)
    lease.drop(step)
