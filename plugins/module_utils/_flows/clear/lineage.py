# SPDX-License-Identifier: GPL-3.0-or-later
"""Who launched a process, and whether anyone still watches over it. Pure: the facts are gathered elsewhere."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import NamedTuple

from ..._system.processes import Stat

# Each is matched against a process's name, executable, program and script. The kernel cuts a name to 15 characters.
DESKTOP = (
    r"X|Xorg(\.bin|\.wrap)?|Xwayland|Xvnc|Xtigervnc|gnome-(shell|session.*|remote-de.*)|mutter.*|kwin(_.*)?|plasmashell"
    r"|ksmserver|kscreenlocker.*|cosmic-.*|sway|Hyprland|weston|niri|labwc|wayfire|river|gamescope(-wl)?|cinnamon|marco"
    r"|xfwm4|xfce4-session|picom|compiz|gdm3?(-.*)?|sddm(-.*)?|lightdm|greetd|xdg-desktop-por.*|sunshine"
)
DESKTOP_APPS = r"firefox(-bin|-esr)?|(google-)?chrome|chromium(-browser?)?|brave|msedge|electron|code|steam(webhelper)?"
DAEMONS = (
    r"nvidia-(persiste.*|imex|powerd|gridd|vgpu.*|cuda-mps.*|device-p.*|smi)|nv-(fabricmanage.*|hostengine)|nvtop|nvitop"
    r"|dcgm-exporter|nvidia_gpu_expo.*|gpustat|gpuagent|rdcd|amd-smi|rocm[-_]smi(\.py)?|amdgpu_top|radeontop|lact"
    r"|amd-metrics-exp.*|npu-(exporter|smi)|intel_gpu_top|xpumd|btop|systemd(-logind)?|elogind|seatd"
)
SUPERVISORS = (
    r"supervisord|runsv|s6-supervise|supervise(-daemo.*)?|circusd|monit|PM2.*|pm2.*|tmux.*|screen|SCREEN|zellij|crond?"
    r"|atd|sshd.*|dropbear|jupyter.*|code-server|Runner\.(Listener|Worker)|Agent\.(Listener|Worker)|gitlab-runner"
    r"|buildkite-agent|act_runner|forgejo-runner|slurmstepd|pbs_mom|condor_starter|sge_shepherd|pueued|nomad"
)
# They start their workers again.
AGENTS = r"torchrun|pt_elastic|torch\.distributed\.(run|launch)|accelerate(-launch)?|deepspeed(\.launcher\.launch)?"
_MPI = r"mpirun|mpiexec(\.hydra)?|[op]r(te|terun|ted)|hydra_pmi_proxy|horovodrun"
# These servers are of no use without their workers, and do not start them again.
ENGINES = ("vllm", "sglang", "sglang-router", "tgi")
# Such a process is part of a larger program. Nobody starts one by itself.
WORKERS = (
    r"^(VLLM|sglang|ray)::|\bfrom multiprocessing\.(spawn|forkserver) |^\S*ollama runner |/lib/ollama/llama-server "
    r"|\btext-generation-server serve "
)
REAPERS = r"tini(-static)?|dumb-init|catatonit|docker-init|podman-init"
_INITS = r"systemd|init"
SHELLS = r"(ba|da|z|k|a|fi|t?c)?sh"
_RAY_OWN = r"^ray::|(default|setup)_worker|/ray/(dashboard|_private)/|io\.ray\.|--ray_"


class Job(NamedTuple):
    """Of a CI system."""

    system: str
    id: str | None
    slot: str | None = None  # where it runs, if only one job at a time can


class Process(NamedTuple):
    stat: Stat
    names: tuple[str, ...]
    command: str
    uid: int | None
    nohup: bool = False
    display: bool = False  # it was started with a display to draw on
    marker: str | None = None  # the job or hold that it says it belongs to
    server: str | None = None  # the kind of LLM server that it is or serves
    leaderless: bool = False  # the leader of its process group has gone
    ports: tuple[int, ...] = ()  # that it listens on; looked up only when a pattern asks
    eldest: bool = False  # the first child of a minimal init, which is the one that it launched
    holds: bool = False  # the driver lists it
    serves: bool = False  # it listens on a socket and holds no device memory; looked up only for launchers
    ranked: bool = False  # a distributed launcher gave it, or what launched it, a rank
    job: Job | None = None
    kept: str | None = None  # how someone asked that it outlive its launcher, other than by nohup
    unit: str | None = None  # the service that it is in, and descends from

    @property
    def pid(self) -> int:
        return self.stat.pid

    @property
    def half_dead(self) -> bool:
        """Its main thread has exited, and others linger."""
        return self.stat.state == "Z"

    @property
    def titled(self) -> bool:
        return bool(re.search(WORKERS, self.command) or re.search(WORKERS, self.stat.name))

    @property
    def works(self) -> bool:
        """It only does a part of its launcher's work."""
        return self.titled and not self.server

    def called(self, pattern: str) -> bool:
        return any(re.fullmatch(pattern, name) for name in self.names)

    def __str__(self) -> str:
        return f"{self.stat.name} (pid {self.pid})"


