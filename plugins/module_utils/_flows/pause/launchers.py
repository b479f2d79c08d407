# SPDX-License-Identifier: GPL-3.0-or-later
"""The live programs above a server, and whether stopping and starting the topmost gives all of them back.

Structure decides. The lists of names here only ever spare a process.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._probe.owners import owner_of
from ..._record.step_types import LauncherMemo
from ..._servers.recognise import program_of
from ..._steps.arrival import ports_of
from ..._system import files, processes
from ..._system.processes import Stat
from . import clients
from .measure import may_compute
from .names import process_name
from .tree import Tree

SHELLS = ("sh", "bash", "dash", "zsh", "ash", "ksh", "fish")
MULTIPLEXERS = re.compile(r"tmux.*|screen|zellij|dtach|abduco", re.IGNORECASE)
# They only keep a container or a unit up, and take no interest in what was left to them.
PLACEHOLDERS = re.compile(r"sleep|tail|cat|pause|tini|catatonit|dumb-init|docker-init|podman-init|conmon")
# They hand out sessions, and start nothing again. What they launched was started by hand.
_DOORS = re.compile(r"systemd|init|sshd.*|dropbear|tailscaled|login|mosh-server|crond?|atd|containerd-shim.*", re.I)
_CHANGE_USER = ("sudo", "doas", "su", "runuser")
# They run other people's commands, so they are stopped only if `servers` names them.
HOSTS = re.compile(
    r"runner|agent|jenkins|buildkite|buildbot|terminal|konsole|tmux|screen|zellij|jupyter|ipykernel|code-server"
    r"|code-tunnel|rc-local|cloud-(init|final)|supervis|runsv|circusd|pm2|^app-|^ray",
    re.IGNORECASE,
)
# They set up an environment and run one command, which a file of theirs can name.
_TASK_RUNNERS = ("uv", "uvx", "conda", "mamba", "micromamba", "pixi", "poetry", "pipx", "npm", "make", "just")
_CI_MARKS = {"RUNNER_TRACKING_ID", "GITLAB_CI", "JENKINS_URL", "BUILDKITE", "TF_BUILD"}


class Line(NamedTuple):
    """A server and its launchers."""

    pids: tuple[int, ...]  # from the server up
    door: Stat | None  # what is above the topmost: a prompt, a terminal, init

    @property
    def top(self) -> int:
        return self.pids[-1]

    @property
    def launchers(self) -> tuple[int, ...]:
        return self.pids[1:]

    @property
    def managers(self) -> list[int]:
        """Those that do more than wait for what they launched."""
        return [pid for child, pid in zip(self.pids, self.launchers) if not _only_waits(pid, child)]


def line_of(tree: Tree, pid: int, through: int | None = None) -> Line:
    """Up to the first that is no launcher. `through` is its container's first process, if that launched it."""
    ours = {os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid()))}
    above = list(tree.above(pid))
    inner = next((at + 1 for at, parent in enumerate(above) if parent.pid == through), 0)
    pids = [pid, *(parent.pid for parent in above[:inner])]
    door = None
    for parent in above[inner:]:
        if parent.pid in ours or (not tree.client_of(pids[-1]) and _is_door(parent, tree.table[pids[-1]])):
            door = parent
            break
        pids.append(parent.pid)
    while len(pids) > inner + 1 and _is_in_passing(tree.table[pids[-1]]):
        door = tree.table[pids.pop()]
    return Line(tuple(pids), door)


def is_shell(pid: int) -> bool:
    return process_name(pid).lstrip("-") in SHELLS


def is_prompt(pid: int) -> bool:
    """A shell that was given neither a script nor a command."""
    words = processes.argv(pid)[1:]
    scripts = [word for before, word in zip(["", *words], words) if before not in ("--rcfile", "--init-file")]
    return is_shell(pid) and all(word.startswith("-") and not re.fullmatch("-[a-z]*c[a-z]*", word) for word in scripts)


def from_ci(pid: int) -> bool:
    return not _CI_MARKS.isdisjoint(processes.environment(pid) or ())


def why_not(
    tree: Tree, line: Line, servers: set[int], asked_for: Callable[[int], bool], *, in_unit: bool
) -> str | None:
    """Why the topmost may not be stopped, with all below it, and started again. `servers` are with their workers."""
    named = max((at for at, pid in enumerate(line.pids) if at and asked_for(pid)), default=0)
    unnamed = Line(line.pids[named:], line.door)
    if not unnamed.launchers:
        return None
    if from_ci(line.top):
        return "a CI job that is still running launched it"
    managers = unnamed.managers
    for pid in managers:
        if not in_unit or HOSTS.search(process_name(pid)):
            return f"{_shown(pid)} launched it, and would start it again or miss it"
    if in_unit and not managers:  # its start runs all that its script ran
        return None
    others = _others(tree, line, servers | (tree.family(line.pids[named]) if named else set()))
    if stranger := next((pid for pid in others if managers or not _is_service(tree.family(pid))), None):
        return f"{_shown(line.top)} launched it, and stopping that would end {_shown(stranger)} too"
    if not in_unit and tree.table[line.top].forked:
        return f"a loop would start it again, in a part of a script ({_shown(line.top)}) that cannot be run by itself"
    if not in_unit and processes.uid(line.top) and any(process_name(pid) in _CHANGE_USER for pid in line.launchers):
        return f"{_shown(line.top)} launched it as another user, which may take a password"
    return None


