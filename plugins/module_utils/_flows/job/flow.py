# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_process and gpu_container: prepare, start or attach to, and end a lease's job."""

from __future__ import annotations

from collections.abc import Callable

from ..._lease import release
from ..._lease.account import Account
from ..._probe import attachments
from ..._probe.devices import read_devices
from ..._probe.model import Device
from ..._record import calls, jobs, work
from ..._record.lease import Lease
from ..._record.step_types import JobStep
from ..._system.errors import Failure
from ..._system.text import listed
from .. import leasing, options, sharing
from ..attaching import attaching_line
from ..call import Call
from . import earlier, launching, setup, terms, watch
from .terms import Job, Runtime


def run(call: Call, make_runtime: Callable[[Call, Job], Runtime]) -> None:
    state = call.params["state"]
    call.result.update(job_id=None, running=False, exit_code=None, log_path=None, log_tail=[])
    # The action plugin turns `turn` into seconds, except in check mode and under `async`.
    unlimited = options.blank(call.params["wait"]) or call.params["wait"] in ("turn", "never")
    wait = None if unlimited else options.duration(call.params, "wait")
    if state == "absent":
        _remove(call)
        return
    if call.params["job_id"]:
        watch.follow(call, call.params["job_id"], wait)
        return
    job = terms.parse(call)
    ready = watch.parse_ready(call)
    runtime = make_runtime(call, job)
    if state == "set_up":
        setup.run(call, job, runtime, wait)
        return
    devices = prepare(call, runtime)
    call.result.update(job=terms.key(job, runtime), engine=runtime.engine)
    if job.place:
        call.result.update(work_path=job.place.path, work_ready=job.place.is_ready)
    if state == "prepared":
        call.summary.append(f"Ready to run {runtime.describe()}.")
        return
    job_id = start(call, job, runtime, devices)
    if job_id and not call.check_mode:
        if state == "started":
            watch.await_ready(call, job_id, runtime, ready)
        else:
            watch.follow(call, job_id, wait)


def prepare(call: Call, runtime: Runtime) -> list[Device]:
    """Outside the lock, since an image pull can take an hour."""
    account = leasing.peek(call)
    lease = account.lease
    wanted = options.devices(call.params, lease)
    if account.ref.token and not lease:  # the lease may have ended with this very job
        receipt = account.receipt()
        if not receipt or not receipt["jobs"]:
            account.require_open()
        elif call.params["devices"] is None:
            wanted = receipt["devices"]
    with calls.in_progress(None if call.check_mode else lease):
        devices = read_devices(wanted)
        runtime.prepare(devices, [step["id"] for step in lease.jobs] if lease else [])
    if call.params["state"] == "prepared" and not account.ref.token:
        call.notice(*earlier.unseen_lines(account))
    return devices


def start(call: Call, job: Job, runtime: Runtime, devices: list[Device]) -> str | None:
    """The id of the job with this spec: the one that runs, one whose result nobody has seen, or a new one."""
    device_ids = [device.id for device in devices]

    def same(job_id: str, digest: str) -> bool:
        return digest == terms.digest(job_id, job, runtime, device_ids)

    with leasing.enter(call) as account:
        while True:
            current = _running_job(call, account.open_lease)
            if current and same(current["id"], current["digest"]):
                call.result["attached"] = True
                call.summary.append(f"Job {current['label']} is running already.")
                call.notice(attaching_line(account.leases[0], current))
                return current["id"]
            # One that ended before anyone waited for it must not run a second time.
            unseen = earlier.unseen(account) if call.params["state"] == "finished" and not current else None
            if unseen and same(unseen["job_id"], unseen["digest"]):
                call.notice(f"The run {unseen['job_id']} has ended already, and is not started again.")
                return unseen["job_id"]
            if not account.make_ready(device_ids):
                break
        _require_free(call, account, current, devices)
        call.result["attached"] = False
        if call.check_mode:
            call.changed = True
            call.summary.append(f"Would run {runtime.describe()} on {listed(device.label for device in devices)}.")
            return None
        if job.place:
            job.place.enter()
        lease = account.acquire(device_ids)
        call.changed = True
        if current:
            release.end_work(lease, [current])
        if lease.record["implicit"] and not lease.steps:
            lease.set_devices(device_ids)
        lease.set_release_when_done(call.params["release_on_exit"])
        job_id = launching.launch(lease, job, runtime, devices)
        call.notice(f"Started the run {job_id} on {listed(device.label for device in devices)}.")
        return job_id


def _running_job(call: Call, lease: Lease | None) -> JobStep | None:
    """One that has ended is cleaned up."""
    if lease is None or not lease.jobs:
        return None
    current = work.running_job(lease)  # first, or one that ends in between would be neither running nor on record
    if not current and not call.check_mode:
        release.clean_up(lease)
    return current


def _require_free(call: Call, account: Account, current: JobStep | None, devices: list[Device]) -> None:
    if current and not call.params["recreate"]:
        advice = "Set recreate to replace it, or use another lease name."
        raise Failure("busy", f"The lease {account.ref.name!r} runs {current['label']}, with another spec. {advice}")
    account.require_unclaimed([device.id for device in devices])
    sharing.admit(account, devices, None)
    attachments.require_unclaimed(devices, [step["id"] for step in account.lease.work] if account.lease else [])


def _remove(call: Call) -> None:
    name, job_id = call.params["name"], call.params["job_id"]

    def is_meant(step: JobStep) -> bool:
        return (not name or name == step["label"]) and (not job_id or job_id == step["id"])

    with leasing.enter(call) as account:
        lease = account.lease
        step = next(filter(is_meant, lease.jobs), None) if lease else None
        if not lease or not step:
            elsewhere = [other.name for other in account.others if any(one["label"] == name for one in other.jobs)]
            hints = "".join(f" here; see the lease {other!r}" for other in elsewhere)
            call.summary.append(f"There is no such job{hints}.")
            return
        call.changed = True
        if call.check_mode:
            call.summary.append(f"Would stop {step['label']}.")
            return
        release.end_work(lease, [step])
        jobs.collect(lease.folder, step["id"])
        watch.report(call, jobs.state(lease.folder, step["id"]))
