# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether, and how, a lease's daemons can outlive a logout and come back after a reboot."""

from __future__ import annotations

import os
from contextlib import suppress

from .._record.record_types import Launcher
from .._record.store import machine_id
from .._system import commands, files, processes, systemd
from .._system.errors import Failure
from .._system.text import fields


def choose_launcher(warnings: list[str]) -> Launcher:
    """`system`, `user` or `detached`. Fails if nothing that we start would survive a logout."""
    if not systemd.booted():
        return "detached"
    uid = os.geteuid()
    if uid == 0:
        return "system"
    user = processes.user_name(uid)
    fix = f"To fix that, run once on the host: loginctl enable-linger {user}"
    has_manager = systemd.has_manager(uid)
    if has_manager and systemd.lingers(user):
        return "user"
    cgroups = files.read_text("/proc/self/cgroup") or ""
    if has_manager and f"/user@{uid}.service/" in cgroups:
        warnings.append(f"Logging out of this desktop ends the job, and delays the restore to your next login. {fix}")
        return "user"
    if "/session-" in cgroups and _logout_kills(user):
        raise Failure("no_linger", f"This host ends every process of {user} at logout, so nothing could restore. {fix}")
    # A process that stays in the login session keeps it open, and with it the user's units and containers.
    warnings.append(f"{user} does not linger: after a reboot or a killed keeper, the restore comes late. {fix}")
    return "detached"


def _logout_kills(user: str) -> bool:
    output = commands.run(["loginctl", "show-session"], timeout=10)  # with no session named: logind's own settings
    settings = fields(output.out, "=")
    if user in settings.get("KillExcludeUsers", "").split():
        return False
    if settings.get("KillOnlyUsers"):
        return user in settings["KillOnlyUsers"].split()
    return settings.get("KillUserProcesses") != "no"  # no answer is no proof of safety


def is_going_down(launcher: Launcher) -> bool:
    """Whether the host is shutting down, or the user manager in which our daemons run is ending."""
    if not systemd.booted():
        return False
    managers = [systemd.Manager()]
    if launcher == "user" and not systemd.lingers(processes.user_name(os.geteuid())):
        managers.append(systemd.own_manager())
    states = [manager.systemctl("is-system-running", timeout=5).out.strip() for manager in managers]
    # Late in a shutdown there is no bus to ask on, but logins have been shut out by then.
    return "stopping" in states or (states[0] in ("", "unknown") and os.path.exists("/run/nologin"))


def trigger_paths(lease_id: str) -> list[str]:
    """The unit file that starts the keeper at boot, and the link that enables it. Neither needs a reload."""
    if not systemd.booted():
        return []
    folder, target = "/etc/systemd/system", "multi-user.target"
    if os.geteuid():
        folder = os.path.expanduser(f"~{processes.user_name(os.geteuid())}/.config/systemd/user")
        target = "default.target"
    unit = f"gpulease-boot-{lease_id}.service"
    return [os.path.join(folder, unit), os.path.join(folder, f"{target}.wants", unit)]


def write_trigger(paths: list[str], description: str, argv: list[str]) -> None:
    unit, link = paths
    lines = [
        "[Unit]",
        f"Description={description}",
        "After=network.target docker.service",
        "StartLimitIntervalSec=0",
        "[Service]",
        "ExecStart=" + " ".join(map(systemd.quote, argv)),
        "KillMode=process",
        "Restart=on-failure",
        "RestartSec=1",
    ]
    if len(machine_id()) == 32:  # other hosts may share this home
        lines.insert(1, f"ConditionHost={machine_id()}")
    os.makedirs(os.path.dirname(link), exist_ok=True)
    files.overwrite(unit, "\n".join([*lines, ""]).encode(), sync=True)
    os.chmod(unit, 0o644)
    os.symlink(unit, link)
    for path in (unit, link):
        files.sync_folder(os.path.dirname(path))


def remove_trigger(paths: list[str]) -> None:
    for path in reversed(paths):
        with suppress(OSError):  # a trigger that stays finds no lease, and tries again
            os.unlink(path)
