# SPDX-License-Identifier: GPL-3.0-or-later
"""End a lease whose steps are all undone: leave a receipt, remove the rest, and prune old ones."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import Any

from .._record import joblog
from .._record.lease import FORMAT, RECEIPT, RECORD, SPARE, Lease, tidy
from .._record.store import Store
from .._system import clock, files
from . import survival

KEPT_RECEIPTS = 100
KEPT_DAYS = 90
KEPT_CODE = 12


def build(lease: Lease) -> dict[str, Any]:
    job = lease.data["jobs"][-1] if lease.data["jobs"] else {}
    recorded = lease.data.get("recorded", {})
    peaks = [row["peak_used_bytes"] for row in recorded.get("usage", []) if row.get("peak_used_bytes") is not None]
    return {
        "format": FORMAT,
        **{key: lease.data[key] for key in ("id", "name", "owner", "devices", "acquired_at", "jobs")},
        "released_at": clock.stamp(),
        "released_because": lease.data["closing"]["why"],
        "exit_code": job.get("exit_code"),
        "log_path": job.get("log_path"),
        "log_tail": joblog.tail(job["log_path"]) if job else [],
        "paused": lease.data["restored"],
        "peak_used_bytes": max(peaks, default=None),
        "usage": [],
        "usage_path": None,
        "suggested_need": None,
        **recorded,
        "warnings": lease.data["warnings"],
        "events": lease.data["events"],
    }


def finish(store: Store, lease: Lease) -> dict[str, Any]:
    receipt = build(lease)
    with suppress(OSError):  # in the record's spare file, so it fits on a full disk; and it never blocks the release
        files.overwrite(lease.path(SPARE), json.dumps(receipt, indent=1).encode() + b"\n", sync=True)
        os.rename(lease.path(SPARE), lease.path(RECEIPT))
    # The trigger goes last: after a crash or a reboot in between, the keeper repeats the rest.
    files.remove(lease.path(RECORD))
    with suppress(OSError):
        files.sync_folder(lease.folder)
    lease.poke()
    tidy(lease.folder)
    survival.remove_trigger(lease.data["trigger"])
    with suppress(OSError):
        _prune(store, lease.folder)
    return receipt


def _prune(store: Store, latest: str) -> None:
    """Ages are measured from the receipt just written, since the disk's clock need not be ours."""
    finished = [folder for folder in store.folders() if not os.path.lexists(os.path.join(folder, RECORD))]
    finished.sort(key=lambda folder: (folder == latest, os.path.getmtime(folder)), reverse=True)
    too_old = os.path.getmtime(latest) - KEPT_DAYS * 86400
    stale = [path for rank, path in enumerate(finished) if rank >= KEPT_RECEIPTS or os.path.getmtime(path) < too_old]
    if len(finished) == len(store.folders()):  # an open lease's daemons may run any of the copies
        parent = os.path.join(store.folder, "code")
        copies = [os.path.join(parent, name) for name in files.list_folder(parent)]
        stale += sorted(copies, key=os.path.getmtime, reverse=True)[KEPT_CODE:]
    logs = (name for name in files.list_folder(store.folder) if name.startswith("server-") and name.endswith(".log"))
    for path in (os.path.join(store.folder, name) for name in logs):
        if os.path.getmtime(path) < too_old:
            files.remove(path)
    for folder in stale:
        import shutil

        shutil.rmtree(folder, ignore_errors=True)
