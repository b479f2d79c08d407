# SPDX-License-Identifier: GPL-3.0-or-later
"""A recorder: a daemon that samples the devices into a usage file until it is undone."""

from __future__ import annotations

import os
import time
from typing import cast

from .._probe import devices
from .._record import daemons, launcher, recordings, work
from .._record.documents import unwritable
from .._record.lease import Lease
from .._record.record_types import Event, Recorded
from .._record.step_types import RecorderSettings, RecorderStep
from .._record.store import host_name
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.isolation import isolated
from .._usage import need, summary

MAX_BYTES = 16 << 20
_STOP_WAIT = 0.3
_SAMPLE_WAIT = 2.0
_SUMMARY_TIMEOUT = 10.0  # under the lock; a file of MAX_BYTES takes about a second


def start_for_borrow(lease: Lease, code_folder: str) -> None:
    settings: RecorderSettings = {
        "devices": lease.devices,
        "interval": 1.0,
        "max_bytes": MAX_BYTES,
        "dest": None,
        "dmon_name": None,
    }
    start(lease, code_folder, settings, borrow=True, ttl=None)


def start(
    lease: Lease, code_folder: str, settings: RecorderSettings, *, borrow: bool, ttl: float | None
) -> RecorderStep:
    """Write the step and launch its daemon, without waiting for it."""
    run = os.urandom(4).hex()
    name = f"gpu_usage_{host_name()}_{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}_{run}.csv"
    folder = settings["dest"] or lease.folder
    path = usage_path = os.path.join(folder, name)
    if settings["dmon_name"]:  # it has no memory or power, so the figures come from a CSV that stays with the lease
        path, usage_path = os.path.join(folder, settings["dmon_name"]), lease.path(name)
    step: RecorderStep = {
        "kind": "recorder",
        "id": run,
        "label": "the usage recorder",
        "borrow": borrow,
        "devices": settings["devices"],
        "interval": settings["interval"],
        "max_bytes": settings["max_bytes"],
        "dest": settings["dest"],
        "dmon_name": settings["dmon_name"],
        "path": path,
        "usage_path": usage_path,
        "started": clock.now(),
        "started_time": round(time.time(), 3),
        "ttl": ttl,
        "expires": clock.after(ttl),
    }
    try:
        files.write_slot(recordings.path(lease.folder, run), {**step, "devices": None}, sync=True)
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    lease.add(step)
    try:
        launcher.launch(lease, f"gpulease-recorder-{run}", launcher.command(lease, code_folder, "recorder", run))
    except Failure:
        lease.drop(step)
        raise
    return step


def set_ttl(lease: Lease, step: RecorderStep, ttl: float | None) -> None:
    step["ttl"], step["expires"] = ttl, clock.after(ttl)
    lease.save()
    daemons.poke(lease.folder, work.daemon_of(step))


def first_sample(lease: Lease, step: RecorderStep) -> None:
    """Wait until it is on disk."""
    has_run = False

    def settled() -> bool:
        nonlocal has_run
        running = work.daemon_runs(lease, step)
        status = recordings.status(lease.folder, step["id"])
        has_run |= running
        return bool(status.get("sampled") or status.get("error") or (has_run and not running))

    # It starts the driver twice before its first sample.
    clock.wait_for(settled, max(daemons.START_TIMEOUT, 2 * devices.patience()), slowest=0.02)
    status = recordings.status(lease.folder, step["id"])
    if not status.get("sampled"):
        problem = status.get("error") or "no sample arrived. The driver may hang: try gpu_info."
        raise Failure("recorder_failed", f"The recorder did not start: {problem}")


def sample_now(lease: Lease) -> None:
    """Have a borrow's recorder note the present level, which what comes next is measured against. Never fails."""
    for step in lease.recorders:
        failing = recordings.status(lease.folder, step["id"]).get("error")
        if step["borrow"] and work.is_alive(lease, step) and not failing:
            _await_sample(lease, step, _SAMPLE_WAIT)


def _await_sample(lease: Lease, step: RecorderStep, timeout: float) -> None:
    def size() -> int:
        if not recordings.status(lease.folder, step["id"]).get("sampled"):
            return 0
        try:
            return os.path.getsize(step["usage_path"])
        except OSError:
            return 0

    before = size()
    daemons.poke(lease.folder, work.daemon_of(step))
    clock.wait_for(lambda: size() != before, timeout, slowest=0.01)


def figures(usage_path: str, events: list[Event] | None, timeout: float) -> Recorded:
    """With a borrow's `events`, those of its jobs. The file is read in a child, since a shared folder can hang."""
    what = f"Reading {usage_path}"
    found = isolated(lambda: summary.of_file(usage_path, events), timeout=timeout, reason="usage_unreadable", what=what)
    return cast(Recorded, {**found, "usage_path": usage_path})


def undo(lease: Lease, step: RecorderStep) -> None:
    """Never fails: a recorder that is stuck in the driver holds nothing, and ends when the driver answers."""
    daemon = daemons.identity(lease.folder, work.daemon_of(step))
    daemons.poke(lease.folder, work.daemon_of(step))
    if daemon:
        processes.terminate([daemon], _STOP_WAIT, _STOP_WAIT)
    if not step["borrow"] and any(other["borrow"] for other in recordings.sampled(lease.folder)):
        lease.drop(step)  # the receipt is about the borrow
        return
    recorded: Recorded = {}
    status = recordings.status(lease.folder, step["id"])
    if status.get("error"):
        lease.note(f"The usage recorder missed samples: {status['error']}")
    if status.get("sampled"):
        events = lease.record["events"] if step["borrow"] else None
        try:
            recorded = figures(step["usage_path"], events, _SUMMARY_TIMEOUT)
        except (Failure, OSError) as error:
            lease.note(f"The usage is unknown. {error}")
    if recorded and step["borrow"]:
        saw_it_all = daemon or status.get("dismissed")
        peaks = status.get("job_peaks") if saw_it_all and not status.get("error") else None
        recorded["usage"] = need.with_peaks(recorded["usage"], peaks)
        recorded["suggested_need"] = need.suggested(recorded["usage"], peaks, lease.record["jobs"])
    lease.recording_ended(step, recorded)


def last_sample(lease: Lease) -> None:
    """Before the undo, so that a borrow's chart ends with the servers back."""
    for step in lease.recorders:
        if step["borrow"] and lease.record["restored"] and work.daemon_runs(lease, step):
            _await_sample(lease, step, _STOP_WAIT)
