# SPDX-License-Identifier: GPL-3.0-or-later
"""After a reboot, an account without linger has its keeper in the user manager, which ends at the logout.

So does any server that this keeper starts, and only root could move one into a login session. Such a server is a
stopgap: it stays owed, and is started at each login, until a call has left a process in its session to keep it open.
"""

from __future__ import annotations

import os

from .._record import daemons, launcher
from .._record.lease import Lease
from .._record.step_types import PauseStep
from .._steps import relaunch
from .._system import census
from . import sessions

WHY_OWED = "was started in the user manager, where it ends at logout. Run the restore playbook to make it stay"
# It uses no file of ours, since it outlives the lease.
_UNTIL_EMPTY = 'while read -r pid <"$1/cgroup.procs"; do sleep 10; done'


def concerns(lease: Lease, step: PauseStep) -> bool:
    return not lease.same_boot and lease.record["launcher"] == "detached" and step["kind"] in ("process", "command")


def we_are_its_keeper(lease: Lease) -> bool:
    return census.group_of(os.getpid()).endswith(_unit(lease)) and sessions.ends_at_logout(os.getpid())


def was_started(step: PauseStep) -> bool:
    return step.get("error") == WHY_OWED


def is_all_we_can_do(lease: Lease, step: PauseStep) -> bool:
    """Another try would only load its models again."""
    return was_started(step) and we_are_its_keeper(lease) and _group_in_use(lease) is not None


def forget_if_ended(lease: Lease, step: PauseStep) -> None:
    """A logout leaves no exit code, so a start command would seem to be still at work."""
    if step["kind"] == "command" and was_started(step) and not _group_in_use(lease):
        relaunch.reserve(lease, step)


def stays_owed(lease: Lease, step: PauseStep) -> bool:
    """Once it is back."""
    return concerns(lease, step) and we_are_its_keeper(lease) and _group_in_use(lease) is not None


def make_it_stay(lease: Lease, step: PauseStep) -> bool:
    """Keep our login session open for as long as the keeper's servers run, as they did themselves before the pause."""
    group = concerns(lease, step) and sessions.kept_open_by(os.getpid()) and _group_in_use(lease)
    if group:
        argv = ["sh", "-c", _UNTIL_EMPTY, "gpulease-keeps-login", census.group_folder(group)]
        launcher.detach(["/usr/bin/env", f"PATH={lease.record['env'].get('PATH', os.defpath)}", *argv])
    return bool(group)


def _unit(lease: Lease) -> str:
    return f"/gpulease-boot-{lease.id}.service"


def _group_in_use(lease: Lease) -> str | None:
    """The control group of the boot trigger's unit, if it has more than the keeper."""
    keeper = daemons.identity(lease.folder, "keeper")
    for group in census.groups_in_use(f"/user.slice/user-{os.geteuid()}.slice"):
        if group.endswith(_unit(lease)) and set(census.members(group)) - {keeper.pid if keeper else None}:
            return group
    return None
