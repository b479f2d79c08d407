# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a lease's job, hold or recorder is at work. The keeper asks every second, so this only reads small files."""

from __future__ import annotations

from .._system import clock
from . import daemons, jobs, recordings
from .lease import Lease
from .step_types import DaemonStep, JobStep


def daemon_of(step: DaemonStep) -> str:
    return f"{step['kind']}-{step['id']}"


def daemon_runs(lease: Lease, step: DaemonStep) -> bool:
    return lease.same_boot and daemons.running(lease.folder, daemon_of(step))


def is_alive(lease: Lease, step: DaemonStep) -> bool:
    if step.get("stopping") or not lease.same_boot:
        return False
    if step["kind"] == "job":
        return jobs.state(lease.folder, step["id"])["running"]
    if step["expires"] is not None and clock.now() >= step["expires"]:
        return False
    if step["kind"] == "recorder" and clock.now() < step["started"] + daemons.START_TIMEOUT:
        # Nobody waits for a borrow's recorder, so it may not hold its lock yet.
        return daemon_runs(lease, step) or not recordings.status(lease.folder, step["id"]).get("sampled")
    return daemon_runs(lease, step)


def any_alive(lease: Lease) -> bool:
    """Whether a job or a hold is."""
    return any(is_alive(lease, step) for step in lease.work)


def running_job(lease: Lease) -> JobStep | None:
    return next((step for step in lease.jobs if is_alive(lease, step)), None)


def spent(lease: Lease) -> list[DaemonStep]:
    """Those that have ended, and wait to be cleaned up."""
    return [step for step in lease.daemon_steps if not is_alive(lease, step)]
