# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_lease with `state: released`."""

from __future__ import annotations

from .._lease import audit, policy, restorers
from .._lease.account import Account
from .._record import daemons, jobs, tickets, views, work, work_folder
from .._record.lease import Lease
from .._record.record_types import Receipt
from .._record.step_types import HoldStep, JobStep
from .._system.errors import Failure, bad_argument
from .._system.text import listed
from . import cancelling, leasing, options
from .call import Call


def run(call: Call) -> None:
    forget = options.texts(call.params["forget"], "forget")
    everything = call.params["all"]
    if everything and call.params["token"]:
        raise bad_argument("all", "it cannot be combined with a token.")
    if call.params["run"] is not None and (everything or call.params["token"] or options.blank(call.params["run"])):
        raise bad_argument("run", "give a run's id, and neither all nor a token.")
    call.result["receipts"] = []
    if forget:  # first, since entering starts dead keepers, which would then restore what was meant
        _require_known(forget, _meant(call, leasing.peek(call)))
    with leasing.enter(call) as account:
        leases = _meant(call, account)
        unreadable = list(account.unreadable) if everything else []
        _require_known(forget, leases)
        cancelled = cancelling.begin(call, account)
        ending = []
        for lease in leases:
            if kept := _work_to_keep(call, account, lease):
                _leave_open(call, account, lease, kept)
            else:
                ending.append(lease)
        call.changed |= bool(ending)
        failures = [*_release(call, account, ending, forget), *unreadable]
        cancelling.finish(call, account, cancelled)
        if failures:
            raise _combined(failures)
        if not leases and not cancelled:
            _report_gone(call, account)


def _meant(call: Call, account: Account) -> list[Lease]:
    """A name also means its setup. That comes first, so that the result's `receipt` is the run's."""
    if call.params["all"]:
        return account.leases
    if not options.blank(call.params["run"]):
        return cancelling.leases_of_run(call, account)
    setup = None if account.ref.token else work_folder.setup_lease(account.ref.name)
    return [*(lease for lease in account.others if lease.name == setup), *filter(None, [account.lease])]


def _require_known(forget: list[str], leases: list[Lease]) -> None:
    labels = [step["label"] for lease in leases for step in lease.steps]
    if unknown := sorted(set(forget) - set(labels)):
        raise bad_argument("forget", f"no step is named {listed(unknown)}. The steps are: {listed(labels) or 'none'}.")


def _work_to_keep(call: Call, account: Account, lease: Lease) -> list[JobStep | HoldStep]:
    """A guest never stops a running job."""
    if lease.closing:
        return []
    alive = [step for step in lease.work if work.is_alive(lease, step)]
    if call.params["keep_work"]:
        return alive
    return [step for step in alive if step["kind"] == "job" and account.ref.is_guest]


def _leave_open(call: Call, account: Account, lease: Lease, kept: list[JobStep | HoldStep]) -> None:
    if not account.ref.is_guest and not call.check_mode:
        lease.leave_to_host()
        lease.save_if_possible()
        tickets.wake_starter(account.store)  # the next run of its name can take the lease over
    call.result["lease"] = views.lease_view(lease)
    if job := jobs.latest(lease):
        call.summary.append(views.job_line(job))
    call.summary += views.staying_lines(lease, kept)


def _release(call: Call, account: Account, leases: list[Lease], forget: list[str]) -> list[Failure]:
    if call.check_mode:
        for lease in leases:
            undone = listed(step["label"] for step in lease.steps if step["label"] not in forget)
            call.summary.append(f"Would release the lease {lease.name}" + (f", and undo: {undone}." if undone else "."))
        return []
    # All are marked before the lock is first let go. Then no keeper starts what is to be forgotten, and each keeper
    # can restore its own lease while we wait for another's slow server.
    for lease in leases:
        why = policy.reason_to_release(lease) or _why_now(lease)
        _forget(lease, forget)
        lease.begin_closing(why)
    for lease in leases[1:]:
        daemons.poke(lease.folder, "keeper")
    failures = []
    for lease in leases:
        try:
            receipt = account.release(lease, "it was released", may_hand_over=True)
            _report(call, receipt)
            for stopped in (job for job in receipt["jobs"] if job["stopped_by"] == "request"):
                jobs.collect(lease.folder, stopped["job_id"])  # whoever stopped it knows how it ended
        except Failure as failure:
            job = jobs.latest(lease)  # there is no receipt yet to say how it ended
            call.result["exit_code"] = job["exit_code"] if job else None
            lines = [failure.msg, *([views.job_line(job)] if job else [])]
            failures.append(Failure(failure.reason, "\n".join(lines), **failure.details))
    return failures


def _why_now(lease: Lease) -> str:
    return "it was released, which stopped its job" if work.running_job(lease) else "it was released"


def _forget(lease: Lease, labels: list[str]) -> None:
    for step in lease.steps:
        # Our own work is given up on only once it has refused to end.
        if step["label"] in labels and (step not in lease.work or "error" in step):
            lease.note(f"{step['label']} was forgotten, and not restored.")
            if step in lease.pauses and restorers.is_under_way(step):
                lease.note(
                    f"{step['label']} was being started just then, and may still come up. Stop it to keep it off."
                )
            for pause in (pause for pause in lease.pauses if pause is step):
                audit.waive(lease, pause)
            lease.drop(step)


def _report_gone(call: Call, account: Account) -> None:
    """Usually the keeper was faster."""
    if not options.blank(call.params["run"]):
        call.summary.append(f"That run has ended already. {views.job_line(cancelling.run_meant(call, account).state)}")
        return
    if not account.ref.folders(account.store):
        account.require_open()
    if receipt := account.receipt():
        _report(call, receipt)
    elif account.others and not call.params["all"]:
        others = listed(lease.name for lease in account.others)
        call.summary.append(f"No lease named {account.ref.name} is open, so nothing was ended. Still open: {others}.")
    elif queued := tickets.of(account.store):
        names = listed(dict.fromkeys(ticket.name for ticket in queued))
        call.summary.append(f"Nothing has the name {account.ref.name}, so nothing was ended. Still waiting: {names}.")
    else:
        call.summary.append("There is no lease to release.")


def _report(call: Call, receipt: Receipt) -> None:
    call.result["receipt"] = receipt
    call.result["receipts"].append(receipt)
    call.summary += views.receipt_lines(receipt)
    call.warnings += views.missing_lines(receipt.get("missing", []))


def _combined(failures: list[Failure]) -> Failure:
    pending = [step for failure in failures for step in failure.details.get("pending", [])]
    return Failure(failures[0].reason, "\n".join(failure.msg for failure in failures), pending=pending)
