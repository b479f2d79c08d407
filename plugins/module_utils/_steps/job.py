# SPDX-License-Identifier: GPL-3.0-or-later
"""A job: a process or a container, started by a runner of its own so that it outlives a killed keeper."""

from __future__ import annotations

import json
import os
import signal

from .._record import daemons, jobs, launcher, returns, work
from .._record.documents import unwritable
from .._record.lease import Lease
from .._record.marker import marker_of
from .._record.step_types import JobStep
from .._system import clock, files, processes
from .._system.engines import Engine
from .._system.errors import Failure
from . import hold, job_containers, recorder


def start(lease: Lease, step: JobStep, spec: jobs.Spec, about: jobs.About, code_folder: str) -> None:
    """Write the step, start the runner, and wait until it has started the job or failed to."""
    job_id = step["id"]
    lease.add(step)
    try:
        files.write_slot(jobs.path(lease.folder, job_id, "status"), {"name": step["label"]})
        files.overwrite(jobs.path(lease.folder, job_id, "about"), json.dumps(about).encode())
        os.close(jobs.open_log(lease.folder, job_id))
        files.write_slot(jobs.path(lease.folder, job_id, "beat"), {"at": clock.now()})
        files.overwrite(jobs.path(lease.folder, job_id, "spec"), json.dumps(spec).encode())
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    for line in returns.lines(lease):
        jobs.say(lease, line)
    if lease.hold:
        hold.make_way(lease, lease.hold, step)
    recorder.sample_now(lease)
    lease.mark("job_started")
    lease.save_if_possible()
    restarts = spec["resuming"]["restarts"] if spec["resuming"] else 0  # the last turn's runner may not have gone yet
    unit = f"gpulease-job-{job_id}{f'-{restarts}' if restarts else ''}.service"
    launcher.launch(lease, unit, launcher.command(lease, code_folder, "runner", job_id))

    def started() -> bool:
        return "started_time" in jobs.status(lease.folder, job_id)

    if not clock.wait_for(started, daemons.START_TIMEOUT, slowest=0.01):
        raise Failure("keeper_failed", f"The job's runner did not start within {daemons.START_TIMEOUT:g}s.")


def undo(lease: Lease, step: JobStep) -> None:
    job_id = step["id"]
    if lease.same_boot:
        _stop_runner(lease, step)
    status = jobs.status(lease.folder, job_id)
    if not status.get("left_nothing"):
        if step["engine"]:
            Engine(step["engine"]).remove_labelled(job_id, step["grace"])
        elif lease.same_boot:
            containers = [*status.get("containers", []), *job_containers.find(_leftovers(step, status))]
            deadline = clock.now() + step["grace"]
            try:
                _end_leftovers(step, status)
            finally:
                job_containers.stop(containers, deadline - clock.now())
    files.remove(jobs.path(lease.folder, job_id, "spec"))
    lease.job_ended(step, {**jobs.view(lease, step), "digest": step["digest"]}, status.get("ended_time"))


def _stop_runner(lease: Lease, step: JobStep) -> None:
    """The runner stops the job within `grace`, and records its exit code."""

    def ended() -> bool:
        return not jobs.state(lease.folder, step["id"])["running"]

    def find_runner() -> processes.Identity | None:
        return daemons.identity(lease.folder, work.daemon_of(step))

    clock.wait_for(lambda: ended() or find_runner(), 5)  # it names itself a moment after it has started
    runner = None if ended() else find_runner()
    if runner and processes.send(runner, signal.SIGTERM) and not clock.wait_for(ended, step["grace"] + 45):
        processes.terminate([runner], grace=0)


def _leftovers(step: JobStep, status: jobs.Status) -> dict[int, processes.Stat]:
    """For a job whose runner was killed: its first process, all that carry its marker, and their children."""
    known = processes.table()
    roots = {pid for pid in known if marker_of(pid) == step["id"]}
    if (stored := status.get("identity")) and processes.alive(first := processes.Identity.load(stored)):
        roots.add(first.pid)
    return {pid: known[pid] for pid in processes.descendants(roots & set(known), known) if not known[pid].exited}


def _end_leftovers(step: JobStep, status: jobs.Status) -> None:
    for _round in range(3):
        found = list(_leftovers(step, status).values())
        if not found:
            return
        if processes.terminate([process.identity() for process in found], step["grace"]):
            break
    raise Failure("unkillable", f"Process {found[0].pid} ({found[0].name}) of the job survives SIGKILL, or respawns.")
