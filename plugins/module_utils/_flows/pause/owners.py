# SPDX-License-Identifier: GPL-3.0-or-later
"""Whose server is it? Being in a unit or a container does not mean that starting that brings the server back."""

from __future__ import annotations

import os
import re

from ..._probe.model import Owner
from ..._probe.owners import PROCESS, owner_of
from ..._steps import unit_graph
from ..._system import files, processes
from ..._system.errors import Failure
from ..._system.systemd import Manager
from ..._system.text import printable
from .group import Group
from .names import process_name, unit_names
from .target import Server

# Never stopped, even by name.
_VITAL = re.compile(
    r"(ssh|sshd|dropbear|tailscaled|cron|crond|cronie|atd|user|getty|serial-getty|dbus|dbus-broker|gdm3?|sddm|lightdm"
    r"|docker|containerd|kubelet|slurmd|systemd-.*|gpulease-.*)(@.*)?\.(service|socket)"
    r"|(basic|default|multi-user|graphical|graphical-session)\.target"
)
# They run other people's commands. A server is theirs only if it is their main process.
_LAUNCHERS = re.compile(
    r"runner|agent|jenkins|buildkite|buildbot|terminal|konsole|tmux|screen|zellij|jupyter|code-server|code-tunnel"
    r"|rc-local|cloud-(init|final)|supervisor|pm2|^app-|^ray",
    re.IGNORECASE,
)
_CI_MARKS = {"RUNNER_TRACKING_ID", "GITLAB_CI", "JENKINS_URL", "BUILDKITE", "TF_BUILD"}
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "fish")
_WRAPPERS = (*_SHELLS, "uv", "uvx", "conda", "mamba", "micromamba", "pixi", "poetry", "pipx", "sudo", "runuser", "su")
_SUPERVISORS = re.compile(r"supervisord|runsv|s6-supervise|supervise|supervise-daemon|circusd|PM2.*")
# A program that starts a server later than this after its own start did so on request.
_START_UP_SECONDS = 60.0


class Owners:
    """Sorts servers into groups, asking systemd and the engines once about each."""

    def __init__(self) -> None:
        self.groups: dict[str, Group] = {}
        self._units: dict[tuple[int | None, str], dict[str, str]] = {}

    def facts(self, uid: int | None, unit: str) -> dict[str, str]:
        if (uid, unit) not in self._units:
            (self._units[uid, unit],) = unit_graph.show(Manager(uid), [unit])
        return self._units[uid, unit]

    def unit_of(self, pid: int, owner: Owner) -> Group | None:
        """The unit whose start runs this process, or that was named and contains it."""
        if not owner.kind.endswith("_unit") or not owner.name or _VITAL.fullmatch(owner.name):
            return None
        if named := self.groups.get(_unit_key(owner.uid, owner.name)):
            return named
        if os.geteuid() not in (0, owner.uid) and owner.uid is not None:
            raise Failure("blocked", f"it is {processes.user_name(owner.uid)}'s {owner.name}, and we are not root")
        facts = self.facts(owner.uid, owner.name)
        return self.unit(owner.uid, facts) if _runs(facts, pid) else None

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

    def process(self, server: Server, owner: Owner) -> Group:
        key = "process:{}:{}:{}".format(*processes.identify(server.pid) or ("", server.pid, 0))
        label = f"{server.kind or process_name(server.pid)} (pid {server.pid})"
        group = self.groups[key] = Group("process", key, label, PROCESS)
        group.forbid_stop(self._why_not_to_end(server, owner))
        return group

    def _why_not_to_end(self, server: Server, owner: Owner) -> str | None:
        uid, above = processes.uid(server.pid), [parent.pid for parent in processes.ancestors(server.pid)]
        launcher = next((process_name(pid) for pid in above if process_name(pid) not in _WRAPPERS), "")
        if owner.kind in ("kubernetes", "slurm"):
            return f"{owner.kind.title()} manages it"
        if os.geteuid() not in (0, uid):
            return f"it is {processes.user_name(uid or 0)}'s process, and we are not root"
        if server.pid in (1, os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid()))):
            return "this task runs inside it"
        if _SUPERVISORS.fullmatch(launcher):
            return f"{launcher} would start it again (name that, or its unit, in servers)"
        if above and _loops(above[0]):
            return f"a shell loop would start it again (name pid {above[0]} in servers)"
        if not server.kind and self._is_vital(owner, server.pid):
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


def is_shell(pid: int) -> bool:
    return process_name(pid).lstrip("-") in _SHELLS


def _loops(pid: int) -> bool:
    """Whether it is a shell whose script runs something for ever."""
    if not is_shell(pid):
        return False
    words = processes.argv(pid)[1:]
    # bash keeps its script open as 255, and dash as 10.
    scripts = [path for path in (f"/proc/{pid}/fd/255", f"/proc/{pid}/fd/10") if os.path.isfile(path)]
    words += [files.read_text(path) or "" for path in scripts if os.path.getsize(path) < 1 << 20]
    return any(re.search(r"\bwhile\s+(true|:|sleep \w+)\s*[;\n]", text) for text in words)


def _runs(facts: dict[str, str], pid: int) -> bool:
    main_pid = int(facts["MainPID"] or 0)
    process, main = processes.stat(pid), processes.stat(main_pid)
    if process is None or (process.terminal and (pid != main_pid or facts["Transient"] == "yes")):
        return False
    if pid == main_pid:
        return True
    if _LAUNCHERS.search(facts["Id"]) or not _CI_MARKS.isdisjoint(processes.environment(pid) or ()):
        return False
    if untouchable(owner_of(pid).uid, [facts["Id"]]):
        return False
    if main is None:  # a unit that starts a daemon and exits
        return unit_graph.running(facts)
    between = [parent.pid for parent in processes.ancestors(pid) if parent.start_ticks >= main.start_ticks]
    others = [name for name in map(process_name, {*between, main_pid}) if name not in _WRAPPERS]
    if process.session != main.session or any(map(_LAUNCHERS.search, others)):
        return False
    return not others or process.started - main.started < _START_UP_SECONDS


def _unit_key(uid: int | None, unit: str) -> str:
    return f"unit:{uid}:{unit}"
