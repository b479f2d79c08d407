# SPDX-License-Identifier: GPL-3.0-or-later
"""The traces in /proc of someone who meant a process to outlive them."""

from __future__ import annotations

import os
import re
import signal
from collections.abc import Mapping

from ..._system import files

_TYPED = ("SSH_TTY", "TMUX", "STY")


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
