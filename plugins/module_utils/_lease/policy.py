# SPDX-License-Identifier: GPL-3.0-or-later
"""When a lease should end. The keeper asks every second, so this only reads small files."""

from __future__ import annotations

from .._record import calls, work
from .._record.lease import Lease
from .._system import clock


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
        return "its work ended"
    recording = any(work.is_alive(lease, step) for step in lease.recorders)
    if record["implicit"] and not lease.pauses and not recording:
        return "nothing was left in it"
    return None


def idle_since(lease: Lease) -> float | None:
    """When it last had a changing call, a job or a hold. None where the idle timeout does not apply."""
    only_records = lease.record["implicit"] and not lease.pauses
    if lease.closing or lease.work or only_records:
        return None
    return calls.last_use(lease)
