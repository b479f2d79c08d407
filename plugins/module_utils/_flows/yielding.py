# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_yield: interrupt resumable runs, give the host back, and start nothing for a time."""

from __future__ import annotations

import os
import re
import time
from typing import NamedTuple

from .._lease.account import Account
from .._record import jobs, tickets, views, work, yields
from .._record.lease import Lease
from .._record.record_types import YIELDED
from .._record.store import Store
from .._record.ticket_types import YieldFile
from .._record.tickets import Ticket
from .._record.tokens import LeaseRef
from .._system import processes, wall
from .._system.errors import Failure, bad_argument
from .._system.text import listed
from . import options
from .call import Call, Options

OPTIONS: Options = {
    "lease": {"type": "str"},
    "run": {"type": "raw"},
    "duration": {"type": "raw", "default": "1h"},
}


class Scope(NamedTuple):
    name: str | None
    beginning: str | None  # of a run's id

    def has(self, lease: Lease) -> bool:
        job = jobs.latest(lease)
        return self.name in (None, lease.name) and (job["job_id"] if job else "").startswith(self.beginning or "")


def run(call: Call) -> None:
    params, seconds = call.params, options.duration(call.params, "duration")
    if seconds and re.fullmatch(r"[0-9.]+", text := str(params["duration"]).strip()):  # a slip would cost a turn
        raise bad_argument("duration", f"{text} has no unit. Write {text}h, {text}m or {text}s.")
    scope = Scope(
        None if options.blank(params["lease"]) else options.name(params["lease"], "lease"),
        None if options.blank(params["run"]) else options.text(params["run"], "run").strip().lower(),
    )
    call.result.update(yielded=[], until=None, receipt=None, receipts=[])
    account = Account(Store.locate(params["state_dir"]), LeaseRef(""), call.check_mode, call.warnings)
    with account.locked():
        if seconds:
            _begin(call, account, scope, seconds)
        else:
            _end(call, account.store)


def _begin(call: Call, account: Account, scope: Scope, seconds: float) -> None:
    store = account.store
    chosen = [ticket for ticket in tickets.meant(tickets.of(store), *scope) if _can_wait(ticket)]
    theirs = {ticket.lease_folder for ticket in chosen}
    meant = [lease for lease in account.leases if lease.devices and (lease.folder in theirs or scope.has(lease))]
    leases = [lease for lease in meant if lease.folder in theirs or _is_kept_by_a_hold(lease)]
    _mind_the_rest(call, [lease for lease in meant if lease not in leases and not lease.closing], is_all=not leases)
    earlier = yields.current(store)
    if not (chosen or leases or earlier):
        if any(scope):
            raise Failure("no_run", f"No run that is running or waiting has the name or id {scope[0] or scope[1]}.")
        user = processes.user_name(os.geteuid())
        call.summary.append(f"No run of {user} is running or waiting, so there is nothing to yield.")
        return
    held = _widened(earlier, scope, chosen, leases)
    call.changed = True
    if call.check_mode:
        call.summary += [f"Would interrupt {lease.name}, and give back what it has." for lease in leases]
    else:
        # The time counts from when the host is back. Until that is known, it must at least outlast the jobs' grace.
        graces = [step["grace"] for lease in leases for step in lease.jobs]
        yields.write(store, {**held, "until": tickets.after(seconds + max(graces, default=0))})
        try:
            _give_back(call, account, leases)
        finally:
            if yields.current(store):  # unless it was ended meanwhile
                yields.write(store, {**held, "until": tickets.after(seconds)})
    now = time.time()
    waiting = [ticket.id for ticket in tickets.of(store) if _can_wait(ticket) and yields.holds_up(held, ticket)]
    call.result.update(until=wall.iso(now + seconds), yielded=waiting)
    call.summary.append(f"The yield {'would end' if call.check_mode else 'ends'} at {wall.show(now + seconds, now)}.")
    call.summary += [f"Until then, the host starts none of these runs: {listed(waiting)}."] if waiting else []


def _can_wait(ticket: Ticket) -> bool:
    job = ticket.job
    can_resume = ticket.data["resumable"] and job is not None and job["running"]
    return not ticket.data["ending"] and (ticket.is_waiting or can_resume)


def _is_kept_by_a_hold(lease: Lease) -> bool:
    """After a queued run, for the next one. That can take the memory again."""
    return "run" in lease.record and lease.record["job_key"] is None and not lease.jobs


def _mind_the_rest(call: Call, others: list[Lease], is_all: bool) -> None:
    running = {lease.name: step["id"] for lease in others if (step := work.running_job(lease))}
    for lease in others:
        if lease.name not in running and (lease.pauses or lease.hold):
            has = listed(step["label"] for step in lease.pauses) + " paused" if lease.pauses else "its hold"
            call.warnings.append(f"The lease {lease.name} stays, with {has}. End it with the restore playbook.")
    if running:
        which = listed(f"{name} (run {job_id})" for name, job_id in running.items())
        problem = f"Not resumable, and so left running: {which}."
        if is_all:
            advice = "Nothing was changed. Stop it with the restore playbook, and next time set train_resumable."
            raise Failure("not_resumable", f"{problem} {advice}")
        call.warnings.append(problem)


def _widened(earlier: YieldFile | None, scope: Scope, chosen: list[Ticket], leases: list[Lease]) -> YieldFile:
    """An account has one yield. A later one sets its time anew, and can only add to what it covers."""
    held: YieldFile = earlier or {"until": tickets.after(0), "devices": [], "runs": []}
    runs = sorted({*held["runs"], *(ticket.id for ticket in chosen)})
    if held["devices"] is None or not any(scope):
        return {**held, "devices": None, "runs": runs}
    wanted = [device for ticket in chosen if not ticket.data["lease"] for device in ticket.data["devices"]]
    devices = {*held["devices"], *wanted, *(device for lease in leases for device in lease.devices)}
    return {**held, "devices": sorted(devices), "runs": runs}


def _give_back(call: Call, account: Account, leases: list[Lease]) -> None:
    for lease in leases:
        lease.begin_closing(YIELDED)
    failures = []
    for lease in leases:
        try:
            receipt = call.result["receipt"] = account.release(lease, YIELDED)
            call.result["receipts"].append(receipt)
            call.summary += views.receipt_lines(receipt)
            call.warnings += views.missing_lines(receipt.get("missing", []))
        except Failure as failure:
            failures.append(failure)
    if failures:
        raise failures[0]


def _end(call: Call, store: Store) -> None:
    call.changed = yields.current(store) is not None
    if not call.check_mode:
        yields.end(store)
    over = f"The yield {'would be' if call.check_mode else 'is'} over, and waiting runs can start."
    call.summary.append(over if call.changed else "There is no yield to end.")
