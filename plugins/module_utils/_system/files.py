# SPDX-License-Identifier: GPL-3.0-or-later
"""Small reads that tolerate absence, and private writes."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_SLOT_BYTES = 4096
_PLAIN_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


def read_bytes(path: str) -> bytes | None:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return None


def read_text(path: str) -> str | None:
    data = read_bytes(path)
    return None if data is None else data.decode(errors="replace").strip()


def read_int(path: str) -> int | None:
    try:
        return int(read_text(path) or "")
    except ValueError:
        return None


def read_link(path: str) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def list_folder(path: str) -> list[str]:
    try:
        return sorted(os.listdir(path))
    except OSError:
        return []


def which(name: str, more_folders: Sequence[str] = ()) -> str | None:
    for folder in (*os.environ.get("PATH", "").split(":"), *SYSTEM_PATH.split(":"), *more_folders):
        path = os.path.join(folder, name)
        if os.path.isabs(folder) and os.path.isfile(path) and os.access(path, os.X_OK):
            return path
    return None


def remove(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)


def overwrite(path: str, data: bytes, *, sync: bool = False) -> None:
    """Write an owner-only file in place. Within its old size, this needs no free disk space."""
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
        file.write(data)
        file.truncate()
        if sync:
            os.fsync(file.fileno())


def sync_folder(path: str) -> None:
    descriptor = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def keeping_time(folder: str) -> Iterator[None]:
    """For a change in a lease's folder, whose time says which is the latest of a name, and what is pruned first."""
    before = os.stat(folder)
    yield
    os.utime(folder, ns=(before.st_atime_ns, before.st_mtime_ns))


def write_slot(path: str, value: Mapping[str, object], *, sync: bool = False) -> None:
    """Write a small status file. It is padded, so that it can be rewritten on a full disk."""
    overwrite(path, json.dumps(value).encode().ljust(_SLOT_BYTES), sync=sync)


def read_slot(path: str) -> dict[str, Any]:
    """A status file's value; empty if it is missing or damaged."""
    for _attempt in range(3):  # a read can overlap a rewrite
        # Root reads other users' too, which could be a link or a pipe.
        with suppress(OSError, ValueError), open(os.open(path, _PLAIN_READ), "rb") as file:
            value = json.loads(file.read(1 << 20) or "{}")
            return value if isinstance(value, dict) else {}
    return {}