def memo(tree: Tree, lines: Sequence[Line], servers: set[int]) -> LauncherMemo | None:
    launched = [line for line in lines if line.launchers]
    if not launched:
        return None
    managers = [pid for line in launched for pid in line.managers]
    beside = tree.family(*(line.top for line in launched)) - servers
    if managers:  # what else it runs, it may also start only on request
        beside &= {pid for line in launched for pid in line.launchers}
    places = {None, *(_container(line.pids[0]) for line in lines)}  # the restore looks nowhere else
    # An engine's helpers publish ports, and a port that the kernel chose will be another next time.
    ports = ports_of({pid for pid in beside if _container(pid) in places and not _is_plumbing(tree, pid)})
    lowest = int((files.read_text("/proc/sys/net/ipv4/ip_local_port_range") or "32768").split()[0])
    name = process_name(managers[0] if managers else launched[0].top)
    return {"name": name, "ports": sorted(port for port in ports if port < lowest), "on_request": bool(managers)}


def _is_door(parent: Stat, child: Stat) -> bool:
    name = process_name(parent.pid)
    if parent.pid == 1 or is_prompt(parent.pid):
        return True
    if any(names.fullmatch(word) for names in (_DOORS, MULTIPLEXERS, PLACEHOLDERS) for word in (name, parent.name)):
        return True
    if _container(parent.pid) != _container(child.pid):
        return True
    theirs, ours = (files.read_text(f"/proc/{one.pid}/cgroup") or "" for one in (parent, child))
    if theirs != ours and re.search(r"/app-[^/]*\.scope", ours):  # a desktop has handed it on
        return True
    return child.session == child.pid and child.terminal not in (0, parent.terminal) and name not in _CHANGE_USER


def _container(pid: int) -> str | None:
    owner = owner_of(pid)
    return owner.name if owner.kind == "container" else None


def _is_in_passing(process: Stat) -> bool:
    """It ends with its child, and cannot be run again: sudo, or a part of a script that has ended."""
    return process_name(process.pid) in _CHANGE_USER or (
        process.forked and is_shell(process.pid) and not _loops(process.pid)
    )


def _loops(pid: int) -> bool:
    """Whether this shell's script runs something for ever."""
    words = processes.argv(pid)[1:]
    # bash keeps its script open as 255, and dash as 10.
    scripts = [path for path in (f"/proc/{pid}/fd/255", f"/proc/{pid}/fd/10") if os.path.isfile(path)]
    words += [files.read_text(path) or "" for path in scripts if os.path.getsize(path) < 1 << 20]
    return any(re.search(r"\bwhile\s+(true|:|sleep \w+)\s*[;\n]", text) for text in words)


def _only_waits(pid: int, child: int) -> bool:
    name, process = process_name(pid), processes.stat(pid)
    if is_shell(pid) or name in (*clients.PROGRAMS, *_CHANGE_USER) or PLACEHOLDERS.fullmatch(name):
        return True
    if HOSTS.search(name) or ports_of({pid}):
        return False
    program, args = program_of(processes.argv(child))
    words = processes.argv(pid)[1:]
    passes_on = os.path.basename(program) in map(os.path.basename, words) or (args and args[-1:] == words[-1:])
    blocked = process is not None and process.threads == 1 and files.read_text(f"/proc/{pid}/wchan") == "do_wait"
    return bool(passes_on) or blocked or name in _TASK_RUNNERS


def _others(tree: Tree, line: Line, known: set[int]) -> list[int]:
    """What else the launchers have started: the topmost of each branch, but for their mere helpers."""
    leading = {parent.pid for pid in known for parent in tree.above(pid)} | set(line.pids)
    below = tree.family(line.top)
    commands = [processes.argv(pid) for pid in line.launchers]
    pipes = {files.read_link(f"/proc/{pid}/fd/{fd}") for pid in below for fd in (1, 2)}

    def is_helper(pid: int) -> bool:
        process, source = tree.table[pid], files.read_link(f"/proc/{pid}/fd/0") or ""
        if process.exited or process.name == "sleep" or _is_plumbing(tree, pid):
            return True
        reads_output = source.startswith("pipe:") and source in pipes
        is_worker = processes.argv(pid) in commands or "multiprocessing" in " ".join(processes.argv(pid)[:4])
        return (reads_output or is_worker) and not may_compute(pid)

    found, queue = [], sorted(pid for pid in below - known - leading if tree.table[pid].ppid in leading)
    while queue:
        pid = queue.pop(0)
        if is_helper(pid):
            queue += [child for child in below - known if tree.table[child].ppid == pid]
        else:
            found.append(pid)
    return found


def _is_plumbing(tree: Tree, pid: int) -> bool:
    """An engine's own helper."""
    parent = tree.table.get(tree.table[pid].ppid) if pid in tree.table else None
    return parent is not None and parent.name in (*clients.PROGRAMS, "rootlessport") and not tree.client_of(pid)


def _is_service(pids: set[int]) -> bool:
    """Something like a web UI: it listens, and has no work on a device or of other people's to lose."""
    names = (process_name(pid) for pid in pids)
    return bool(ports_of(pids)) and not any(map(HOSTS.search, names)) and not any(map(may_compute, pids))


def _shown(pid: int) -> str:
    return f"{process_name(pid)} (pid {pid})"
