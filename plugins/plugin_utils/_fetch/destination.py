# SPDX-License-Identifier: GPL-3.0-or-later
"""The folder on the controller where one host's results land. Private to this collection.

Names come from the host, which is not trusted. So each folder is opened from its parent without following links, and
only links that stay inside are made.
"""

from __future__ import annotations

import fcntl
import hashlib
import os
import posixpath
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress

_FOLDER = os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
# File systems keep times to one of these, in nanoseconds.
_TICKS = (1, 100, 1000, 10**7, 10**9)


def is_plain(name: bytes) -> bool:
    return b"\0" not in name and not {b"", b".", b".."} & set(name.split(b"/"))


def kept_inside(name: bytes, target: bytes) -> bytes | None:
    """What the link should say; None if it leads out. With `..` only at its start, no other link can divert it."""
    if not target or b"\0" in target or target.startswith(b"/"):
        return None
    normal = posixpath.normpath(target)
    if normal.split(b"/").count(b"..") > name.count(b"/"):
        return None
    return normal if b".." in target.split(b"/") else target


def safe_mode(mode: int) -> int:
    """Never setuid, nor for everyone to write; and always for us to read."""
    return mode & 0o775 | (0o700 if stat.S_ISDIR(mode) else 0o400)


class Destination:
    def __init__(self, folder: str) -> None:
        self.folder = folder
        # Beside the folder, where no name from the host reaches.
        self._drafts = os.path.join(os.path.dirname(folder), f".{os.path.basename(folder)}.partial")
        self.signature = os.path.join(self._drafts, "parcel")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """One fetch at a time. Drafts stay if this ends early, so that the next one goes on from there."""
        os.makedirs(self.folder, exist_ok=True)
        descriptor = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            with suppress(OSError):  # some network file systems have no locks
                fcntl.flock(descriptor, fcntl.LOCK_EX)
            os.makedirs(self._drafts, 0o700, exist_ok=True)
            yield
            self.drop_drafts(keep=set())
        finally:
            with suppress(OSError):
                os.rmdir(self._drafts)
            os.close(descriptor)

    def draft(self, name: bytes, size: int, mtime: int) -> str:
        """Where this version of a file grows until it is whole."""
        return os.path.join(self._drafts, hashlib.sha256(b"%d %d %b" % (size, mtime, name)).hexdigest()[:32])

    def drop_drafts(self, keep: set[str]) -> None:
        for entry in os.scandir(self._drafts):
            if entry.path not in keep:
                os.unlink(entry.path)

    def free_bytes(self) -> int | None:
        room = os.statvfs(self._drafts)
        return room.f_bavail * room.f_frsize if room.f_blocks else None

    def find(self, name: bytes) -> os.stat_result | None:
        try:
            with self._parent(name, create=False) as (parent, last):
                return os.lstat(last, dir_fd=parent)
        except OSError:
            return None

    def has_file(self, name: bytes, size: int, mtime: int) -> bool:
        found = self.find(name)
        if not found or not stat.S_ISREG(found.st_mode) or found.st_size != size:
            return False
        return any(found.st_mtime_ns % tick == 0 and abs(found.st_mtime_ns - mtime) < tick for tick in _TICKS)

    def has_link(self, name: bytes, target: bytes) -> bool:
        try:
            with self._parent(name, create=False) as (parent, last):
                return os.readlink(last, dir_fd=parent) == target
        except OSError:
            return False

    def put_file(self, name: bytes, draft: str, mtime: int, mode: int) -> None:
        if self.find(name):  # a power cut must not cost the last good copy
            with open(draft, "rb") as file:
                os.fsync(file.fileno())
        os.utime(draft, ns=(mtime, mtime))
        with suppress(OSError):  # a FAT disk has no modes
            os.chmod(draft, safe_mode(mode))
        self._put(name, draft)

    def put_link(self, name: bytes, target: bytes) -> None:
        draft = self.draft(name, -1, 0)
        os.symlink(target, draft)
        self._put(name, draft)

    def put_folder(self, name: bytes, mode: int) -> None:
        with self._parent(name + b"/.", create=True) as (folder, _last), suppress(OSError):
            os.fchmod(folder, safe_mode(mode) | os.fstat(folder).st_mode & stat.S_ISGID)

    def set_mode(self, name: bytes, mode: int) -> bool:
        """Of a file that is here. Whether that changed it."""
        with self._parent(name, create=False) as (parent, last):
            descriptor = os.open(last, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=parent)
        with open(descriptor, "rb"):
            before = os.fstat(descriptor).st_mode
            with suppress(OSError):
                os.fchmod(descriptor, safe_mode(mode))
            return os.fstat(descriptor).st_mode != before

    def _put(self, name: bytes, draft: str) -> None:
        with self._parent(name, create=True) as (parent, last):
            try:
                os.rename(draft, last, dst_dir_fd=parent)
            except IsADirectoryError:
                os.rmdir(last, dir_fd=parent)  # only an empty one: a host cannot have results deleted
                os.rename(draft, last, dst_dir_fd=parent)

    @contextmanager
    def _parent(self, name: bytes, create: bool) -> Iterator[tuple[int, bytes]]:
        *folders, last = name.split(b"/")
        current = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            for folder in folders:
                current, parent = _enter(current, folder, create), current
                os.close(parent)
            yield current, last
        finally:
            os.close(current)


def _enter(parent: int, name: bytes, create: bool) -> int:
    try:
        return os.open(name, _FOLDER, dir_fd=parent)
    except OSError as error:
        if not create or isinstance(error, PermissionError):
            raise
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=parent)  # a file or a link that has become a folder
    os.mkdir(name, dir_fd=parent)
    return os.open(name, _FOLDER, dir_fd=parent)
