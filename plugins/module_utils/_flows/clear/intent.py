# SPDX-License-Identifier: GPL-3.0-or-later
"""The traces in /proc of someone who meant a process to outlive them."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping

from ..._system import files, processes
from . import ci

_TYPED = ("SSH_TTY", "TMUX", "STY")
# Logins, terminals, desktops and engines make these for whatever runs in them.
_COMMON_SCOPES = r"(session|app|.*-spawn|gnome|snap|docker|libpod|podman|cri|crio|nerdctl|machine|init)\b"


def nohup(pid: int, status: Mapping[str, str], env: Mapping[str, str]) -> bool:
    """A program that handles SIGHUP itself, as torchrun and timeout do, wipes the plainest trace."""
    ignores, handles = (int(status.get(mask, "0"), 16) >> (signal.SIGHUP - 1) & 1 for mask in ("SigIgn", "SigCgt"))
    source, output = (files.read_link(f"/proc/{pid}/fd/{number}") or "" for number in (0, 1))
    if ignores or env.get("_", "").endswith("/nohup") or output.removesuffix(" (deleted)").endswith("/nohup.out"):
        return True
    if source != os.devnull:
        return False
    # In place of a terminal, GNU nohup gives it a /dev/null that cannot be read.
    flags = re.search(r"flags:\s*([0-7]+)", files.read_text(f"/proc/{pid}/fdinfo/0") or "")
    if flags and int(flags[1], 8) & os.O_ACCMODE == os.O_WRONLY:
        return True
    # In a script it leaves nothing. So what a person's script sent to the background, with a log, is taken for it.
    return bool(handles) and any(name in env for name in _TYPED) and os.path.isfile(f"/proc/{pid}/fd/1")


def borrows_mark(env: Mapping[str, str]) -> bool:
    """Whether its CI variables only came with a tmux or screen that a job started, and that anyone may type in."""
    job = ci.job_of(env)
    for name, pattern in (("TMUX", r",(\d+),\d+$"), ("STY", r"^(\d+)\.")):
        if job and (found := re.search(pattern, env.get(name, ""))):
            server = processes.environment(int(found[1]))
            # A runner can itself live in one. Its server then has no mark; or has gone, and our own job is in another.
            if ci.job_of(server) == job if server else not (name in os.environ and ci.job_of(os.environ)):
                return True
    return False


def has_own_scope(stat: processes.Stat) -> bool:
    """As from `systemd-run --scope`: it is the first process of a scope that is not a login's or a terminal's."""
    groups = files.read_text(f"/proc/{stat.pid}/cgroup") or ""
    scope = re.search(r"(?m)^\d+:(?:name=systemd)?:.*/([^/\n]+)\.scope$", groups)
    if not scope or re.match(_COMMON_SCOPES, scope[1]):
        return False
    ours = (stat.start_ticks, stat.pid)
    older = (pid for pid, other in processes.table().items() if (other.start_ticks, pid) < ours and not other.exited)
    return not any(files.read_text(f"/proc/{pid}/cgroup") == groups for pid in older)
