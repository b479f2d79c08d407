# SPDX-License-Identifier: GPL-3.0-or-later
"""How to start a process again inside a container that stays up: by the engine's `exec`, as it is now."""

from __future__ import annotations

import os

from ..._record.step_types import ContainerRef, ProcessLaunch
from ..._steps import launch_facts
from ..._system import engines, files, processes
from ..._system.errors import Failure


def launch(pid: int, home: ContainerRef) -> ProcessLaunch:
    """Raises a Failure, which completes 'it is left because', if it could not be started the same way again."""
    argv, environment, status = processes.argv(pid), processes.environment(pid), processes.status(pid)
    folder, program = files.read_link(f"/proc/{pid}/cwd"), files.read_link(f"/proc/{pid}/exe")
    if environment is None or not (argv and folder and program and "Uid" in status):
        raise Failure("blocked", "it was started in its container by exec, and only root can read how (use become)")
    launch_facts.require_intact(argv, program, folder, f"/proc/{pid}/root")
    folder = launch_facts.first_folder(pid, folder, environment, f"/proc/{pid}/root")
    uid, gid = (_as_inside(pid, table, int(status[key].split()[0])) for table, key in (("uid", "Uid"), ("gid", "Gid")))
    # With no group named, the engine gives it those of its account in there.
    accounts = (line.split(":") for line in (files.read_text(f"/proc/{pid}/root/etc/passwd") or "").split("\n"))
    user = str(uid) if any(fields[2:4] == [str(uid), str(gid)] for fields in accounts) else f"{uid}:{gid}"
    passing, hidden = engines.pass_variables(launch_facts.lasting(environment))
    command = [home["engine"], "exec", f"--user={user}", f"--workdir={folder}", *passing, home["name"], *argv]
    made = launch_facts.of_command(command, os.geteuid() if home["uid"] is None else home["uid"], hidden)
    return {**made, "outputs": launch_facts.outputs(pid)}


def _as_inside(pid: int, table: str, outside: int) -> int:
    for row in (files.read_text(f"/proc/{pid}/{table}_map") or "").split("\n"):
        first, first_outside, count = map(int, row.split())
        if first_outside <= outside < first_outside + count:
            return first + outside - first_outside
    return outside
