# SPDX-License-Identifier: GPL-3.0-or-later
"""An idle server that was left up. Nothing was taken, so nothing is undone: the receipt says if it took memory."""

from __future__ import annotations

from contextlib import suppress
from typing import TYPE_CHECKING

from .._record.lease import Lease, Step
from .._system import clock, processes
from .._system.errors import Failure
from .._system.quantities import MIB, show_size

if TYPE_CHECKING:
    from .._servers.api import Api

# Less than this is not a model.
_NOTABLE_BYTES = 128 * MIB
# A server that loads into its own process gives no cheap sign of it.
_LOOK_EVERY = 10.0


def new_step(api: Api, kind: str | None, pids: set[int], held: int) -> Step:
    return {
        "kind": "watch",
        "server": kind,
        "identity": processes.identify(api.pid) or ["", api.pid, 0],
        "pids": sorted(pids),
        "in_children": api.LOADS_IN_CHILDREN,
        "held": held,
        "since": clock.now(),
        "looked": clock.now(),
    }


def tend(lease: Lease, step: Step) -> None:
    if step["in_children"] or clock.now() >= step["looked"] + _LOOK_EVERY:
        _look(lease, step)


def undo(lease: Lease, step: Step) -> None:
    if lease.same_boot:
        _look(lease, step)


def _look(lease: Lease, step: Step) -> None:
    top = processes.Identity.load(step["identity"])
    if step.get("noted"):
        return
    if processes.alive(top):
        family = processes.descendants([top.pid], processes.table())
    else:  # started anew, perhaps by its socket
        from .._servers.recognise import kind_of

        later = (process for process in processes.table().values() if process.started > step["since"])
        tops = [process.pid for process in later if kind_of(process.pid) == step["server"]]
        family = processes.descendants(tops, processes.table())
    if not family or (step["in_children"] and family <= set(step["pids"])):
        return
    from .._probe.snapshot import snapshot

    with suppress(Failure):
        held = sum(holder.bytes_on(lease.devices) for holder in snapshot(lease.devices).holders if holder.pid in family)
        if held - step["held"] >= _NOTABLE_BYTES:
            step["noted"] = True
            took = show_size(held - step["held"])
            lease.note(f"{step['label']} was left up and took {took} during the lease. Set exclusive to keep it down.")
    if step.get("noted") or not step["in_children"]:
        step["looked"] = clock.now()
        lease.save_if_possible()
