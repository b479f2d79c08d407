# SPDX-License-Identifier: GPL-3.0-or-later
"""Give everything back. The one implementation, for a playbook, the keeper, a later call and the boot trigger."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._record import tickets, work
from .._record.lease import Lease
from .._record.record_types import Receipt, Restored
from .._record.step_types import DaemonStep, HoldStep, PauseStep, Step, WatchStep
from .._record.store import Store
from .._steps import hold, kinds, recorder
from .._system.errors import Failure, explain
from .._system.text import printable
from . import audit, handover, receipt, room
from .restore import restore


def release(store: Store, lease: Lease, why: str, *, may_hand_over: bool = False) -> Receipt:
    """Under the lock, which it lets go while services return, and while a waiting run takes over its pauses.

    Returns the receipt; or, having tried every step, raises with what did not come back.
    """
    try:
        return _release(store, lease, why, may_hand_over)
    finally:
        tickets.wake_starter(store)


def _release(store: Store, lease: Lease, why: str, may_hand_over: bool) -> Receipt:
    if lease.reload():
        lease.begin_closing(why)
    for step in lease.work:
        _stop(lease, step)
    handover.offer(store, lease, may_hand_over)
    _restore(store, lease, lease.pauses, lease.watches)
    if lease.ended:  # by someone who was releasing it too
        return store.receipt(lease.folder) or receipt.build(lease)
    recorder.last_sample(lease)
    for recording in lease.recorders:
        _stop(lease, recording)
    for later in lease.steps:
        if later["kind"] not in (*kinds.UNDOS, *kinds.PAUSES):
            advice = "Upgrade gpulease.core."
            lease.undo_failed(later, f"A step of kind {later['kind']!r} is from a newer release. {advice}")
    _require_undone(lease, lease.steps)
    return receipt.finish(store, lease)


def restore_services(
    store: Store, lease: Lease, pauses: Sequence[PauseStep], watches: Sequence[WatchStep] = ()
) -> list[Restored]:
    """Undo some of a lease's pauses, and leave it open. The lock is let go meanwhile."""
    known = len(lease.record["restored"])
    _restore(store, lease, pauses, watches)
    restored = lease.record["restored"][known:]
    _require_undone(lease, pauses, restored=restored)
    return restored


def clean_up(lease: Lease) -> None:
    """In an open lease: undo the jobs, holds and recorders that have ended."""
    end_work(lease, work.spent(lease))


def end_work(lease: Lease, steps: Sequence[DaemonStep]) -> None:
    """In an open lease: end these jobs, holds or recorders. A hold takes back what it had lent to a job."""
    for step in steps:
        _stop(lease, step)
    if any(step["kind"] == "job" for step in steps) and lease.hold and not lease.jobs:
        hold.take_back(lease, lease.hold)
        tickets.wake_starter(Store.around(lease.folder))  # the next run of its name can take the lease over
    _require_undone(lease, steps)


def let_go(lease: Lease, step: HoldStep, going: dict[str, int]) -> None:
    """In an open lease: end the hold on some devices, given with what it has there."""
    kept = {key: goal for key, goal in step["goals"].items() if key not in going}
    with hold.draining(going):
        if kept and work.daemon_runs(lease, step):
            step["goals"] = kept
            hold.order(lease, step)
            hold.await_answer(lease, step)
        else:
            end_work(lease, [step])


def _restore(store: Store, lease: Lease, pauses: Sequence[PauseStep], watches: Sequence[WatchStep]) -> None:
    for watch in watches:  # it names what took memory during the lease, so it looks before anything returns
        _undo(lease, watch)
    room.give(lease)
    restore(store, lease, pauses)
    if lease.pauses and not lease.closing:
        room.keep(lease)
    audit.conclude(store, lease)


def _stop(lease: Lease, step: DaemonStep) -> None:
    if not step.get("stopping"):
        lease.begin_stopping(step)
    _undo(lease, step)


def _undo(lease: Lease, step: DaemonStep | WatchStep) -> None:
    """A failed undo stays, with its error, and does not stop the others."""
    try:
        kinds.UNDOS[step["kind"]](lease, step)
    except Exception as error:
        lease.undo_failed(step, printable(explain(error)))


def _require_undone(lease: Lease, steps: Sequence[Step], **details: Any) -> None:
    stuck = [current for step in steps if (current := lease.find(step))]
    if stuck:
        problems = "\n".join(f"{step['label']}: {step.get('error')}" for step in stuck)
        advice = "The keeper keeps trying. Mend the cause, or give up on one with restore_forget=<its name>."
        pending = [{"name": step["label"], "kind": step["kind"], "error": step.get("error")} for step in stuck]
        raise Failure("restore_failed", f"Not given back:\n{problems}\n{advice}", pending=pending, **details)
