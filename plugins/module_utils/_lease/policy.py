# SPDX-License-Identifier: GPL-3.0-or-later
"""When a lease should end. The keeper asks every second, so this only reads small files."""

from __future__ import annotations

from .._record import daemons
from .._record.lease import Lease, Step
from .._steps.kinds import PAUSES, RECORDERS, WORK
from .._system import files


def live(lease: Lease, step: Step, now: float) -> bool:
    """Whether a job, hold or recorder is still at work."""
    daemon = f"{step['kind']}-{step['id']}"
    if step.get("stopping") or (step.get("expires") is not None and now >= step["expires"]):
        return False
    if step["kind"] == "job" and files.read_slot(lease.path(f"{daemon}.status")).get("ended_time"):
        return False
    if step["kind"] == "recorder" and now < step["started"] + daemons.START_TIMEOUT:
        # Nobody waits for a borrow's recorder, so it may not hold its lock yet.
        return daemons.running(lease.folder, daemon) or not files.read_slot(lease.path(f"{daemon}.json")).get("sampled")
    return daemons.running(lease.folder, daemon)


def spent(lease: Lease, now: float) -> list[Step]:
    """The jobs, holds and recorders that have ended, and wait to be cleaned up."""
    return [step for step in lease.steps(*WORK, *RECORDERS) if not live(lease, step, now)]


def working(lease: Lease, now: float) -> bool:
    return any(live(lease, step, now) for step in lease.steps(*WORK))


def owes(lease: Lease) -> bool:
    """Whether anything has been taken from a service."""
    return bool(lease.steps(*PAUSES))


def reason_to_release(lease: Lease, now: float) -> str | None:
    if lease.closing:
        return str(lease.data["closing"]["why"]) if lease.data["closing"] else "the host rebooted"
    if lease.data["expires"] is not None and now >= lease.data["expires"]:
        return "its ttl passed"
    if working(lease, now):
        return None
    if lease.data["release_when_done"]:
        return "its work ended"
    if lease.data["implicit"] and not owes(lease) and not any(live(lease, s, now) for s in lease.steps(*RECORDERS)):
        return "nothing was left in it"
    return None


def idle_for(lease: Lease, now: float) -> float | None:
    """Seconds without a changing call, job or hold; None where the idle timeout does not apply."""
    only_records = lease.data["implicit"] and not owes(lease)
    if lease.data["idle_timeout"] is None or only_records or lease.steps(*WORK):
        return None
    return now - float(lease.data["touched"])
