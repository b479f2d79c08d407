# SPDX-License-Identifier: GPL-3.0-or-later
"""systemd, through its commands. Nothing here reloads the manager: that can cut containers off their GPUs."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import NamedTuple

from .commands import Output, run
from .text import fields


def booted() -> bool:
    return os.path.isdir("/run/systemd/system")


def has_manager(uid: int) -> bool:
    return os.path.exists(f"/run/user/{uid}/systemd/private")


def lingers(user: str) -> bool:
    return os.path.exists(f"/var/lib/systemd/linger/{user}")


class Manager(NamedTuple):
    """The system's manager, or with `uid` that user's. Root can reach any user's."""

    uid: int | None = None

    @property
    def scope(self) -> str:
        return "--system" if self.uid is None else "--user"

    def systemctl(self, *args: str, timeout: float = 30) -> Output:
        return self._run("systemctl", args, timeout)

    def show(self, unit: str, *properties: str) -> dict[str, str]:
        """A unit's properties. An unreachable manager is a Failure, never an inactive unit."""
        output = self.systemctl("show", "--property=" + ",".join(properties), "--", unit)
        text = output.require("systemd_unreachable", f"cannot ask systemd about {unit}")
        return fields(text, "=")

    def start_transient(self, unit: str, argv: Sequence[str], properties: Sequence[str] = ()) -> Output:
        """Start `argv` as a service that leaves no trace once it ends. Fails if the name is taken."""
        options = ["--quiet", "--collect", f"--unit={unit}", *(f"--property={item}" for item in properties)]
        # systemd expands $NAME in arguments, and turns $$ into $.
        return self._run("systemd-run", [*options, "--", *(word.replace("$", "$$") for word in argv)], 30)

    def _run(self, program: str, args: Sequence[str], timeout: float) -> Output:
        argv = [program, self.scope, "--no-ask-password", *args]
        return run(argv, timeout=timeout, uid=self.uid, tied=args[0] in ("stop", "kill"))


def own_manager() -> Manager:
    return Manager(os.geteuid() or None)


def quote(word: str) -> str:
    """One argument of an ExecStart= line."""
    plain = word.replace("%", "%%").replace("$", "$$")
    escaped = (
        chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in os.fsencode(plain)
    )
    return '"' + "".join(escaped) + '"'
