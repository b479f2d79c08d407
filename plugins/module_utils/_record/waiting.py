# SPDX-License-Identifier: GPL-3.0-or-later
"""How a run stands for whoever follows it. One that the host starts also waits, and moves from lease to lease."""

from __future__ import annotations

import os
from typing import Any

from .._system import processes, wall
from .._system.errors import Failure
from . import jobs, tickets
from .record_types import JobState
from .store import Store
from .tickets import Ticket


def standing(ticket: Ticket) -> tuple[str, JobState]:
    """The folder with its log, and its state."""
    folder, job, data = ticket.lease_folder or ticket.folder, ticket.job, ticket.data
    if job and (job["running"] or not ticket.resumes_after(job)):
        return folder, job
    starts_at = None if data["lease"] else data["starts_at"]
    return folder, {
        "job_id": ticket.id,
        "name": ticket.name,
        "command": data["command"],
        "started_at": None,
        "running": False,
        "exit_code": None,
        "stopped_by": None,
        "duration_seconds": (job and job["duration_seconds"]) or ticket.running_seconds or None,
        "log_path": jobs.path(folder, ticket.id, "log"),
        "restarts": len(data["turns"]),
        "waiting": True,
        "waits_for": _obstacle(ticket, job),
        "starts_at": wall.iso(starts_at) if starts_at else None,
    }


def view(ticket: Ticket) -> dict[str, Any]:
    data = ticket.data
    return {
        **standing(ticket)[1],
        "owner": processes.user_name(ticket.store.owner),
        "submitted_at": data["submitted_at"],
        "devices": data["devices"],
        "pick": data["pick"],
        "window": str(wall.Window(*data["window"])) if data["window"] else None,
        "resumable": data["resumable"],
    }


def _obstacle(ticket: Ticket, job: JobState | None) -> str:
    if not ticket.data["lease"]:
        return ticket.data["waits_for"] or "the host to look at it."
    return "the host to be given back." if job or ticket.data["ending"] else "its devices to be made ready."


def goes_on(state: JobState) -> bool:
    return state["running"] or state.get("waiting", False)


class Trail:
    """Where one run's files are now."""

    def __init__(self, store: Store, job_id: str, folder: str | None = None) -> None:
        self.store, self.job_id, self.folder = store, job_id, folder or ""

    @property
    def log(self) -> str:
        return jobs.path(self.folder, self.job_id, "log")

    def look(self) -> JobState:
        ticket = tickets.load(self.store, self.job_id)
        if ticket and not ticket.data["ended_in"]:
            self.folder, state = standing(ticket)
            return state
        if not (self.folder and self._is_in(self.folder)):
            self.folder = next(filter(self._is_in, self.store.folders()), "")
        if not self.folder:
            raise Failure("lease_lost", f"No lease or receipt of this account has the job {self.job_id}.")
        return jobs.state(self.folder, self.job_id)

    def _is_in(self, folder: str) -> bool:
        return os.path.exists(jobs.path(folder, self.job_id, "status"))
