# SPDX-License-Identifier: GPL-3.0-or-later
"""The last job of a name, and what a new run should say about it."""

from __future__ import annotations

from ..._lease.account import Account
from ..._record import jobs, tickets, views
from ..._record.record_types import EndedJob, JobState
from ..._system.errors import Failure


def unseen(account: Account) -> EndedJob | None:
    """The last job, if it ended before anyone waited for it."""
    folder = account.lease.folder if account.lease else account.ref.latest_folder(account.store)
    if folder is None:
        return None
    try:
        document = account.lease.record if account.lease else account.store.receipt(folder)
    except Failure as failure:  # an earlier run's damaged receipt is no reason to refuse this one
        account.warnings.append(failure.msg)
        return None
    if not document or not document["jobs"]:
        return None
    last = document["jobs"][-1]
    too_late_to_start = bool(account.ref.token) and account.open_lease is None
    return last if too_late_to_start or not jobs.collected(folder, last["job_id"]) else None


def unseen_lines(account: Account) -> list[str]:
    """Whoever runs the playbook again may have come for that run's result."""
    last: JobState | None = jobs.latest(account.lease) if account.lease else None
    if account.lease and last and account.lease.jobs:  # it runs, or has not been cleaned up yet
        last = None if last["running"] or jobs.collected(account.lease.folder, last["job_id"]) else last
    else:
        last = unseen(account)
    if last is None or any(one.id == last["job_id"] and one.is_waiting for one in tickets.of(account.store)):
        return []
    advice = f"This is a new run. To see that one, attach to the run {last['job_id']}."
    return [f"The last run ended while nobody was following it. {views.job_line(last)}", advice]
