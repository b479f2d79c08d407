# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_process and gpu_container: prepare, start or attach to, and end a lease's job."""

from __future__ import annotations

import os
import resource
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ..._record import code
from ..._record.lease import Lease, Step
from ..._steps import job as job_step
from ..._system.errors import Failure
from ..._system.text import listed
from .. import options
from ..call import Call
from ..tenancy import Tenancy, enter
from . import terms, watch
from .terms import Job, Runtime

if TYPE_CHECKING:
    from ..._probe.model import Device

_LIMITS = ("RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_STACK", "RLIMIT_CORE")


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
    devices = _prepare(call, runtime)
    call.result.update(job=terms.key(job, runtime), engine=runtime.engine)
    if state == "prepared":
        call.summary.append(f"Ready to run {runtime.describe()}.")
        return
    job_id = _start(call, job, runtime, devices)
    if job_id and not call.check_mode:
        if state == "started":
            watch.await_ready(call, job_id, runtime, ready)
        else:
            watch.follow(call, job_id, wait)


def _prepare(call: Call, runtime: Runtime) -> list[Device]:
    """Outside the lock, since an image pull can take an hour."""
    from ..._probe.devices import read_devices

    peek = Tenancy(call)
    peek.read()
    if peek.token and not peek.lease:
        receipt = peek.receipt()
        if not receipt or not receipt["jobs"]:
            peek.require_open()
        wanted = call.params["devices"] if call.params["devices"] is not None else (receipt or {})["devices"]
    else:
        wanted = peek.wanted_devices()
    devices = read_devices(wanted)
    runtime.prepare(devices, [step["id"] for step in peek.lease.steps("job")] if peek.lease else [])
    return devices


def _start(call: Call, job: Job, runtime: Runtime, devices: list[Device]) -> str | None:
    """The id of the job with this spec: the one that runs, one whose result nobody has seen, or a new one."""
    device_ids = [device.id for device in devices]

    def same(job_id: str, digest: str) -> bool:
        return digest == terms.digest(job_id, job, runtime, device_ids)

    with enter(call, must_be_open=False) as held:
        current = _settled_job(call, held.lease)
        if current and same(current["id"], current["digest"]):
            call.result["attached"] = True
            call.summary.append(f"Job {current['label']} is running already.")
            return str(current["id"])
        if call.params["state"] == "finished" and not current and (unseen := _unseen(held, same)):
            return unseen
        held.reopen()
        current = current if held.lease else None  # its lease may have been due for release
        if current and not call.params["recreate"]:
            advice = "Set recreate to replace it, or use another lease name."
            raise Failure("busy", f"The lease {held.name!r} runs {current['label']}, with another spec. {advice}")
        held.require_unclaimed(device_ids)
        _require_unmounted(devices, held.lease)
        call.result["attached"] = False
        if call.check_mode:
            call.changed = True
            call.summary.append(f"Would run {runtime.describe()} on {listed(device.label for device in devices)}.")
            return None
        lease = held.acquire(device_ids)
        call.changed = True
        if current:
            from ..._lease.release import end_work

            end_work(lease, [current])
        if lease.data["implicit"] and not lease.steps():
            lease.data["devices"] = device_ids
        return _launch(call, held, lease, job, runtime, devices)


def _settled_job(call: Call, lease: Lease | None) -> Step | None:
    """The open lease's running job. One that has ended is cleaned up."""
    if lease is None or lease.closing or not lease.steps("job"):
        return None
    current = job_step.current(lease)  # first, or one that ends in between would be neither running nor on record
    if not current and not call.check_mode:
        from ..._lease.release import settle

        settle(lease)
    return current


def _unseen(held: Tenancy, same: Callable[[str, str], bool]) -> str | None:
    """A job that ended before anyone waited for it must not run a second time."""
    if held.lease:
        folder, jobs = held.lease.folder, held.lease.data["jobs"]
    else:
        folder = (held.folder_of_token() if held.token else held.latest_folder()) or ""
        jobs = ((held.store.receipt(folder) if folder else None) or {}).get("jobs", [])
    too_late_to_start = bool(held.token) and (held.lease is None or held.lease.closing)
    for last in jobs[-1:]:
        due = too_late_to_start or not job_step.collected(folder, last["job_id"])
        if due and same(last["job_id"], last["digest"]):
            return str(last["job_id"])
    return None


def _require_unmounted(devices: list[Device], lease: Lease | None) -> None:
    if any(device.vendor == "ascend" for device in devices):
        from ..._probe.attachments import require_unclaimed

        require_unclaimed(devices, [step["id"] for step in lease.steps("job", "hold")] if lease else [])


def _launch(call: Call, held: Tenancy, lease: Lease, job: Job, runtime: Runtime, devices: list[Device]) -> str:
    job_id, device_ids = os.urandom(6).hex(), [device.id for device in devices]
    umask = os.umask(0o077)
    os.umask(umask)
    step = {
        "kind": "job",
        "id": job_id,
        "label": call.params["name"] or lease.name,
        "key": terms.key(job, runtime),
        "digest": terms.digest(job_id, job, runtime, device_ids),
        "engine": runtime.engine,
        "devices": device_ids,
        "grace": job.grace,
    }
    spec: dict[str, Any] = {
        **runtime.launch(job_id, devices)._asdict(),
        "name": step["label"],
        "engine": runtime.engine,
        "secrets": list(job.secret_env.values()),
        "grace": job.grace,
        "max_time": job.max_time,
        "disconnect_timeout": job.disconnect_timeout,
        "umask": umask,
        "limits": {name: resource.getrlimit(getattr(resource, name)) for name in _LIMITS},
    }
    lease.data["release_when_done"] = call.params["release_on_exit"]
    job_step.start(lease, step, spec, code.install(held.store.folder))
    return job_id


def _remove(call: Call) -> None:
    name, job_id = call.params["name"], call.params["job_id"]
    with enter(call, must_be_open=False) as held:
        steps = held.lease.steps("job") if held.lease else []
        steps = [s for s in steps if (not name or name == s["label"]) and (not job_id or job_id == s["id"])]
        if not held.lease or not steps:
            elsewhere = [other.name for other in held.others if any(s["label"] == name for s in other.steps("job"))]
            hints = "".join(f" here; see the lease {other!r}" for other in elsewhere)
            call.summary.append(f"There is no such job{hints}.")
            return
        call.changed = True
        if call.check_mode:
            call.summary.append(f"Would stop {steps[0]['label']}.")
            return
        from ..._lease.release import end_work

        end_work(held.lease, steps)
        job_step.collect(held.lease.folder, steps[0]["id"])
        watch.report(call, held.lease.folder, steps[0]["id"])
