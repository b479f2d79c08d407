# SPDX-License-Identifier: GPL-3.0-or-later
"""The folder that lasts from one run of a name to the next: where it is, what is in it, and who is using it."""

from __future__ import annotations

import os
import signal
import zlib

from .._system import clock, files, processes
from .._system.errors import Failure, bad_argument
from . import daemons, jobs, tickets
from .lease import Lease
from .store import Store
from .tokens import LeaseRef

IN_CONTAINER = "/work"
_SETUP = ".setup"
_LONGEST_NAME = 64
# Whoever follows a setup beats about once a second.
_ABANDONED_AFTER = 8.0
_LONGEST_SETUP = 3 * 3600.0


def path(store: Store, name: str) -> str:
    return os.path.join(store.folder, "work", name)


def books(store: Store, name: str) -> str:
    """The folder of our own files about it, which no job sees."""
    return os.path.join(store.folder, "uploads", name)


def names(store: Store) -> list[str]:
    return files.list_folder(os.path.join(store.folder, "work"))


def create(store: Store, name: str) -> None:
    """Under the account's lock, which has made the state folder private."""
    os.makedirs(path(store, name), exist_ok=True)
    os.makedirs(books(store, name), exist_ok=True)


def applied(store: Store, name: str) -> str | None:
    """The id of the upload that is in the folder. None if there is none, or while one is being written."""
    return files.read_text(os.path.join(books(store, name), "applied")) or None


def mark_applied(store: Store, name: str, upload: str | None) -> None:
    """Clear the mark under the account's lock, before the first file changes. Then no job can start on half of it."""
    files.overwrite(os.path.join(books(store, name), "applied"), (upload or "").encode(), sync=True)


def setup_lease(name: str) -> str:
    """A setup is the job of a lease of its own, which has no devices."""
    if len(name + _SETUP) > _LONGEST_NAME:
        name = f"{name[:48]}-{zlib.crc32(name.encode()):08x}"
    return name + _SETUP


def in_use(store: Store, name: str, token: str | None = None) -> str | None:
    """Why the folder must stay as it is, if it must. The lease of `token` is the caller's own."""
    if running_setup(store, name):
        return f"the setup of {name} is running"
    return taken(store, name, token)


def taken(store: Store, name: str, token: str | None = None) -> str | None:
    """The same, setups aside."""
    for lease in (lease for lease in store.leases() if lease.name == name):
        if _running(lease):
            return f"the job {name} is running"
        ours = bool(token) and LeaseRef(name, token).means(lease.folder)
        if lease.record["job_key"] is not None and not lease.closing and not ours:
            return f"an earlier run has the lease {name}"
    if (ticket := tickets.interrupted(store, name)) and not (token and (ticket.data["lease"] or "").endswith(token)):
        return f"the run {ticket.id} is waiting to go on there"
    return None


def running_setup(store: Store, name: str) -> tuple[str, str] | None:
    """Its lease's folder, and its job's id."""
    leases = (lease for lease in store.leases() if lease.name == setup_lease(name))
    return next(((lease.folder, job_id) for lease in leases if (job_id := _running(lease))), None)


def settle_setup(store: Store, name: str) -> None:
    """For the run that has the lease: wait for another run's setup, or stop it if nobody follows it any more."""

    def settled() -> bool:
        found = running_setup(store, name)
        if found is None:
            return True
        folder, job_id = found
        if clock.now() - jobs.last_beat(folder, job_id) > _ABANDONED_AFTER:
            runner = daemons.identity(folder, f"job-{job_id}")
            if runner:
                processes.send(runner, signal.SIGTERM)
        return False

    if not clock.wait_for(settled, _LONGEST_SETUP, slowest=0.5):
        raise Failure("busy", f"An earlier setup of {name} is still running. End it with the restore playbook.")


def _running(lease: Lease) -> str | None:
    """Also a job that is being stopped, which may be saving."""
    return next((step["id"] for step in lease.jobs if jobs.state(lease.folder, step["id"])["running"]), None)


def fetch_patterns(patterns: list[str], option: str) -> list[str]:
    """Checked, and in one spelling. They start at the job's folder, or with / or ~/ elsewhere on the host."""
    checked = []
    for pattern in patterns:
        if not pattern.strip() or ".." in pattern.split("/"):
            raise bad_argument(option, f"{pattern!r} is not a path in the job's folder. For another, give all of it.")
        checked.append(os.path.normpath(pattern))
    return list(dict.fromkeys(checked))
