# SPDX-License-Identifier: GPL-3.0-or-later
"""What becomes of a ticket when its turn is over, or when it is not to run. All of it is under the account's lock.

Each step is safe to repeat. A ticket is marked as ended only once its receipt is there.
"""

from __future__ import annotations

import os
import shutil
import time
from contextlib import suppress

from .._record import daemons, documents, joblog, jobs, notices, tickets, views
from .._record.lease import Lease, load
from .._record.record_types import FORMAT, JobState, Receipt
from .._record.ticket_types import Ending
from .._record.tickets import Ticket
from .._system import clock, files, processes
from .._system.errors import Failure
from . import policy, receipt

CANCELLED: Ending = {"stopped_by": "cancelled", "reason": "cancelled", "msg": ""}
MOST_FALSE_STARTS = 4
# A job that takes its host down must not do so for ever.
MOST_CRASHES = 5
_RETRY_STEP = 60.0


def give_up(ticket: Ticket, ending: Ending) -> None:
    """It starts no more. `settle` does the rest."""
    if not ticket.data["ending"]:
        ticket.data["ending"] = ending
        ticket.save()
    files.remove(ticket.path(tickets.CALLS))


def cannot_start(failure: Failure) -> Ending:
    return {"stopped_by": "not_started", "reason": failure.reason, "msg": failure.msg[:4000]}


def count_false_start(ticket: Ticket, failure: Failure, *, at_once: bool = False) -> None:
    """For a start that failed and may yet work. Each may have paused a server, so they get rarer, and then end."""
    data = ticket.data
    data["false_starts"] += 1
    data["retry_at"] = tickets.after(0 if at_once else _RETRY_STEP * data["false_starts"])
    if data["false_starts"] >= MOST_FALSE_STARTS:
        give_up(ticket, cannot_start(failure))
    else:
        ticket.say(f"It could not start, and will try again. {failure.msg}")
    ticket.save()


def settle(ticket: Ticket) -> Receipt | None:
    """Returns its receipt if that ends it."""
    if ticket.data["ended_in"]:
        _mind_hold(ticket)
        return None
    if folder := ticket.lease_folder:
        if lease := load(folder):
            _mind_open_lease(ticket, lease)
            return None
        if final := _end_turn(ticket, folder):
            return final
    return _end_without_job(ticket, ticket.data["ending"]) if ticket.data["ending"] else None


def discard_if_done(ticket: Ticket) -> None:
    if ticket.data["ended_in"] and not ticket.data["outbox"] and not ticket.data["lease"]:
        for name in (tickets.CALLS, tickets.NOTIFY):
            files.remove(ticket.path(name))
        shutil.rmtree(ticket.folder, ignore_errors=True)


def _mind_open_lease(ticket: Ticket, lease: Lease) -> None:
    job = next((one for one in lease.record["jobs"] if one["job_id"] == ticket.id), None)
    if _is_stuck(ticket, lease) or policy.reason_to_release(lease):
        return
    if job and not ticket.resumes_after(job):  # a hold keeps the lease
        _close(ticket, lease.folder, notices.ended(ticket, job, None, lease), is_held=True)
    elif job or ticket.data["ending"]:
        close_lease(lease, "its run was interrupted" if job else "its run has ended")
    elif not lease.jobs and not daemons.running(ticket.folder, "worker"):
        count_false_start(ticket, Failure("internal_error", "The process that was starting it died."), at_once=True)
        close_lease(lease, "its run could not start")


def _mind_hold(ticket: Ticket) -> None:
    """Its run has ended, but how the host is given back after its hold may still need a notice."""
    if not (folder := ticket.lease_folder):
        return
    lease = load(folder)
    if lease and (job := jobs.latest(lease)) and job["job_id"] == ticket.id:  # else another run has taken it over
        _is_stuck(ticket, lease)
        return
    if not lease and (left := ticket.store.receipt(folder)) and left.get("missing"):
        _notify(ticket, notices.missing(ticket, left))
    ticket.data["lease"] = None
    ticket.save()


def _is_stuck(ticket: Ticket, lease: Lease) -> bool:
    """Whether its restore is. That is told once."""
    stuck = [step for step in lease.steps if "error" in step]
    if stuck and not ticket.data["told_of_trouble"]:
        ticket.data["told_of_trouble"] = True
        _notify(ticket, notices.stuck(ticket, jobs.latest(lease), stuck))
        ticket.save()
    return bool(stuck)


def close_lease(lease: Lease, why: str) -> None:
    lease.begin_closing(why)
    daemons.poke(lease.folder, "keeper")


