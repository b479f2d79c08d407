# SPDX-License-Identifier: GPL-3.0-or-later
"""A server can be what keeps its user logged in. Without linger, that user's units and containers end with it."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from .._record import daemons, launcher
from .._record.lease import Lease
from .._record.step_types import PauseStep, StopStep
from .._system import census, clock, processes, systemd
from .._system.errors import Failure

_SESSION = re.compile(r"/user\.slice/user-(\d+)\.slice/session-\w+\.scope")
_MANAGER = re.compile(r"/user\.slice/user-(\d+)\.slice/user@\d+\.service/")
# What a user manager runs without being told to.
_FIXTURES = re.compile(r"/init\.scope|/session\.slice/|/dbus[^/]*\.service|/podman-pause")


def kept_open_by(pid: int) -> str | None:
    """The control group of its login session, if its user does not linger."""
    match = _SESSION.fullmatch(census.group_of(pid))
    return match[0] if match and not systemd.lingers(processes.user_name(int(match[1]))) else None


def ends_at_logout(pid: int) -> bool:
    match = _MANAGER.match(census.group_of(pid))
    return match is not None and not systemd.lingers(processes.user_name(int(match[1])))


def keep_open(lease: Lease, step: StopStep, session: str) -> None:
    """Before the stop. Root puts a process in the session; a user's own keeper is in another, which does as well."""
    if os.geteuid() == 0:
        name = anchor_name(session)
        if not daemons.running(lease.folder, name):
            launcher.detach(launcher.command(lease, lease.record["code"]["path"], "anchor", name, session))

        def settled() -> bool:
            anchor = daemons.identity(lease.folder, name)
            return not census.members(session) or (anchor is not None and census.group_of(anchor.pid) == session)

        if clock.wait_for(settled, 10, slowest=0.01):
            return
    if "shared_with" not in step and (lost := _lost_with(step, session)):
        user = processes.user_name(int(session.split("/")[2][5:-6]))
        problem = f"{step['label']} is all that keeps {user} logged in, so stopping it would end {lost}"
        raise Failure("no_linger", f"{problem}. To fix that, run once on the host: loginctl enable-linger {user}")


def rejoin(lease: Lease, step: PauseStep, pid: int | None) -> None:
    """After the restore: put the server where it was, or say that it is less durable than it was."""
    marks = lease.marks(step)
    if marks["session"] and lease.same_boot and os.geteuid() == 0:
        for _round in range(3):  # it may fork meanwhile
            for member in census.members(f"/system.slice/gpulease-server-{step.get('id')}.service"):
                with suppress(OSError):  # it has exited, or the session was ended
                    census.move(member, marks["session"])
    # What a start command leaves running is where we are.
    pid = os.getpid() if step["kind"] == "command" and lease.record["launcher"] == "detached" else pid
    if pid and ends_at_logout(pid) and not marks["ended_at_logout"]:
        user = processes.user_name(processes.uid(pid) or 0)
        advice = f"Start it again from a login, or run once on the host: loginctl enable-linger {user}"
        lease.note(f"{step['label']} now runs in the user manager, and will end when {user} logs out. {advice}")


def anchor_name(session: str) -> str:
    return "anchor-" + os.path.basename(session)


def _lost_with(step: StopStep, session: str) -> str | None:
    """A unit or container of the session's user, if only the step's processes keep any session of that user open."""
    ending = {who[1] for who in step["processes"]}
    groups = list(census.groups_in_use(os.path.dirname(session)))
    staying = {pid for group in groups if _SESSION.fullmatch(group) for pid in census.members(group)} - ending
    if staying and staying - processes.descendants(ending, processes.table()):
        return None
    names = (group.split("/")[5:6] for group in groups if _MANAGER.match(group) and not _FIXTURES.search(group))
    return next((name for found in names for name in found if not name.startswith("gpulease-")), None)
