# SPDX-License-Identifier: GPL-3.0-or-later
"""A recorder: a daemon that samples the devices into a usage file until it is undone."""

from __future__ import annotations

import os
import time
from typing import Any

from .._record import daemons
from .._record.lease import Lease, Step, unwritable
from .._record.store import host_name
from .._system import clock, files, processes
from .._system.errors import Failure

INTERVAL = 1.0
MAX_BYTES = 16 << 20
# Begins the name of a lease that exists only to record.
OWN_LEASE = "gpu_monitor."
_STOP_WAIT = 0.3
_SAMPLE_WAIT = 2.0
_SUMMARY_TIMEOUT = 10.0  # under the lock; a file of MAX_BYTES takes about a second


def daemon_of(step: Step) -> str:
    return f"recorder-{step['id']}"


def start(
    lease: Lease,
    code_folder: str,
    device_ids: list[str],
    *,
    borrow: bool = True,
    interval: float = INTERVAL,
    ttl: float | None = None,
    dest: str | None = None,
    dmon_name: str | None = None,
    max_bytes: int = MAX_BYTES,
) -> Step:
    """Write the step and launch its daemon, without waiting for it. The caller must import `_keeper.recorder`."""
    run = os.urandom(4).hex()
    name = f"gpu_usage_{host_name()}_{time.strftime('%Y%m%dT%H%M%SZ', time.gmtime())}_{run}.csv"
    # A dmon file has no memory or power, so the figures come from a CSV that stays with the lease.
    usage_path = os.path.join(dest if dest and not dmon_name else lease.folder, name)
    step = {
        "kind": "recorder",
        "id": run,
        "label": "the usage recorder",
        "borrow": borrow,
        "devices": device_ids,
        "interval": interval,
        "max_bytes": max_bytes,
        "dest": dest,
        "dmon_name": dmon_name,
        "path": os.path.join(dest or lease.folder, dmon_name) if dmon_name else usage_path,
        "usage_path": usage_path,
        "started": clock.now(),
        "started_time": round(time.time(), 3),
        "ttl": ttl,
        "expires": None if ttl is None else clock.now() + ttl,
    }
    try:  # unlike the step, this stays, and tells later calls where the run's data is
        files.write_slot(lease.path(f"{daemon_of(step)}.json"), {**step, "devices": None}, sync=True)
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    lease.add(step)
    try:
        daemons.launch(lease, f"gpulease-recorder-{run}", daemons.command(lease, code_folder, "recorder", run))
    except Failure:
        lease.drop(step)
        raise
    return step


def status(folder: str, step: Step) -> dict[str, Any]:
    """The step as it began; then `sampled` once a sample is on disk, and the daemon's `error` while it has one."""
    return files.read_slot(os.path.join(folder, f"{daemon_of(step)}.json"))


def runs(folder: str) -> list[Step]:
    """The status of every recorder that has sampled in this lease, open or finished."""
    names = (name for name in files.list_folder(folder) if name.startswith("recorder-") and name.endswith(".json"))
    return [run for name in names if (run := files.read_slot(os.path.join(folder, name))).get("sampled")]


def first_sample(lease: Lease, step: Step) -> None:
    """Wait until it is on disk."""
    seen = False

    def settled() -> bool:
        nonlocal seen
        running = daemons.running(lease.folder, daemon_of(step))
        now = status(lease.folder, step)
        seen |= running
        return bool(now.get("sampled") or now.get("error") or (seen and not running))

    clock.wait_for(settled, daemons.START_TIMEOUT, slowest=0.02)
    now = status(lease.folder, step)
    if not now.get("sampled"):
        problem = now.get("error") or "no sample arrived. The driver may hang: try gpu_info."
        raise Failure("recorder_failed", f"The recorder did not start: {problem}")


def sample_now(lease: Lease) -> None:
    """Have a borrow's recorder note the present level, which what comes next is measured against. Never fails."""
    for step in lease.steps("recorder"):
        if step["borrow"] and view(lease, step)["running"] and not status(lease.folder, step).get("error"):
            _await_sample(lease, step, _SAMPLE_WAIT)


def _await_sample(lease: Lease, step: Step, timeout: float) -> None:
    def size() -> int:
        try:
            return os.path.getsize(step["usage_path"]) if status(lease.folder, step).get("sampled") else 0
        except OSError:
            return 0

    before = size()
    lease.poke(daemon_of(step))
    clock.wait_for(lambda: size() != before, timeout, slowest=0.01)


def figures(run: Step, events: list[dict[str, Any]], timeout: float) -> dict[str, Any]:
    """The run's `usage` and `suggested_need`. It is read in a child, since a shared folder can hang."""
    from .._system.isolation import isolated

    def summarise() -> dict[str, Any]:
        from .._usage import summary

        return dict(summary.of_file(run["usage_path"], events if run["borrow"] else None))

    what = f"Reading {run['usage_path']}"
    return dict(isolated(summarise, timeout=timeout, reason="usage_unreadable", what=what))


def undo(lease: Lease, step: Step) -> dict[str, Any]:
    """Never fails: a recorder that is stuck in the driver holds nothing, and ends when the driver answers."""
    if step["borrow"] and lease.data["restored"] and daemons.running(lease.folder, daemon_of(step)):
        _await_sample(lease, step, _STOP_WAIT)  # so that the chart ends with the servers back
    step["stopping"] = True
    lease.save_if_possible()
    lease.poke(daemon_of(step))
    if who := daemons.identity(lease.folder, daemon_of(step)):
        processes.terminate([who], _STOP_WAIT, _STOP_WAIT)
    if not step["borrow"] and any(run["borrow"] for run in runs(lease.folder)):
        return dict(lease.data.get("recorded", {}))  # the receipt is about the borrow
    facts: dict[str, Any] = {"usage": [], "usage_path": None, "suggested_need": None}
    last = status(lease.folder, step)
    if last.get("error"):
        lease.note(f"The usage recorder missed samples: {last['error']}")
    if last.get("sampled"):
        try:
            facts.update(figures(step, lease.data["events"], _SUMMARY_TIMEOUT), usage_path=step["usage_path"])
        except (Failure, OSError) as error:
            lease.note(f"The usage is unknown. {error}")
    return facts


def view(lease: Lease, step: Step) -> dict[str, Any]:
    now = status(lease.folder, step)
    starting = not now.get("sampled") and not now.get("error") and clock.now() < step["started"] + daemons.START_TIMEOUT
    return {
        "running": lease.same_boot and (daemons.running(lease.folder, daemon_of(step)) or starting),
        "expires_at": None if step["expires"] is None else clock.stamp(step["expires"]),
        "problem": now.get("error"),
    }
