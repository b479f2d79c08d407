# SPDX-License-Identifier: GPL-3.0-or-later
"""`state: set_up`: run a command in the work folder, ahead of the job.

It is the job of a lease of its own, with no devices. So it claims and pauses nothing however long it takes, and has a
log, a runner and an undo like any job.
"""

from __future__ import annotations

from ..._lease import release
from ..._lease.account import Account
from ..._record import calls, work, work_folder
from ..._record.lease import Lease
from ..._record.tokens import LeaseRef
from ..._system.errors import bad_argument
from .. import leasing
from ..call import Call
from . import launching, terms, watch
from .place import Place
from .terms import Job, Runtime


def run(call: Call, job: Job, runtime: Runtime, wait: float | None) -> None:
    if job.place is None or not job.command:
        raise bad_argument("setup", "it is required with state: set_up.")
    seen = leasing.peek(call)
    seen.ref.require_open(seen.lease)
    keeps = seen.lease if seen.ref.token else None
    earlier = work_folder.running_setup(seen.store, job.place.name)
    with calls.in_progress(None if call.check_mode else keeps):
        runtime.prepare([], [earlier[1]] if earlier else [])
        call.result.update(engine=runtime.engine, work_ready=False)
        if call.check_mode:
            call.changed = True
            call.notice(f"Would set up with: {runtime.describe()}")
            return
        job_id = _start(call, job, runtime, job.place, keeps)
        while not job_id and keeps and work_folder.running_setup(seen.store, job.place.name):
            work_folder.settle_setup(seen.store, job.place.name)
            job_id = _start(call, job, runtime, job.place, keeps)
    if job_id:
        call.result["work_ready"] = True
        watch.follow(call, job_id, wait)
    else:
        call.summary.append(f"The setup must wait, since another run is using the work folder {job.place.name}.")


def _start(call: Call, job: Job, runtime: Runtime, place: Place, keeps: Lease | None) -> str | None:
    """The id of this setup, which may have been running already. None if the folder is not free for it."""
    account = Account(place.store, LeaseRef(work_folder.setup_lease(place.name)), False, call.warnings)
    with account.locked():
        account.make_ready()
        if work_folder.taken(place.store, place.name, call.params["token"]) or not (place.has_upload or keeps):
            return None
        if current := work.running_job(account.lease) if account.lease else None:
            if current["digest"] != terms.digest(current["id"], job, runtime, []):
                return None
            call.notice("The same setup is still running. Following it.")
            return current["id"]
        place.enter()
        lease = account.acquire([])
        release.clean_up(lease)
        lease.set_release_when_done(True)
        call.changed = True
        call.notice(f"Setting up with: {runtime.describe()}")
        return launching.launch(lease, job, runtime, [], keeps)
