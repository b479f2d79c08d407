# SPDX-License-Identifier: GPL-3.0-or-later
"""Between a job's end and the restore: let a waiting run take over the pauses, so that no server loads in between.

The closing lease still owes everything meanwhile. If no answer comes, it restores as it would have.
"""

from __future__ import annotations

import time

from .._record import daemons, tickets, yields
from .._record.lease import Lease
from .._record.store import Store
from .._system import clock

OFFER_SECONDS = 20.0


def offer(store: Store, lease: Lease, wanted: bool) -> None:
    """Under the lock, which it lets go while an offer stands. Only a lease's first release can make one."""
    if lease.ended:
        return
    if "offered_until" not in lease.record:
        is_clean = lease.same_boot and not lease.work and not any("error" in step for step in lease.steps)
        if wanted and is_clean and lease.devices and _someone_is_due(store):
            lease.offer(OFFER_SECONDS)
            tickets.wake_starter(store)
        else:
            lease.end_offer()
    if lease.is_offered:
        with store.unlocked():
            clock.wait_for(lambda: not (lease.reload() and lease.is_offered and _starter_runs(store)), OFFER_SECONDS)
        if lease.reload() and lease.record.get("offered_until"):
            lease.end_offer()
            lease.save_if_possible()


def _starter_runs(store: Store) -> bool:
    return daemons.running(tickets.queue_folder(store), "starter")


def _someone_is_due(store: Store) -> bool:
    waiting = (one for one in tickets.of(store) if not one.data["lease"] and not one.data["ending"])
    due = (one for one in waiting if (one.data["starts_at"] or 0) <= time.time())
    return any(not yields.holds_up(yields.current(store), one) for one in due) and _starter_runs(store)
