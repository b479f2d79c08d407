# SPDX-License-Identifier: GPL-3.0-or-later
"""A job: a process or a container, started by a runner of its own so that it outlives a killed keeper."""

from __future__ import annotations

import json
import signal
import time
from typing import Any

from .._record import daemons
from .._record.jobs import _status
from .._record.jobs import beat as beat
from .._record.jobs import collect as collect
from .._record.jobs import collected as collected
from .._record.jobs import path as path
from .._record.jobs import state as state
from .._record.lease import Lease, Step, marker_of, unwritable
from .._system import clock, files, processes
from .._system.errors import Failure

_KEPT_JOBS = 20


def start(lease: Lease, step: Step, spec: dict[str, Any], code_folder: str) -> None:
    """Write the step, start the runner, and wait until it has started the job or failed to."""
    job_id = step["id"]
    lease.add(step)
    try:
        files.write_slot(path(lease.folder, job_id, "status"), {"name": step["label"]})
        files.overwrite(path(lease.folder, job_id, "log"), b"")
        files.write_slot(path(lease.folder, job_id, "beat"), {"at": clock.now()})
        files.overwrite(path(lease.folder, job_id, "spec"), json.dumps(spec).encode())
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    if lease.steps("hold"):
        from . import hold

        hold.make_way(lease, step)
    if lease.steps("recorder"):
        from . import recorder

        recorder.sample_now(lease)
    lease.mark("job_started")
    lease.save_if_possible()
    daemons.launch(lease, f"gpulease-job-{job_id}.service", daemons.command(lease, code_folder, "runner", job_id))

    def started() -> bool:
        return bool(_status(lease.folder, job_id).get("started_time"))

    if not clock.wait_for(started, daemons.START_TIMEOUT, slowest=0.01):
        raise Failure("keeper_failed", f"The job's runner did not start within {daemons.START_TIMEOUT:g}s.")


def view(lease: Lease, step: Step) -> dict[str, Any]:
    return {**state(lease.folder, step["id"]), "name": step["label"]}


def current(lease: Lease) -> Step | None:
    """The lease's job, while it runs."""
    return next((step for step in lease.steps("job") if state(lease.folder, step["id"])["running"]), None)


def undo(lease: Lease, step: Step) -> None:
    job_id = step["id"]
    if lease.same_boot:
        _stop_runner(lease, step)
    status = _status(lease.folder, job_id)
    if not status.get("left_nothing"):
        if step["engine"]:
            from .._system.engines import Engine

            Engine(step["engine"]).remove_labelled(job_id, step["grace"])
        elif lease.same_boot:
            _end_leftovers(step, status)
    files.remove(path(lease.folder, job_id, "spec"))
    result = view(lease, step)
    if result["stopped_by"] in ("max_time", "disconnect"):
        lease.data["release_when_done"] = True
    lease.data["events"].append({"event": "job_ended", "time": status.get("ended_time") or round(time.time(), 3)})
    lease.data["jobs"] = [*lease.data["jobs"][1 - _KEPT_JOBS :], {**result, "digest": step["digest"]}]
    lease.data["job_key"] = None
    lease.data["touched"] = clock.now()


def _stop_runner(lease: Lease, step: Step) -> None:
    """The runner stops the job within `grace`, and records its exit code."""
    daemon = f"job-{step['id']}"

    def ended() -> bool:
        return not state(lease.folder, step["id"])["running"]

    if clock.wait_for(lambda: ended() or daemons.identity(lease.folder, daemon), 5) and not ended():
        runner = daemons.identity(lease.folder, daemon)
        if runner and processes.send(runner, signal.SIGTERM) and not clock.wait_for(ended, step["grace"] + 45):
            processes.terminate([runner], grace=0)


def _end_leftovers(step: Step, status: dict[str, Any]) -> None:
    """For a job whose runner was killed: its first process, all that carry its marker, and their children."""
    for _round in range(3):
        known = processes.table()
        roots = {pid for pid in known if marker_of(pid) == step["id"]}
        if status.get("identity") and processes.alive(first := processes.Identity.load(status["identity"])):
            roots.add(first.pid)
        found = [known[pid] for pid in processes.descendants(roots & set(known), known) if not known[pid].exited]
        if not found:
            return
        if processes.terminate([process.identity() for process in found], step["grace"]):
            break
    raise Failure("unkillable", f"Process {found[0].pid} ({found[0].name}) of the job survives SIGKILL, or respawns.")
