# SPDX-License-Identifier: GPL-3.0-or-later
"""The queue: a ticket for each run that the host is to start, from its submission to its receipt."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from typing import cast

from .._system import clock, files, processes
from .._system.errors import Failure
from . import daemons, documents, jobs
from .record_types import JobState
from .store import Store, Unreadable
from .ticket_types import Moment, TicketFile

MOST_TICKETS = 100
# The options of its flows, and where to send notices. Both can be secret.
CALLS, NOTIFY = "calls.json", "notify.json"
# Why a resumable job is stopped, when it is to go on later.
INTERRUPTIONS = ("window", "yield", "shutdown")


class Ticket:
    """Change `data` only under the account's lock, having read it there, and then save."""

    def __init__(self, store: Store, data: TicketFile) -> None:
        self.store, self.data = store, data
        self.folder = folder_of(store, data["id"])

    @property
    def id(self) -> str:
        return self.data["id"]

    @property
    def name(self) -> str:
        return self.data["name"]

    @property
    def job_key(self) -> str:
        """Of its leases. No other run has it, so none joins one before its job."""
        return f"ticket {self.id}"

    @property
    def lease_folder(self) -> str | None:
        return os.path.join(self.store.folder, "leases", self.data["lease"]) if self.data["lease"] else None

    @property
    def running_seconds(self) -> float:
        """Of the turns that are over."""
        return round(sum(turn["running_seconds"] for turn in self.data["turns"]), 1)

    @property
    def job(self) -> JobState | None:
        """This turn's, once it has started."""
        folder = self.lease_folder
        return jobs.state(folder, self.id) if folder and "started_time" in jobs.status(folder, self.id) else None

    @property
    def is_waiting(self) -> bool:
        """Whether its job is still to start, or to start again."""
        job = self.job
        return not self.data["ended_in"] and (job is None or (not job["running"] and self.resumes_after(job)))

    @property
    def has_begun(self) -> bool:
        """Whether it has been interrupted, and so has work of its own in its folder."""
        return self.is_waiting and not self.data["ending"] and bool(self.data["turns"] or self.job)

    def begin_turn(self, lease_folder: str) -> None:
        """Saves."""
        self.data["lease"], self.data["boot_id"] = os.path.basename(lease_folder), processes.boot_id()
        self.save()
        move_log(self.id, self.folder, lease_folder)

    def resumes_after(self, job: JobState) -> bool:
        rebooted = job["stopped_by"] == "lost" and self.data["boot_id"] != processes.boot_id()
        return self.data["resumable"] and (rebooted or job["stopped_by"] in INTERRUPTIONS)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    def save(self) -> None:
        documents.write_ticket(self.folder, self.data)

    def say(self, text: str) -> None:
        """Put a line of ours in its log, where whoever follows it sees it."""
        jobs.say_in(self.lease_folder or self.folder, self.id, text)


def queue_folder(store: Store) -> str:
    return os.path.join(store.folder, "queue")


def folder_of(store: Store, run_id: str) -> str:
    return os.path.join(queue_folder(store), run_id)


def folders(store: Store) -> list[str]:
    return [folder_of(store, name) for name in files.list_folder(queue_folder(store)) if "." not in name]


def load(store: Store, run_id: str) -> Ticket | None:
    data = documents.read_ticket(folder_of(store, run_id), store.owner)
    return Ticket(store, data) if data else None


def scan(store: Store) -> tuple[list[Ticket], list[Unreadable]]:
    """In order, and with those that have ended and still have something to send."""
    found, unreadable = [], []
    for folder in folders(store):
        try:
            if ticket := load(store, os.path.basename(folder)):
                found.append(ticket)
        except Failure as failure:
            unreadable.append(Unreadable(folder, failure))
    return sorted(found, key=lambda ticket: ticket.data["number"]), unreadable


def of(store: Store) -> list[Ticket]:
    """Those that have not ended, in order."""
    return [ticket for ticket in scan(store)[0] if not ticket.data["ended_in"]]


def interrupted(store: Store, name: str) -> Ticket | None:
    """The run of this name that is between two turns."""
    return next((ticket for ticket in of(store) if ticket.name == name and ticket.has_begun), None)


def meant(found: Sequence[Ticket], name: str | None, beginning: str | None) -> list[Ticket]:
    return [one for one in found if name in (None, one.name) and one.id.startswith((beginning or "").lower())]


def wake_starter(store: Store) -> None:
    daemons.poke(queue_folder(store), "starter")


def move_log(run_id: str, source: str, target: str) -> None:
    """A run has one log, which goes with it. A hard link stays behind, for whoever was given that path."""
    for suffix in ("log", "log.1", "log.dropped"):
        old, new = jobs.path(source, run_id, suffix), jobs.path(target, run_id, suffix)
        with suppress(OSError):
            os.rename(old, new)
            os.link(new, old)


def secret(ticket: Ticket, name: str) -> dict[str, object]:
    """One of its owner-only files; empty if it has none."""
    return cast("dict[str, object]", documents.read_private(ticket.path(name)) or {})


def after(seconds: float) -> Moment:
    return {"boot_id": processes.boot_id(), "at": clock.now() + seconds, "time": time.time() + seconds}


def seconds_until(moment: Moment) -> float:
    return moment["at"] - clock.now() if moment["boot_id"] == processes.boot_id() else moment["time"] - time.time()
