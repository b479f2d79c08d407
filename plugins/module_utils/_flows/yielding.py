# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_yield: interrupt resumable runs, give the host back, and start nothing for a time."""

from __future__ import annotations

import time
from collections.abc import Sequence

from .._lease.account import Account
from .._record import tickets, views, work
from .._record.lease import Lease
from .._record.record_types import YIELDED
from .._record.store import Store
from .._record.tickets import Ticket
from .._record.tokens import LeaseRef
from .._system import wall
from .._system.errors import Failure
from .._system.text import listed
from . import options
from .call import Call, Options

OPTIONS: Options = {
    "lease": {"type": "str"},
    "run": {"type": "raw"},
    "duration": {"type": "raw", "default": "1h"},
}


def run(call: Call) -> None:
    params, seconds = call.params, options.duration(call.params, "duration")
    name = None if options.blank(params["lease"]) else options.name(params["lease"], "lease")
    beginning = None if options.blank(params["run"]) else options.text(params["run"], "run").strip().lower()
    call.result.update(yielded=[], until=None, receipt=None, receipts=[])
    account = Account(Store.locate(params["state_dir"]), LeaseRef(""), call.check_mode, call.warnings)
    with account.locked():
        meant = tickets.meant(tickets.of(account.store), name, beginning)
        chosen = [ticket for ticket in meant if not ticket.data["ending"] and _can_wait(ticket)]
        leases = [lease for lease in account.leases if lease.folder in {ticket.lease_folder for ticket in chosen}]
        others = [job for job in _running(account, leases) if _is_meant(job, name, beginning)]
        if not (chosen or others) and (name or beginning):
            raise Failure("no_run", f"No run that is running or waiting has the name or id {name or beginning}.")
        if not seconds:
            _call_back(call, account, chosen)
            return
        _mind_the_rest(call, others, is_all=not leases)
        if not chosen:
            call.summary.append("No run is running or waiting, so there is nothing to yield.")
            return
        call.changed, call.result["yielded"] = True, [ticket.id for ticket in chosen]
        if call.check_mode:
            call.summary += [f"Would interrupt {lease.name}, and give back what it has." for lease in leases]
        else:
            _interrupt(call, account, chosen, leases, seconds)
        now = time.time()
        until = now + seconds
        call.result["until"] = wall.iso(until)
        call.summary.append(f"The yield {'would end' if call.check_mode else 'ends'} at {wall.show(until, now)}.")
        call.summary.append(f"Until then, the host starts none of these runs: {listed(call.result['yielded'])}.")


def _can_wait(ticket: Ticket) -> bool:
    job = ticket.job
    return ticket.is_waiting or (ticket.data["resumable"] and job is not None and job["running"])


def _running(account: Account, but_for: Sequence[Lease]) -> list[tuple[str, str]]:
    """The names and ids of the other jobs. A setup has no devices."""
    others = (lease for lease in account.leases if lease.devices and lease not in but_for)
    return [(lease.name, step["id"]) for lease in others if (step := work.running_job(lease))]


def _is_meant(job: tuple[str, str], name: str | None, beginning: str | None) -> bool:
    return name in (None, job[0]) and job[1].startswith(beginning or "")


def _mind_the_rest(call: Call, others: list[tuple[str, str]], is_all: bool) -> None:
    if others:
        which = listed(f"{name} (run {job_id})" for name, job_id in others)
        problem = f"Not resumable, and so left running: {which}."
        if is_all:
            advice = "Nothing was changed. Stop it with the restore playbook, and next time set train_resumable."
            raise Failure("not_resumable", f"{problem} {advice}")
        call.warnings.append(problem)


def _call_back(call: Call, account: Account, chosen: list[Ticket]) -> None:
    held = [ticket for ticket in chosen if ticket.yield_left > 0]
    call.changed = bool(held)
    if not call.check_mode:
        _put_off(account, held, 0)
    verb = "would be" if call.check_mode else "is"
    call.summary.append(
        f"The yield {verb} over for {listed(one.id for one in held)}." if held else "No run has yielded."
    )


def _interrupt(call: Call, account: Account, chosen: list[Ticket], leases: list[Lease], seconds: float) -> None:
    # The time counts from when the host is back. Until that is known, it must at least outlast the job's grace.
    _put_off(account, chosen, seconds + (max(ticket.data["grace"] for ticket in chosen) if leases else 0))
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
    _put_off(account, chosen, seconds)
    if failures:
        raise failures[0]


def _put_off(account: Account, chosen: list[Ticket], seconds: float) -> None:
    tickets.wake_starter(account.store)  # first, in case we die. Its look waits for the lock
    for ticket in filter(None, (tickets.load(account.store, one.id) for one in chosen)):
        ticket.data["yielded_until"] = tickets.after(seconds) if seconds else None
        ticket.data["starts_at"] = None
        ticket.save()
