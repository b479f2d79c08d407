# SPDX-License-Identifier: GPL-3.0-or-later
"""Whose server is it? Being in a unit or a container does not mean that starting that brings the server back."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence

from ..._probe.model import Owner
from ..._probe.owners import PROCESS, owner_of
from ..._steps import unit_graph
from ..._steps.arrival import ports_of
from ..._system import processes, systemd
from ..._system.errors import Failure
from ..._system.systemd import Manager
from ..._system.text import printable
from . import hints, launchers
from .arguments import Entry
from .group import Group
from .launchers import Line
from .names import process_name, process_names, unit_names
from .target import Server
from .tree import Tree

# Never stopped, even by name.
_VITAL = re.compile(
    r"(ssh|sshd|dropbear|tailscaled|cron|crond|cronie|atd|user|getty|serial-getty|dbus|dbus-broker|gdm3?|sddm|lightdm"
    r"|docker|containerd|kubelet|slurmd|systemd-.*|gpulease-.*)(@.*)?\.(service|socket)"
    r"|(basic|default|multi-user|graphical|graphical-session)\.target"
)
_NOT_ROOT = "and we are not root (use become)"


class Owners:
    """Sorts servers into groups, asking systemd and the engines once about each."""

    def __init__(self, tree: Tree, asked: Sequence[Entry], servers: set[int]) -> None:
        """`asked` are the items of `servers`, and `servers` the processes of all recognised ones."""
        self.tree, self.asked, self.servers = tree, asked, servers
        self.groups: dict[str, Group] = {}
        self._units: dict[tuple[int | None, str], dict[str, str]] = {}

    def facts(self, uid: int | None, unit: str) -> dict[str, str]:
        if (uid, unit) not in self._units:
            (self._units[uid, unit],) = unit_graph.show(Manager(uid), [unit])
        return self._units[uid, unit]

    def unit_of(self, server: Server, line: Line) -> Group | None:
        """The unit whose start runs this line, or that was named and contains it."""
        owner = self._around(line)
        if not owner.kind.endswith("_unit") or not owner.name or _VITAL.fullmatch(owner.name):
            return None
        if os.geteuid() not in (0, owner.uid) and owner.uid is not None:
            raise Failure("blocked", f"it is {processes.user_name(owner.uid)}'s {owner.name}, {_NOT_ROOT}")
        facts, group = self.facts(owner.uid, owner.name), self.groups.get(_unit_key(owner.uid, owner.name))
        run = self._as_run_by(facts, line)
        if group is None or not any(entry.matches(unit_names(owner.name)) for entry in self.asked):
            if run is None:
                return None
            if why := self._why_not(server, run, in_unit=True):
                raise Failure("blocked", why, allow=hints.unit(owner.name, owner.uid))
        group, run = self.unit(owner.uid, facts), run or line
        group.add_line(run, self.tree.family(run.top))
        return group

    def unit(self, uid: int | None, facts: dict[str, str]) -> Group:
        name, key = facts["Id"], _unit_key(uid, facts["Id"])
        if key not in self.groups:
            label = name if uid in (None, os.geteuid()) else f"{name} of {processes.user_name(uid or 0)}"
            owner = Owner("system_unit" if uid is None else "user_unit", name, uid)
            group = self.groups[key] = Group("unit", key, printable(label), owner, facts)
            group.add_names(*unit_names(name), f"uid:{uid or 0}")
            if os.geteuid() not in (0, uid):
                group.forbid_stop("only root may stop a system unit (use become)")
        return self.groups[key]

    def process(self, server: Server, line: Line) -> Group:
        """A hand-started one, together with the others that its launcher has started."""
        if why := self._why_not_to_end(server, line):
            raise Failure("blocked", why)
        if why := self._why_not(server, line, in_unit=False):
            raise Failure("blocked", why, allow=hints.launcher((line.managers or [line.top])[-1]))
        by_hand = (group for group in self.groups.values() if group.kind == "process")
        group = next((one for one in by_hand if one.lines and one.lines[0].top == line.top), None) or self.alone(server)
        group.add_line(line, self.tree.family(line.top))
        return group

    def alone(self, server: Server) -> Group:
        key = "process:{}:{}:{}".format(*processes.identify(server.pid) or ("", server.pid, 0))
        label = f"{server.kind or process_name(server.pid)} (pid {server.pid})"
        group = self.groups[key] = Group("process", key, label, PROCESS)
        return group

    def _why_not(self, server: Server, line: Line, *, in_unit: bool) -> str | None:
        return launchers.why_not(self.tree, line, self.servers | server.pids, self._is_asked_for, in_unit=in_unit)

    def _is_asked_for(self, pid: int) -> bool:
        names = {f"pid:{pid}", f"uid:{processes.uid(pid)}", *process_names(pid)}
        if any(entry.field == "port" for entry in self.asked):
            names |= {f"port:{port}" for port in ports_of({pid})}
        return any(entry.matches(names) for entry in self.asked)

    def _around(self, line: Line) -> Owner:
        """The unit that the topmost is in. tmux and podman move processes out of theirs, into scopes."""
        owner = owner_of(line.door.pid if line.door and _is_multiplexer(line.door.pid) else line.top)
        has_moved = owner.kind == "process" and line.top in self.tree.clients and line.door and line.door.pid == 1
        if has_moved and "INVOCATION_ID" in (processes.environment(line.top) or ()) and systemd.booted():
            services = unit_graph.show(Manager(), ["*.service"])
            return next((Owner("system_unit", f["Id"]) for f in services if f["MainPID"] == str(line.top)), owner)
        return owner

    def _as_run_by(self, facts: dict[str, str], line: Line) -> Line | None:
        """The line up to the unit's main process. None if the unit's start would not run it."""
        main_pid, table = int(facts["MainPID"] or 0), self.tree.table
        top, main = table.get(line.top), table.get(main_pid)
        if top is None or (main is None and not unit_graph.running(facts)):
            return None
        if line.door and _is_multiplexer(line.door.pid):  # it ends with its only window, and the unit with it
            windows = [one for one in table.values() if one.ppid == line.door.pid and not one.exited]
            starts_it = launchers.MULTIPLEXERS.search(facts["ExecStart"]) and facts["Transient"] != "yes"
            return line if starts_it and len(windows) == 1 else None
        if top.terminal and (main_pid not in line.pids or facts["Transient"] == "yes"):
            return None
        if main_pid in line.pids:
            return line
        if launchers.HOSTS.search(facts["Id"]) or untouchable(owner_of(line.top).uid, [facts["Id"]]):
            return None
        if launchers.from_ci(line.top):
            return None
        if main is None:  # a unit that starts a daemon and exits
            return line
        # It was left in the unit by a launcher that has ended, or it has put itself in the background.
        is_related = top.session == main.session or ports_of({main_pid})
        if not is_related or launchers.HOSTS.search(process_name(main_pid)):
            return None
        return Line((*line.pids, main_pid), None)

    def _why_not_to_end(self, server: Server, line: Line) -> str | None:
        uid, owner = processes.uid(line.top), owner_of(line.top)
        if owner.kind in ("kubernetes", "slurm"):
            return f"{owner.kind.title()} manages it"
        if os.geteuid() not in (0, uid) and owner.uid != os.geteuid():
            return f"it is {processes.user_name(uid or 0)}'s process, {_NOT_ROOT}"
        if server.pid in (1, os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid()))):
            return "this task runs inside it"
        if (not server.kind or line.launchers) and self._is_vital(owner, line.top):
            return f"it is {owner.name}, which the host needs"
        return None

    def _is_vital(self, owner: Owner, pid: int) -> bool:
        if not owner.name or not _VITAL.fullmatch(owner.name) or owner.name.startswith("gpulease-server-"):
            return False
        try:
            return self.facts(owner.uid, owner.name)["MainPID"] == str(pid)
        except Failure:
            return True


def untouchable(uid: int | None, units: list[str]) -> str | None:
    """Why these units must not be stopped, whoever asks."""
    here = [owner_of(pid) for pid in (os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid())))]
    for name in units:
        if _VITAL.fullmatch(name):
            return f"that would stop {name}, which the host needs"
        if any(name in (owner.name, owner.unit) and owner.uid == uid for owner in here):
            return f"this task runs inside {name}"
    return None


def _is_multiplexer(pid: int) -> bool:
    return any(launchers.MULTIPLEXERS.fullmatch(name.partition(":")[2]) for name in process_names(pid))


def _unit_key(uid: int | None, unit: str) -> str:
    return f"unit:{uid}:{unit}"
