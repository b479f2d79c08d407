# SPDX-License-Identifier: GPL-3.0-or-later
"""Start a lease's daemons so that they outlive the connection, and find them again."""

from __future__ import annotations

import os
import select
import sys
from collections.abc import Sequence
from contextlib import suppress

from .._system import files, processes
from .._system.errors import Failure
from . import lock
from .lease import Lease, load, tidy

START_TIMEOUT = 30.0


def python(code: str) -> list[str]:
    """Runs a copy of the package. Given the folder instead of this file, Python would import more."""
    return [sys.executable, "-I", "-S", os.path.join(code, "__main__.py")]


def command(lease: Lease, code: str, entry: str, *args: str) -> list[str]:
    """The command line that calls `main(lease folder, *args)` in the module `_keeper/<entry>.py` of `code`."""
    settings = [f"{name}={value}" for name, value in lease.data["env"].items()]
    return ["/usr/bin/env", "-i", *settings, *python(code), entry, lease.folder, *args]


def launch(lease: Lease, unit: str, argv: Sequence[str], *, restart: bool = False) -> None:
    """Start `argv` on its own: as the transient service `unit` where the lease has systemd, else detached."""
    if lease.data["launcher"] == "detached":
        detach(argv)
        return
    from .._system.systemd import own_manager

    # KillMode: what a daemon restores or leaves behind must not die with it.
    properties = [f"Description=gpulease {lease.name}", "KillMode=process", "OOMPolicy=continue"]
    if restart:
        properties += ["Restart=on-failure", "RestartSec=100ms", "StartLimitIntervalSec=0"]
        properties += ["RestartForceExitStatus=SIGTERM SIGINT SIGHUP"]
        properties += ["RestartPreventExitStatus=2"]  # Python found no code, which no restart will mend
    output = own_manager().start_transient(unit, argv, properties)
    if not output.ok and "OOMPolicy" in output.err:  # systemd before 243
        properties.remove("OOMPolicy=continue")
        output = own_manager().start_transient(unit, argv, properties)
    if not output.ok and "already" not in output.err:
        raise Failure("keeper_failed", f"Cannot start {unit}: {output.complaint}")


def detach(argv: Sequence[str]) -> None:
    """Start `argv` in a session of its own, with nothing of ours: no descriptor, environment or parent."""
    import subprocess

    def leave_parent() -> None:
        if os.fork():
            os._exit(0)

    null = subprocess.DEVNULL
    subprocess.Popen(
        argv, stdin=null, stdout=null, stderr=null, env={}, cwd="/", start_new_session=True, preexec_fn=leave_parent
    ).wait()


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
        import json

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
    return any(step.get("id") == step_id and not step.get("stopping") for step in lease.steps())


class Doorbell:
    """A daemon's sleep, cut short by `Lease.poke`."""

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
