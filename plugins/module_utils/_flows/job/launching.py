# SPDX-License-Identifier: GPL-3.0-or-later
"""Hand a checked job to a runner."""

from __future__ import annotations

import os
import resource

from ..._probe.model import Device
from ..._record import code, jobs
from ..._record.lease import Lease
from ..._record.step_types import JobStep
from ..._record.store import Store
from ..._steps import job as job_step
from ..._system import clock
from . import terms
from .terms import Job, Runtime

_LIMITS = ("RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_STACK", "RLIMIT_CORE")


def launch(lease: Lease, job: Job, runtime: Runtime, devices: list[Device], keeps: Lease | None = None) -> str:
    """Under the account's lock. Returns the job's id. While it runs, the lease `keeps` does not count as idle."""
    code_folder = code.install(Store.around(lease.folder).folder)
    job_id, device_ids = job.run_id or os.urandom(6).hex(), [device.id for device in devices]
    started = runtime.launch(job_id, devices)
    step: JobStep = {
        "kind": "job",
        "id": job_id,
        "label": job.name or lease.name,
        "key": terms.key(job, runtime),
        "digest": terms.digest(job_id, job, runtime, device_ids),
        "engine": runtime.engine,
        "devices": device_ids,
        "grace": job.grace,
        "ends_by": clock.after(job.max_time and job.max_time + job.grace),
    }
    spec: jobs.Spec = {
        "name": step["label"],
        "command": runtime.describe(),
        "argv": started.argv,
        "env": started.env,
        "chdir": started.chdir,
        "engine": runtime.engine,
        "secrets": list(job.secret_env.values()),
        "grace": job.grace,
        "max_time": job.max_time,
        "disconnect_timeout": job.disconnect_timeout,
        "umask": umask(),
        "limits": limits(),
        "keeps": keeps.folder if keeps else None,
        "lending": started.lending,
        "is_queued": job.run_id is not None,
        "resuming": job.resuming,
    }
    job_step.start(lease, step, spec, about(job, runtime, started.results), code_folder)
    return job_id


def about(job: Job, runtime: Runtime, results: str | None) -> jobs.About:
    told: jobs.About = {
        "command": runtime.describe(),
        "folder": results,
        "fetch": job.fetch,
        "upload": job.place.upload if job.place else None,
        "is_setup": job.is_setup,
    }
    return {**told, "setup": terms.setup_key(job, runtime)} if job.is_setup else told


def umask() -> int:
    value = os.umask(0o077)
    os.umask(value)
    return value


def limits() -> dict[str, tuple[int, int]]:
    return {name: resource.getrlimit(getattr(resource, name)) for name in _LIMITS}
