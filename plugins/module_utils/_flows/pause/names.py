# SPDX-License-Identifier: GPL-3.0-or-later
"""What `servers` and `protect` can call a process or a unit."""

from __future__ import annotations

import os

from ..._servers.recognise import program_of
from ..._system import processes
from ..._system.text import printable


def process_name(pid: int) -> str:
    """Its program or script."""
    process = processes.stat(pid)
    name = os.path.basename(program_of(processes.argv(pid))[0]) or (process.name if process else "")
    return printable(name, 60)


def process_names(pid: int) -> set[str]:
    process = processes.stat(pid)
    return {f"process:{process_name(pid)}", f"process:{process.name}"} if process else set()


def unit_names(unit: str) -> set[str]:
    return {f"unit:{unit}", f"unit:{unit.removesuffix('.service')}"}
