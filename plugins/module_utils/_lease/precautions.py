# SPDX-License-Identifier: GPL-3.0-or-later
"""What must be in place, besides its step, before a service is paused."""

from __future__ import annotations

from .._record import returns
from .._record.lease import Lease
from .._record.record_types import Marks
from .._record.step_types import PauseStep
from .._record.store import Store
from .._steps import process, returned
from .._system.errors import Failure
from . import audit, room, sessions


def take(lease: Lease, step: PauseStep) -> None:
    """Under the lock, once the step is written. If the stop would do harm, this drops the step and fails."""
    if step["kind"] == "process":
        process.reserve(lease, step)
    source = _source(lease, step)
    marks: Marks = {**source.marks(step), "spared": []} if source else _marks(step)
    lease.set_marks(step, marks)
    audit.note_before(lease, step, source)
    returns.reserve(lease)
    for earlier in (one for one in lease.pauses if one["target"] == step["target"] and one is not step):
        if comeback := returns.of(lease, earlier):  # this step is about to replace it
            lease.note(returns.line(earlier, comeback))
    if step["kind"] == "models":
        return
    room.keep(lease)
    if marks["session"]:
        lease.save_if_possible()  # whoever restores must know the session, also if we die in mid-stop
        try:
            sessions.keep_open(lease, step, marks["session"])
        except Failure:
            lease.drop(step)
            raise


def _source(lease: Lease, step: PauseStep) -> Lease | None:
    """The lease that the step is a copy from."""
    others = Store.around(lease.folder).leases() if "shared_with" in step else []
    return next((other for other in others if other.name == step["shared_with"] and other.id != lease.id), None)


def _marks(step: PauseStep) -> Marks:
    pids = [memo["identity"][1] if memo["identity"] else 0 for memo in step["servers"]]
    return {
        "traits": [returned.trait_of(pid) for pid in pids],
        "session": next(filter(None, map(sessions.kept_open_by, pids)), None),
        "ended_at_logout": any(map(sessions.ends_at_logout, pids)),
        "spared": [],
    }