Table = Mapping[int, Process]


def line_of(pid: int, table: Table) -> list[Process]:
    """The process and its live launchers, nearest first. It ends at one that was adopted, or whose parent is unseen."""
    line = [table[pid]]
    while (parent := table.get(line[-1].stat.ppid)) and parent not in line and not adopted(line[-1], parent):
        line.append(parent)
    return line


def adopted(child: Process, parent: Process) -> bool:
    """Whether `parent` only inherited the child. The kernel does not say, so this goes by what a fork passes on."""
    ours, theirs = child.stat, parent.stat
    if parent.called(_INITS):
        return True
    if parent.called(REAPERS):
        return not child.eldest
    if ours.session not in (theirs.session, ours.pid):
        return True
    if parent.called("raylet"):
        return not re.search(_RAY_OWN, child.command)
    if parent.called(SUPERVISORS) or parent.called(AGENTS):
        return False
    if parent.pid == 1:
        return ours.session != theirs.session or (child.works and parent.called(f"{SHELLS}|sleep|tail"))
    if parent.called(SHELLS):  # job control gives each pipeline a group
        return False
    # The workers of these engines never start a session, so one that leads its own was not started by this parent.
    stray_worker = ours.session == ours.pid and ours.name.startswith(("VLLM::", "sglang::"))
    return stray_worker or (child.leaderless and ours.group != theirs.group)


def watcher(line: list[Process], table: Table, callers: frozenset[int]) -> tuple[str, str] | None:
    """The reason why a line of processes is not orphaned, and its wording. None for an orphan."""
    process, root = line[0], line[-1]
    if process.half_dead:
        return None
    agent = next((f" under {member}" for member in line[1:] if member.called(AGENTS)), "")
    # A worker inherits its launcher's terminal and nohup, and they were not meant for it.
    is_leader = root.stat.session == root.pid
    is_loader = root == process and root.stat.forked and not (is_leader or root.holds or root.server)
    bereaved = root.works or root.ranked or (is_loader and not root.called(SHELLS))
    inherited = root.stat.terminal if bereaved and not is_leader else 0
    if any(member.stat.terminal not in (0, inherited) for member in line):
        return "terminal", f"it runs in a terminal{agent or (f' under {line[1]}' if line[1:] else '')}"
    if is_supervised(line, callers):
        return "supervised", f"it runs{agent or f' under {line[min(1, len(line) - 1)]}'}, which is alive"
    if root.stat.ppid not in table:
        return "supervised", "its launcher cannot be seen from here"
    for child, member in zip(line, line[1:]):
        distributes = child.ranked or member.called(f"{AGENTS}|{_MPI}")
        if member.serves and not (distributes or member.works or member.server in ENGINES):
            return "supervised", f"it runs under {member}, which is alive and serves a socket"
    if any(member.nohup for member in line) and not bereaved:
        return "nohup", f"it was started with nohup{agent}"
    return ("kept", why) if not bereaved and (why := kept(line)) else None


def kept(line: list[Process]) -> str | None:
    return next((member.kept for member in line if member.kept), None)


def is_supervised(line: list[Process], callers: frozenset[int]) -> bool:
    for member in line:
        alive = member.pid in callers or member.uid != line[0].uid or member.pid == 1
        desktop = member != line[0] and member.called(f"{DESKTOP}|{DESKTOP_APPS}")
        if alive or desktop or member.called(f"{SUPERVISORS}|{REAPERS}"):
            return True
    return False


def of_desktop(line: list[Process], only_draws: bool, named: bool) -> bool:
    """A Vulkan trainer also only draws. So what `targets` has `named` is the desktop only by its own name."""
    process = line[0]
    if named:
        line, only_draws = line[:1], False
    if process.called(DESKTOP) or (only_draws and process.display):
        return True
    if any(member.called(DESKTOP_APPS) for member in line[: None if only_draws else 1]):
        return not any("--headless" in member.command for member in line)
    for member in line[1:]:  # what a person typed in one of its terminals is not part of it
        if process.stat.terminal != member.stat.terminal or member.called(SHELLS):
            return False
        if member.called(DESKTOP):
            return True
    return False
