# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's files, and how it stands. None of this needs the lock, and all of it works after the lease has ended."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .._system import clock, files
from . import daemons


def path(folder: str, job_id: str, suffix: str) -> str:
    return os.path.join(folder, f"job-{job_id}.{suffix}")


def beat(folder: str, job_id: str) -> None:
    """Tell the runner that a controller is still waiting."""
    with suppress(OSError):
        if os.path.exists(path(folder, job_id, "beat")):  # it goes with the lease
            files.write_slot(path(folder, job_id, "beat"), {"at": clock.now()})


def collect(folder: str, job_id: str) -> None:
    """Note that a caller has been told how the job ended."""
    with suppress(OSError):
        files.overwrite(path(folder, job_id, "seen"), b"")


def collected(folder: str, job_id: str) -> bool:
    return os.path.exists(path(folder, job_id, "seen"))


def state(folder: str, job_id: str) -> dict[str, Any]:
    """The job as people see it. This needs no lock, and works after its lease has ended."""
    supervised = daemons.running(folder, f"job-{job_id}")  # first: the runner writes its result, then exits
    status = _status(folder, job_id)
    running = supervised and not status.get("ended_time")
    end = clock.now() if running else status.get("ended")
    return {
        "job_id": job_id,
        "name": status.get("name"),
        "running": running,
        "exit_code": status.get("exit_code"),
        "stopped_by": status.get("stopped_by") if running or status.get("ended_time") else "lost",
        "duration_seconds": round(end - status["started"], 1) if end and "started" in status else None,
        "log_path": path(folder, job_id, "log"),
    }


def _status(folder: str, job_id: str) -> dict[str, Any]:
    return files.read_slot(path(folder, job_id, "status"))
