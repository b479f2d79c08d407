# SPDX-License-Identifier: GPL-3.0-or-later
"""End a lease whose steps are all undone: leave a receipt, remove the rest, and prune old ones."""

from __future__ import annotations

import os
import shutil
from contextlib import suppress

from .._record import daemons, joblog, tickets, views
from .._record.documents import RECEIPT, RECORD, tidy
from .._record.lease import Lease
from .._record.record_types import FORMAT, JobState, Receipt, Turn
from .._record.store import Store, name_and_id
from .._system import clock, files
from . import survival

KEPT_RECEIPTS = 100
KEPT_DAYS = 90
KEPT_CODE = 12


def build(lease: Lease) -> Receipt:
    record = lease.record
    job = record["jobs"][-1] if record["jobs"] else None
    recorded = record.get("recorded", {})
    usage = recorded.get("usage", [])
    peaks = [device["peak_used_bytes"] for device in usage if device.get("peak_used_bytes") is not None]
    receipt: Receipt = {
        "format": FORMAT,
        "id": lease.id,
        "name": lease.name,
        "owner": record["owner"],
        "devices": lease.devices,
        "indexes": lease.indexes,
        "acquired_at": record["acquired_at"],
        "jobs": record["jobs"],
        "released_at": clock.stamp(),
        "released_because": record["closing"]["why"] if record["closing"] else "it was released",
        "exit_code": job["exit_code"] if job else None,
        "log_path": job["log_path"] if job else None,
        "log_tail": joblog.tail(job["log_path"]) if job else [],
        "paused": record["restored"],
        "peak_used_bytes": max(peaks, default=None),
        "usage": usage,
        "usage_path": recorded.get("usage_path"),
        "suggested_need": recorded.get("suggested_need"),
        "missing": record.get("missing", []),
        "warnings": [*record["warnings"], *views.missing_lines(record.get("missing", []))],
        "events": record["events"],
    }
    if (run := record.get("run")) and job and job["job_id"] == run["id"]:
        ran_before = sum(turn["running_seconds"] for turn in run["turns"])
        receipt["run"] = {**run, "turns": [*run["turns"], turn_of(job, receipt, ran_before)]}
    return receipt


def turn_of(job: JobState, receipt: Receipt | None, ran_before: float) -> Turn:
    return {
        "lease_id": receipt["id"] if receipt else None,
        "started_at": job.get("started_at"),
        "running_seconds": round(max(0.0, (job["duration_seconds"] or 0) - ran_before), 1),
        "exit_code": job["exit_code"],
        "stopped_by": job["stopped_by"],
        "released_at": receipt["released_at"] if receipt else None,
        "paused": receipt["paused"] if receipt else [],
        "missing": receipt.get("missing", []) if receipt else [],
        "peak_used_bytes": receipt["peak_used_bytes"] if receipt else None,
        "usage_path": receipt["usage_path"] if receipt else None,
    }


def finish(store: Store, lease: Lease) -> Receipt:
    receipt = build(lease)
    lease.end(receipt)
    daemons.poke(lease.folder, "keeper")
    tidy(lease.folder)
    # The trigger goes last: after a crash or a reboot in between, the keeper repeats the rest.
    survival.remove_trigger(lease.record["trigger"])
    prune(store, lease.folder)
    return receipt


def clear_up(folder: str) -> None:
    """For a lease with no record. Whoever removed that, or never wrote it, may have died before doing the rest."""
    # With a log and no receipt, it is a lease whose receipt could not be written.
    if not any(name == RECEIPT or name.endswith(".log") for name in files.list_folder(folder)):
        shutil.rmtree(folder, ignore_errors=True)
    tidy(folder)
    survival.remove_trigger(survival.trigger_paths(name_and_id(folder)[1]))


def prune(store: Store, latest: str) -> None:
    with suppress(OSError):
        _prune(store, latest)


def _prune(store: Store, latest: str) -> None:
    """Ages are measured from the receipt just written, since the disk's clock need not be ours."""
    finished = [folder for folder in store.folders() if not os.path.lexists(os.path.join(folder, RECORD))]
    is_quiet = len(finished) == len(store.folders()) and not os.path.isdir(tickets.queue_folder(store))
    unsettled = {ticket.lease_folder for ticket in tickets.of(store)} - {latest}
    finished = [folder for folder in finished if folder not in unsettled]
    finished.sort(key=lambda folder: (folder == latest, os.path.getmtime(folder)), reverse=True)
    too_old = os.path.getmtime(latest) - KEPT_DAYS * 86400
    setups = [folder for folder in finished if name_and_id(folder)[0].endswith(".setup")]  # they push out no run
    runs = [folder for folder in finished if folder not in setups]
    stale = runs[KEPT_RECEIPTS:] + setups[KEPT_RECEIPTS:]
    stale += [folder for folder in finished if os.path.getmtime(folder) < too_old]
    if is_quiet:  # else a daemon may be running any of the copies
        parent = os.path.join(store.folder, "code")
        copies = [os.path.join(parent, name) for name in files.list_folder(parent)]
        stale += sorted(copies, key=os.path.getmtime, reverse=True)[KEPT_CODE:]
    logs = (name for name in files.list_folder(store.folder) if name.startswith("server-") and name.endswith(".log"))
    for path in (os.path.join(store.folder, name) for name in logs):
        if os.path.getmtime(path) < too_old:
            files.remove(path)
    for folder in stale:
        shutil.rmtree(folder, ignore_errors=True)
