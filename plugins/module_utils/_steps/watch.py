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
        holders = [holder for holder in snapshot(lease.devices).holders if holder.pid in pids]
        taken = sum(holder.bytes_on(lease.devices) for holder in holders) - step["held"]
        if taken >= _NOTABLE_BYTES:
            step["noted"] = True
            advice = "Set exclusive to keep it down."
            lease.note(f"{step['label']} was left up and took {show_size(taken)} during the lease. {advice}")
    if step.get("noted") or not step["in_children"]:
        step["looked"] = clock.now()
        lease.save_if_possible()


def undo(lease: Lease, step: WatchStep) -> None:
    if lease.same_boot:
        look(lease, step)
    lease.drop(step)