def _end_turn(ticket: Ticket, folder: str) -> Receipt | None:
    data, left = ticket.data, None
    with suppress(Failure):  # the job's own files say enough
        left = ticket.store.receipt(folder)
    job: JobState | None = next((one for one in left["jobs"] if one["job_id"] == ticket.id), None) if left else None
    if not (job and job.get("started_at")):  # a job's step is written first, so it may never have started
        has_started = not {"spawning", "started"}.isdisjoint(jobs.status(folder, ticket.id))
        is_counted = data["retry_at"] is not None and tickets.seconds_until(data["retry_at"]) > 0
        if job and not has_started and not is_counted:
            count_false_start(ticket, Failure("keeper_failed", "The job's runner did not start."), at_once=True)
        job = jobs.state(folder, ticket.id) if has_started else None
    if job and not ticket.resumes_after(job):
        _close(ticket, folder, notices.ended(ticket, job, left))
        return left
    if not os.path.isdir(folder):  # it may have run, and must not run twice
        give_up(ticket, {"stopped_by": "lost", "reason": "job_failed", "msg": "The folder of its lease has gone."})
    tickets.move_log(ticket.id, folder, ticket.folder)
    files.remove(jobs.path(folder, ticket.id, "status"))  # a run is listed once
    data["lease"], data["waits_for"], data["starts_at"], data["told_of_trouble"] = None, None, None, False
    if left and left.get("missing"):
        _notify(ticket, notices.missing(ticket, left))
    if job:
        data["turns"].append(receipt.turn_of(job, left, ticket.running_seconds))
        data["false_starts"] = 0
        ticket.say(views.job_line(job, with_log=False))
        data["ending"] = data["ending"] or _reason_not_to_resume(ticket)
    ticket.save()
    return None


def _reason_not_to_resume(ticket: Ticket) -> Ending | None:
    limit, latest = ticket.data["max_time"], ticket.data["turns"][-MOST_CRASHES:]
    if limit is not None and ticket.running_seconds >= limit:
        return {"stopped_by": "max_time", "reason": "job_failed", "msg": "It has used up its max_time."}
    if [turn["stopped_by"] for turn in latest] == ["lost"] * MOST_CRASHES:
        msg = f"The host went down without warning in each of its last {MOST_CRASHES} turns."
        return {"stopped_by": "lost", "reason": "job_failed", "msg": msg}
    return None


def _end_without_job(ticket: Ticket, ending: Ending) -> Receipt:
    """It gets a folder like that of a lease that has ended, so it is listed, followed and pruned as any run."""
    data, lease_id = ticket.data, ticket.id.ljust(16, "0")
    folder = ticket.store.lease_folder(ticket.name, lease_id)
    status: jobs.Status = {"name": ticket.name, "command": data["command"], "ended_time": time.time()}
    status.update({"stopped_by": ending["stopped_by"], "cause": {"reason": ending["reason"], "msg": ending["msg"]}})
    if data["turns"]:
        status.update({"ran_before": ticket.running_seconds, "restarts": len(data["turns"]) - 1})
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        files.sync_folder(os.path.dirname(folder))
        tickets.move_log(ticket.id, ticket.folder, folder)
        files.write_slot(jobs.path(folder, ticket.id, "about"), jobs.about(ticket.folder, ticket.id))
        files.write_slot(jobs.path(folder, ticket.id, "status"), status, sync=True)
        job = jobs.state(folder, ticket.id)
        final = _receipt(ticket, lease_id, job)
        documents.write_private(os.path.join(folder, documents.RECEIPT), final)
    except OSError as error:
        raise documents.unwritable(folder, error) from error
    _close(ticket, folder, notices.ended(ticket, job, final))
    receipt.prune(ticket.store, folder)
    return final


def _receipt(ticket: Ticket, lease_id: str, job: JobState) -> Receipt:
    return {
        "format": FORMAT,
        "id": lease_id,
        "name": ticket.name,
        "owner": processes.user_name(ticket.store.owner),
        "devices": [],
        "indexes": {},
        "acquired_at": ticket.data["submitted_at"],
        "jobs": [{**job, "digest": ""}],
        "released_at": clock.stamp(),
        "released_because": "its run ended while it waited",
        "exit_code": None,
        "log_path": job["log_path"],
        "log_tail": joblog.tail(job["log_path"]),
        "paused": [],
        "peak_used_bytes": None,
        "usage": [],
        "usage_path": None,
        "suggested_need": None,
        "missing": [],
        "warnings": [],
        "events": [{"event": "release", "time": round(time.time(), 3)}],
        "run": {"id": ticket.id, "submitted_at": ticket.data["submitted_at"], "turns": ticket.data["turns"]},
    }


def _close(ticket: Ticket, folder: str, notice: dict[str, object], *, is_held: bool = False) -> None:
    files.remove(ticket.path(tickets.CALLS))
    if not (is_held and os.path.exists(ticket.path(tickets.NOTIFY))):
        ticket.data["lease"] = None
    ticket.data["ended_in"] = os.path.basename(folder)
    _notify(ticket, notice)
    ticket.save()
    discard_if_done(ticket)


def _notify(ticket: Ticket, body: dict[str, object]) -> None:
    if os.path.exists(ticket.path(tickets.NOTIFY)):
        ticket.data["outbox"].append({"tries": 0, "body": body})
