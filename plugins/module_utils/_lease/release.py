# SPDX-License-Identifier: GPL-3.0-or-later
"""Give everything back. The one implementation, for a playbook, the keeper, a later call and the boot trigger."""

from __future__ import annotations

import time
from typing import Any

from .._record.lease import Lease, Step
from .._record.store import Store
from .._steps.kinds import PAUSES, RECORDERS, SERVICES, WORK, handler
from .._system import clock
from .._system.errors import Failure, explain
from .._system.text import printable
from . import policy, receipt

DRAIN_TIMEOUT = 90.0
# Drivers count a little more than their processes hold.
_UNEXPLAINED_BYTES = 512 << 20


def release(store: Store, lease: Lease, why: str) -> dict[str, Any]:
    """Under the lock. Returns the receipt; or, having tried every step, raises with what did not come back."""
    if lease.data["closing"] is None:
        lease.data["closing"] = {"why": why}
        lease.mark("release")
        lease.save_if_possible()
    for kind in WORK:
        for step in lease.steps(kind):
            _undo(lease, step)
    _restore(store, lease, lease.steps(*SERVICES))
    for step in lease.steps():
        if step["kind"] not in WORK + SERVICES:  # recorders, and kinds that only a later release can undo
            _undo(lease, step)
    _require_undone(lease, lease.steps())
    return receipt.finish(store, lease)


def restore_services(store: Store, lease: Lease, steps: list[Step]) -> list[dict[str, Any]]:
    """Undo some of a lease's pauses, and leave it open."""
    known = len(lease.data["restored"])
    _restore(store, lease, steps)
    restored: list[dict[str, Any]] = lease.data["restored"][known:]
    _require_undone(lease, steps, restored=restored)
    return restored


def settle(lease: Lease) -> None:
    """In an open lease: clean up the jobs, holds and recorders that have ended."""
    end_work(lease, policy.spent(lease, clock.now()))


def end_work(lease: Lease, steps: list[Step]) -> None:
    """In an open lease: end these jobs, holds or recorders. A hold takes back what it had lent to a job."""
    for step in steps:
        _undo(lease, step)
    if any(step["kind"] == "job" for step in steps) and lease.steps("hold") and not lease.steps("job"):
        from .._steps import hold

        hold.take_back(lease)
    _require_undone(lease, steps)


def _restore(store: Store, lease: Lease, steps: list[Step]) -> None:
    others = [other for other in store.leases() if other.id != lease.id and not other.closing]
    heirs = {step["key"]: other for other in others for step in other.steps(*SERVICES) if "key" in step}
    for step in steps:
        if step["kind"] != "watch" and (heir := heirs.get(step.get("key"))):  # the last open claim restores
            lease.data["restored"].append(_entry(lease, step, healthy=None, downtime_seconds=None, left_to=heir.name))
            lease.drop(step)
    mine = _remaining(lease, steps)
    if lease.closing and not _room_for(lease, mine):
        for step in mine:
            step["error"] = "waits for the job to give its memory back"
        lease.save_if_possible()
        return
    # A watch names what took memory during the lease, so it looks before anything returns.
    for step in sorted(mine, key=lambda step: step["kind"] == "watch")[::-1]:
        _undo(lease, step)
    if any(step["kind"] != "watch" for step in mine) and not _remaining(lease, steps):
        lease.mark("restored")


def _room_for(lease: Lease, steps: list[Step]) -> bool:
    """Wait for our memory to drain: a server that starts too early fails, or quietly loads less.

    False only while work of ours that would not end is in the way.
    """
    owed: dict[str, int] = {}
    for step in steps:
        for device_id, held in step.get("held_bytes", {}).items():
            if device_id in lease.devices:
                owed[device_id] = owed.get(device_id, 0) + (held or 0)
    if not any(owed.values()) or not lease.same_boot:
        return True
    from .._probe.devices import read_devices

    def short() -> list[str]:
        return [d.id for d in read_devices(list(owed)) if d.free_bytes is not None and d.free_bytes < owed[d.id]]

    def drained() -> bool:
        device_ids = [device_id for device_id in short() if device_id != "cpu"]
        if not device_ids:
            return True
        from .._probe.snapshot import snapshot

        seen = snapshot(device_ids)  # memory that someone else holds is not going to drain
        return all((seen.unattributed(d) or 0) <= d.idle_bytes + _UNEXPLAINED_BYTES for d in seen.devices)

    try:
        if lease.steps(*WORK):
            return not short()
        if not clock.wait_for(drained, DRAIN_TIMEOUT, slowest=0.2):
            lease.note(f"Memory with no holder was still in use after {DRAIN_TIMEOUT:g}s; restored all the same.")
    except Exception as error:  # an unreadable device must not keep a service down
        lease.note(f"Restored without checking that the memory was free: {explain(error)}")
    return True


def _undo(lease: Lease, step: Step) -> None:
    """A verified undo is deleted. A failed one stays, with its error, and does not stop the others."""
    try:
        if step["kind"] in WORK + RECORDERS and not step.get("stopping"):
            step["stopping"] = True  # see daemons.wanted
            if not lease.closing:
                lease.save_if_possible()
        facts = handler(step["kind"]).undo(lease, step) or {}
    except Exception as error:
        step["error"] = printable(explain(error))
        lease.save_if_possible()
        return
    if step["kind"] in RECORDERS:
        lease.data["recorded"] = facts
    elif step["kind"] in PAUSES:
        lease.data["restored"].append(_entry(lease, step, **facts))
    lease.drop(step)


def _entry(lease: Lease, step: Step, **facts: Any) -> dict[str, Any]:
    down = clock.now() - step["paused_at"] if lease.same_boot else time.time() - step["paused_time"]
    return {
        "name": step["label"],
        "kind": step["kind"],
        "how": step.get("how"),
        "held_bytes": sum(held or 0 for held in step.get("held_bytes", {}).values()),
        "downtime_seconds": round(down, 1),
        "healthy": True,
        **facts,
    }


def _remaining(lease: Lease, steps: list[Step]) -> list[Step]:
    return [step for step in lease.steps() if any(step is asked for asked in steps)]


def _require_undone(lease: Lease, steps: list[Step], **details: Any) -> None:
    stuck = _remaining(lease, steps)
    if stuck:
        problems = "\n".join(f"{step['label']}: {step.get('error')}" for step in stuck)
        advice = "The keeper keeps trying. Mend the cause, or give up on one with restore_forget=<its name>."
        pending = [{"name": step["label"], "kind": step["kind"], "error": step.get("error")} for step in stuck]
        raise Failure("restore_failed", f"Not given back:\n{problems}\n{advice}", pending=pending, **details)
