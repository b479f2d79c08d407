# SPDX-License-Identifier: GPL-3.0-or-later
"""Quick looks at every process and control group, for hosts that have thousands."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import NamedTuple

from . import files, processes

_TICKS = os.sysconf("SC_CLK_TCK")
# Where systemd keeps its tree: on cgroup v1, and on v2.
_TREES = ("/sys/fs/cgroup/systemd", "/sys/fs/cgroup")
_MOST_GROUPS = 5000


class Glance(NamedTuple):
    name: str
    ppid: int
    started: float  # on the boot clock
    image: bytes  # changes when it becomes another program


def glance(pid: int) -> Glance | None:
    """Unlike its command line, this can be read of a process that hangs in a driver."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            data = os.read(descriptor, 2048)
        finally:
            os.close(descriptor)
    except OSError:
        return None
    head, _bracket, tail = data.rpartition(b") ")
    fields = tail.split()
    if len(fields) < 47 or fields[0] in b"ZX" or fields[35] == b"-1":  # a thread has no exit signal
        return None
    name = head.partition(b"(")[2]
    return Glance(name.decode(errors="replace"), int(fields[1]), int(fields[19]) / _TICKS, name + fields[46])


def everyone() -> dict[int, Glance]:
    return {pid: found for pid in processes.pids() if (found := glance(pid))}


def group_of(pid: int) -> str:
    """Its control group in systemd's tree, such as /system.slice/ssh.service. Empty if it has none, or has gone."""
    rows = [line.split(":", 2) for line in (files.read_text(f"/proc/{pid}/cgroup") or "").split("\n")]
    paths = {row[1]: row[2] for row in rows if len(row) == 3 and row[2] != "/"}
    return paths.get("name=systemd") or paths.get("", "")


def group_folder(group: str) -> str:
    return next(filter(os.path.isdir, _TREES), _TREES[-1]) + group


def members(group: str) -> list[int]:
    return [int(word) for word in (files.read_text(group_folder(group) + "/cgroup.procs") or "").split()]


def groups_in_use(top: str = "") -> Iterator[str]:
    """Those at or below `top` that have a process of their own."""
    root = group_folder("")
    for _count, (folder, below, _names) in zip(range(_MOST_GROUPS), os.walk(root + top)):
        below[:] = [name for name in below if not name.startswith("kubepods")]
        if files.read_bytes(f"{folder}/cgroup.procs"):
            yield folder[len(root) :]


def move(pid: int, group: str) -> None:
    """Put a process in a control group. Only root may."""
    # With both versions mounted, systemd goes by the second.
    for folder in filter(os.path.isdir, (group_folder(group), f"/sys/fs/cgroup/unified{group}")):
        with open(f"{folder}/cgroup.procs", "w") as file:
            file.write(str(pid))
