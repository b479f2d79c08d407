# SPDX-License-Identifier: GPL-3.0-or-later
"""How a lease's daemons are found and woken, and know that they are wanted."""

from __future__ import annotations

import json
import os
import select
import sys
from contextlib import suppress

from .._system import files, processes
from . import lock
from .documents import tidy
from .lease import load

START_TIMEOUT = 30.0


def python(code: str) -> list[str]:
    """Runs a copy of the package. Given the folder instead of this file, Python would import more."""
    return [sys.executable, "-I", "-S", os.path.join(code, "__main__.py")]


def running(folder: str, daemon: str) -> bool:
    return lock.is_taken(os.path.join(folder, f"{daemon}.lock"))


def identity(folder: str, daemon: str) -> processes.Identity | None:
    """The daemon's process, while it runs."""
    stored = files.read_slot(os.path.join(folder, f"{daemon}.lock")).get("identity")
    return processes.Identity.load(stored) if stored and running(folder, daemon) else None


def become(folder: str, daemon: str) -> bool:
    """In a daemon: hold its lock for life. False if one of that name runs already, or the lease is gone."""
    path = os.path.join(folder, f"{daemon}.lock")
    try:
        descriptor = lock.take(path, timeout=1)
        while descriptor is None and not lock.is_taken(path):  # on a slow host, one who only asks can be in the way
            descriptor = lock.take(path, timeout=1)
    except FileNotFoundError:
        return False
    if descriptor is not None:
        with suppress(OSError):  # through the locked descriptor: on NFS, closing another one can drop the lock
            os.pwrite(descriptor, json.dumps({"identity": processes.identify(os.getpid())}).encode().ljust(200), 0)
    return descriptor is not None


def wanted(folder: str, step_id: str) -> bool:
    """Whether a daemon that has just taken its lock may start work.

    An undo marks the record first and looks at the lock second. So either it sees the daemon, or the daemon sees it.
    """
    lease = load(folder)
    if lease is None:  # it started too late, and has made its lock in a folder that was already tidy
        tidy(folder)
    if lease is None or lease.closing:
        return False
    return any(step["id"] == step_id and not step.get("stopping") for step in lease.daemon_steps)


def poke(folder: str, daemon: str) -> None:
    """Wake one of the lease's daemons, if it is there."""
    with suppress(OSError):
        pipe = os.open(os.path.join(folder, f"{daemon}.wake"), os.O_WRONLY | os.O_NONBLOCK)
        try:
            os.write(pipe, b".")
        finally:
            os.close(pipe)


class Doorbell:
    """A daemon's sleep, cut short by `poke`."""

    def __init__(self, folder: str, daemon: str) -> None:
        path = os.path.join(folder, f"{daemon}.wake")
        self.pipes = []
        with suppress(OSError):
            os.mkfifo(path, 0o600)
        with suppress(OSError):  # without it, the daemon only reacts later
            self.pipes.append(os.open(path, os.O_RDWR | os.O_NONBLOCK))

    def wait(self, timeout: float) -> bool:
        ready = select.select(self.pipes, [], [], max(0.0, timeout))[0]
        for pipe in ready:
            os.read(pipe, 4096)
        return bool(ready)
