# SPDX-License-Identifier: GPL-3.0-or-later
"""One walk of /proc, for the processes that have given device nodes open or mapped."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Container
from typing import NamedTuple

from .._system import processes
from .._system.files import list_folder, read_text
from . import drm

_COMMON = ("/dev/null", "/dev/pts/", "/dev/shm/", "/dev/urandom", "/dev/tty", "/dev/zero")
_REMOTE = ("nfs", "cifs", "smb", "fuse", "ceph", "lustre", "gpfs", "beegfs", "9p", "afs", "wekafs")
_MAPPED_NODE = re.compile(rb" (/dev/(?!zero|shm/)[^\n ]+)")


class Opener(NamedTuple):
    pid: int
    numbers: list[int]  # of the devices
    fdinfo: list[tuple[int, str]]  # for each DRM descriptor: its device number, and the text


class Walk(NamedTuple):
    openers: list[Opener]
    closed: list[int]  # the processes that we may not look into


def walk(numbers: Container[int]) -> Walk:
    """Nodes are matched by device number, since a container's node is another file, and may have another name."""
    found, remote = Walk([], []), _remote_folders()
    for pid in processes.pids():
        try:
            folder, descriptors = _descriptors(pid, remote)
        except PermissionError:
            folder, descriptors = f"/proc/{pid}", {}
            found.closed.append(pid)
        except OSError:
            continue
        opened = {number for number in (*descriptors.values(), *_mapped(folder)) if number in numbers}
        if opened:
            clients = ((name, number) for name, number in descriptors.items() if number in opened)
            fdinfo = [
                (n, read_text(f"{folder}/fdinfo/{name}") or "") for name, n in clients if os.major(n) == drm.MAJOR
            ]
            found.openers.append(Opener(pid, sorted(opened), fdinfo))
    return found


def _descriptors(pid: int, remote: tuple[str, ...]) -> tuple[str, dict[str, int]]:
    """The folder of a live thread, and the device number of each descriptor that has one."""
    folder, refusal = f"/proc/{pid}", None
    try:
        if (nodes := _nodes(folder, remote)) is not None:
            return folder, nodes
    except PermissionError as error:
        refusal = error
    # Once its first thread has exited, a process looks empty and root's, while the others hold everything.
    if os.stat(f"{folder}/task").st_nlink > 3:
        for thread in list_folder(f"{folder}/task"):
            if thread != str(pid):
                return f"{folder}/task/{thread}", _nodes(f"{folder}/task/{thread}", remote) or {}
    if refusal:
        raise refusal
    return folder, {}


def _nodes(folder: str, remote: tuple[str, ...]) -> dict[str, int] | None:
    """None if it has no descriptor at all."""
    directory = os.open(f"{folder}/fd", os.O_RDONLY | os.O_DIRECTORY)
    try:
        names, nodes = os.listdir(directory), {}
        for name in names:
            try:
                path = os.readlink(name, dir_fd=directory)
                if not path.startswith("/") or path.startswith(_COMMON):
                    continue
                # A stat can hang on a remote file, and flushes its writes, so plain files are left alone.
                if path.startswith("/dev/") or not (path.startswith(remote) or "." in path.rpartition("/")[2]):
                    facts = os.stat(name, dir_fd=directory)
                    if stat.S_ISCHR(facts.st_mode):
                        nodes[name] = facts.st_rdev
            except PermissionError:
                if name == names[0] and not os.access(f"{folder}/root", os.F_OK):
                    raise
            except OSError:
                continue
        return nodes if names else None
    finally:
        os.close(directory)


def _mapped(folder: str) -> list[int]:
    chunks = []
    try:
        descriptor = os.open(f"{folder}/maps", os.O_RDONLY)
        try:
            while chunk := os.read(descriptor, 1 << 16):
                chunks.append(chunk)
        finally:
            os.close(descriptor)
    except OSError:
        return []
    maps = b"".join(chunks)
    paths = set(_MAPPED_NODE.findall(maps)) if b" /dev/" in maps else ()
    numbers = (number_of(f"{folder}/root{os.fsdecode(path)}") for path in paths)
    return [number for number in numbers if number is not None]


def number_of(path: str) -> int | None:
    try:
        facts = os.stat(path)
    except OSError:
        return None
    return facts.st_rdev if stat.S_ISCHR(facts.st_mode) else None


def _remote_folders() -> tuple[str, ...]:
    mounts = (line.split() for line in (read_text("/proc/self/mounts") or "").split("\n"))
    return tuple(mount[1].replace("\\040", " ") + "/" for mount in mounts if mount[2:] and mount[2].startswith(_REMOTE))
