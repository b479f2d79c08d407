# SPDX-License-Identifier: GPL-3.0-or-later
"""When a lease should end. The keeper asks every second, so this only reads small files."""

from __future__ import annotations

from .._record import calls, jobs, work
from .._record.lease import Lease
from .._system import clock

_STOPS = {
    "max_time": "its job reached its max_time",
    "disconnect": "its job's controller went away",
    "window": "its window closed",
    "shutdown": "the host shut down",
    "lost": "its job was lost",
}


def reason_to_release(lease: Lease) -> str | None:
    """Idleness aside, which only the keeper can judge."""
    record = lease.record
    if lease.closing:
        return record["closing"]["why"] if record["closing"] else "the host rebooted"
    if record["expires"] is not None and clock.now() >= record["expires"]:
        return "its ttl passed"
    if work.any_alive(lease):
        return None
    if record["release_when_done"]:
        return _how_its_work_ended(lease)
    recording = any(work.is_alive(lease, step) for step in lease.recorders)
    if record["implicit"] and not lease.pauses and not recording:
        return "nothing was left in it"
    return None


def _how_its_work_ended(lease: Lease) -> str:
    if hold := lease.hold:
        expired = hold["expires"] is not None and clock.now() >= hold["expires"]
        if expired or not lease.jobs:
            return "its hold expired" if expired else "its hold ended"
    elif not lease.jobs and lease.record.get("last_work") == "hold":
        return "its hold ended"
    job = jobs.latest(lease)
    if job is None:
        return "nothing was left in it"
    return _STOPS.get(job["stopped_by"], "its job was stopped") if job["stopped_by"] else "its work ended"


def idle_since(lease: Lease) -> float | None:
    """When it last had a changing call, a job or a hold. None where the idle timeout does not apply."""
    only_records = lease.record["implicit"] and not lease.pauses
    if lease.closing or lease.work or only_records:
        return None
    return calls.last_use(lease)
