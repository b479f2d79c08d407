# SPDX-License-Identifier: GPL-3.0-or-later
"""Start a lease's daemons so that they outlive the connection."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Mapping, Sequence

from .._system.errors import Failure
from .._system.systemd import own_manager
from .daemons import python
from .lease import Lease
from .record_types import Launcher


def command(lease: Lease, code: str, entry: str, *args: str) -> list[str]:
    """The command line that runs the program `entry` of _daemons/programs.py, from the copy in `code`."""
    return with_environment(lease.record["env"], [*python(code), entry, lease.folder, *args])


def with_environment(env: Mapping[str, str], argv: Sequence[str]) -> list[str]:
    return ["/usr/bin/env", "-i", *(f"{name}={value}" for name, value in env.items()), *argv]


def launch(lease: Lease, unit: str, argv: Sequence[str], *, restart: bool = False) -> None:
    start(lease.record["launcher"], f"gpulease {lease.name}", unit, argv, restart=restart)


def start(how: Launcher, description: str, unit: str, argv: Sequence[str], *, restart: bool = False) -> None:
    """Start `argv` on its own: as the transient service `unit` where there is systemd, else detached."""
    if how == "detached":
        detach(argv)
        return
    # KillMode: what a daemon restores or leaves behind must not die with it.
    properties = [f"Description={description}", "KillMode=process", "OOMPolicy=continue"]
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


def journal(lease: Lease, unit: str) -> str:
    """The command that shows what a launched unit has printed."""
    return f"journalctl --user -u {unit}" if lease.record["launcher"] == "user" else f"journalctl -u {unit}"


def detach(argv: Sequence[str]) -> None:
    """Start `argv` in a session of its own, with nothing of ours: no descriptor, environment or parent."""

    def leave_parent() -> None:
        if os.fork():
            os._exit(0)

    null = subprocess.DEVNULL
    subprocess.Popen(
        argv, stdin=null, stdout=null, stderr=null, env={}, cwd="/", start_new_session=True, preexec_fn=leave_parent
    ).wait()
