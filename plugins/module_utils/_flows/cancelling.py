# SPDX-License-Identifier: GPL-3.0-or-later
"""For gpu_lease with `state: released`: take runs out of the queue, so that they do not start, or start again."""

from __future__ import annotations

from .._lease import settling
from .._lease.account import Account
from .._record import jobs, runs, tickets, views, waiting, work_folder, yields
from .._record.lease import Lease
from .._record.runs import Run
from .._record.tickets import Ticket
from .._system.errors import Failure
from . import options
from .call import Call


def run_meant(call: Call, account: Account) -> Run:
    return runs.choose(runs.of(account.store), None, options.text(call.params["run"], "run").strip())


def leases_of_run(call: Call, account: Account) -> list[Lease]:
    """Its own, if it has one now; and before its job, that of its setup."""
    run = run_meant(call, account)
    own = [lease for lease in account.leases if lease.folder == run.folder]
    if run.is_waiting:
        return [*(lease for lease in account.leases if own and lease.name == work_folder.setup_lease(run.name)), *own]
    return [lease for lease in own if (latest := jobs.latest(lease)) and latest["job_id"] == run.job_id]


def begin(call: Call, account: Account) -> list[Ticket]:
    """Before any lease closes, or the next of them would take it over. A token means one lease, and no run."""
    params, found = call.params, tickets.of(account.store)
    if params["token"] or params["keep_work"]:
        return []
    if not options.blank(params["run"]):
        found = tickets.meant(found, None, run_meant(call, account).job_id)
    elif not params["all"]:
        found = tickets.meant(found, account.ref.name, None)
    call.changed |= any(ticket.is_waiting for ticket in found)
    if call.check_mode:
        call.summary += [f"Would cancel the run {one.id} ({one.name})." for one in found if one.is_waiting]
        return found
    tickets.wake_starter(account.store)  # first, so that it does the rest if we die. Its look waits for the lock
    for ticket in found:
        settling.give_up(ticket, settling.CANCELLED)
    if params["all"]:  # last, or a run might start that we were about to cancel
        call.summary += ["The yield is over too."] if yields.current(account.store) else []
        yields.end(account.store)
    return found


def finish(call: Call, account: Account, cancelled: list[Ticket]) -> None:
    """After the release. What fails here, the starter does again."""
    for run_id in (ticket.id for ticket in cancelled if not call.check_mode):
        try:
            if ticket := tickets.load(account.store, run_id):
                settling.settle(ticket)
            trail = waiting.Trail(account.store, run_id)
            state = trail.look()
            if state["stopped_by"] == "cancelled" and (receipt := account.store.receipt(trail.folder)):
                jobs.collect(trail.folder, run_id)
                call.result["receipt"] = call.result["receipt"] or receipt
                call.result["receipts"].append(receipt)
                call.summary.append(views.job_line(state, with_log=False))
        except Failure as failure:
            call.warnings.append(f"The run {run_id} will not start, but has no receipt yet. {failure.msg}")
    tickets.wake_starter(account.store)
