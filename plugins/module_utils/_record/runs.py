# SPDX-License-Identifier: GPL-3.0-or-later
"""An account's runs, in open and in finished leases, and which of them a person means."""

from __future__ import annotations

import os
import stat
from contextlib import suppress
from typing import Any, NamedTuple

from .._system import clock, files
from .._system.errors import Failure
from .._system.processes import user_name
from . import daemons, jobs, run_views, tickets, waiting, work_folder
from .lease import load
from .record_types import JobState
from .schema import wrong_field
from .store import Store, name_and_id

_MOST_OFFERED = 5


class Run(NamedTuple):
    folder: str  # of its lease
    job_id: str
    name: str  # its lease's; for a setup, that of the run which it prepares
    owner: int
    is_setup: bool
    began: float  # Unix time
    state: JobState

    @property
    def lease_name(self) -> str:
        return self.name if self.is_waiting else name_and_id(self.folder)[0]

    @property
    def is_waiting(self) -> bool:
        return self.state.get("waiting", False)

    @property
    def outcome(self) -> str:
        if self.state["running"]:
            return "running"
        if self.is_waiting:
            return "waiting"
        return "succeeded" if self.state["exit_code"] == 0 and not self.state["stopped_by"] else "failed"

    def view(self) -> dict[str, Any]:
        known = {"lease": self.lease_name, "owner": user_name(self.owner), "is_setup": self.is_setup}
        return {**self.state, **known, "name": self.name, "outcome": self.outcome}


def of(store: Store) -> list[Run]:
    """Those that wait, in order; then the newest first. Status files outlast a receipt's list of jobs."""
    queued, found = _waiting(store), []
    for folder in store.folders():
        with suppress(OSError):
            facts = os.lstat(folder)
            if stat.S_ISDIR(facts.st_mode) and facts.st_uid == store.owner:  # root follows nobody's link
                for file in files.list_folder(folder):
                    if file.startswith("job-") and file.endswith(".status"):
                        found.append(_read(store, folder, file.removeprefix("job-").removesuffix(".status")))
    started = (run for run in found if run and run.job_id not in queued)
    return [*queued.values(), *sorted(started, key=lambda run: run.began, reverse=True)]


def _waiting(store: Store) -> dict[str, Run]:
    found = {}
    for ticket in tickets.of(store):
        with suppress(Exception):  # as in _read
            folder, state = waiting.standing(ticket)
            if state.get("waiting") and not wrong_field(state, JobState):
                found[ticket.id] = Run(folder, ticket.id, ticket.name, store.owner, False, 0.0, state)
    return found


def _read(store: Store, folder: str, job_id: str) -> Run | None:
    """None if its files are damaged. Root reads other users' too."""
    with suppress(Exception):
        began, state = jobs.status(folder, job_id).get("started_time"), jobs.state(folder, job_id)
        if not began:
            began = os.lstat(jobs.path(folder, job_id, "status")).st_mtime
            if _is_starting(store, folder, job_id):
                state.update({"running": True, "stopped_by": None})
        name = name_and_id(folder)[0]
        is_setup = name.endswith(".setup") and bool(jobs.about(folder, job_id).get("is_setup"))
        if is_setup:  # a long name is shortened in its setup's lease
            whole = (one for one in work_folder.names(store) if work_folder.setup_lease(one) == name)
            name = next(whole, name.removesuffix(".setup"))
        if not wrong_field(state, JobState):
            return Run(folder, job_id, name, store.owner, is_setup, float(began), state)
    return None


def _is_starting(store: Store, folder: str, job_id: str) -> bool:
    """Until its runner reports, a job looks like one that was lost."""
    lease = load(folder, store.owner)
    if lease is None or lease.closing or not any(step["id"] == job_id for step in lease.jobs):
        return False
    return clock.now() - jobs.last_beat(folder, job_id) < daemons.START_TIMEOUT


def counted(runs: list[Run]) -> list[Run]:
    """A setup counts only while it runs, or if it failed and nothing of its name has run since."""
    kept, later = [], set()
    for run in runs:
        if not run.is_setup or run.outcome == "running" or (run.outcome == "failed" and run.name not in later):
            kept.append(run)
        later.update([] if run.is_waiting else [run.name])
    return kept


def choose(runs: list[Run], name: str | None, beginning: str | None) -> Run:
    """By the beginning of its id; else the running, the next or the latest one, of that name or of any."""
    recent = counted(runs)
    if any(run.name == beginning for run in runs):  # a name such as `a` or `bf16` looks like an id
        name, beginning = beginning, None
    if beginning:
        meant = [run for run in runs if run.job_id.startswith(beginning.lower())]
        if len(meant) > 1:
            raise _no_run(f"The ids of {len(meant)} runs begin with {beginning}. Give more of it.", meant)
        if not meant:
            raise _no_run(f"No run has an id that begins with {beginning}.", recent)
        return meant[0]
    meant = [run for run in recent if name in (None, run.name)] or [run for run in runs if run.lease_name == name]
    if not meant:
        raise _no_run(f"No run has the name {name}." if name else "This account has no runs on this host.", recent)
    return min(meant, key=lambda run: (not run.state["running"], run.state["running"] and run.is_setup))


def _no_run(problem: str, others: list[Run]) -> Failure:
    offered = run_views.table([run.view() for run in others[:_MOST_OFFERED]])
    return Failure("no_run", "\n".join([problem, *offered]))
