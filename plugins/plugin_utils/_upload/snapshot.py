# SPDX-License-Identifier: GPL-3.0-or-later
"""A folder's content at one moment: its manifest, and a way to read each piece later."""

from __future__ import annotations

import fcntl
import os
import pickle
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import BinaryIO

from ...module_utils._flows.upload import manifest
from ...module_utils._flows.upload.manifest import FILE, FOLDER, PIECE_BYTES, Manifest, shown
from ...module_utils._system.quantities import MIB
from .cache import Memo
from .selection import Request, Selection, unreadable

Progress = Callable[[str, int, int], None]
# So much is copied aside as it is read, the smallest files first. A later edit of those cannot disturb the upload.
COPIED_BYTES = 64 * MIB
# A file can change again within one tick of its disk's clock, and then keeps its stamp.
SETTLED_NS = 2 * 10**9
_READS = 3
_PLAIN_READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK


class Changed(Exception):
    """A file is no longer what the manifest says."""

    def __init__(self, path: bytes) -> None:
        super().__init__(path)
        self.path = path


class Snapshot:
    def __init__(self, src: bytes, spool: str) -> None:
        self._root = src.rstrip(b"/") + b"/"
        self._spool = spool
        self._copies: dict[bytes, int] = {}  # where each piece is in the spool
        self.manifest: Manifest = {}
        self.warnings: list[str] = []
        self.special: list[bytes] = []

    @classmethod
    def take(
        cls,
        request: Request,
        spool: str,
        progress: Progress,
        restless: Collection[bytes] = (),
        *,
        to_share: bool = False,
    ) -> Snapshot:
        """`restless` files are copied whatever their size."""
        snapshot, began = cls(request.src, spool), time.time_ns()
        selection = Selection(request)
        snapshot.warnings, snapshot.special = selection.warnings, sorted(selection.special)
        try:
            with open(spool, "wb") as copies:
                snapshot._fill(selection.paths, began, copies, progress, restless, to_share)
        except OSError as error:
            error.filename = error.filename or spool
            raise unreadable(error) from None
        return snapshot

    @classmethod
    def shared(cls, request: Request, spool: str, progress: Progress) -> Snapshot:
        """The first host's worker takes it, and the others read that."""
        with open(spool + ".snapshot", "a+b") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            file.seek(0)
            if data := file.read():
                snapshot = cls(request.src, spool)
                snapshot.manifest, snapshot._copies, snapshot.warnings, snapshot.special = pickle.loads(data)
            else:
                snapshot = cls.take(request, spool, progress, to_share=True)
                file.write(pickle.dumps((snapshot.manifest, snapshot._copies, snapshot.warnings, snapshot.special)))
        return snapshot

    def _fill(
        self,
        paths: dict[bytes, os.stat_result],
        began: int,
        copies: BinaryIO,
        progress: Progress,
        restless: Collection[bytes],
        to_share: bool,
    ) -> None:
        memo = Memo("digests", self._root)
        before = manifest.parse(memo.read())  # for each path, its stamp and its entry
        known: Manifest = {}
        entries: Manifest = {}
        unread = []
        for path, facts in paths.items():
            if stat.S_ISREG(facts.st_mode):
                row = before.get(path, b"")
                stamp, _bar, entry = row.partition(b"|")
                if stamp == manifest.stamp(facts) and path not in restless:
                    known[path], entries[path] = row, entry
                else:
                    unread.append(path)
            elif stat.S_ISDIR(facts.st_mode):
                entries[path] = manifest.entry(FOLDER, facts.st_mode | 0o700)  # or nothing could be put in it
            else:
                with suppress(FileNotFoundError):
                    entries[path] = manifest.link_entry(os.readlink(self._root + path))

        copied, room = set(restless), COPIED_BYTES
        for group in (unread, list(known) if to_share else []):
            for path in sorted(group, key=lambda path: paths[path].st_size):
                if paths[path].st_size <= room:
                    room -= paths[path].st_size
                    copied.add(path)
        unread += copied & known.keys()
        done, total = 0, sum(paths[path].st_size for path in unread)

        def count(length: int) -> None:
            nonlocal done
            done += length
            progress("Reading", min(done, total), total)

        for path in sorted(unread):
            entries.pop(path, None)
            if read := self._read_file(path, copies, path in copied, count):
                entries[path], facts = read
                if max(facts.st_ctime_ns, facts.st_mtime_ns) < began - SETTLED_NS:
                    known[path] = manifest.stamp(facts) + b"|" + entries[path]
        self.manifest = manifest.in_order(entries)
        if known != before:
            memo.write(manifest.dump(known))

    def _read_file(
        self, path: bytes, copies: BinaryIO, copy: bool, count: Callable[[int], None]
    ) -> tuple[bytes, os.stat_result] | None:
        """Its entry, and how it was before the read. None if it has gone."""
        for attempt in range(_READS):
            try:
                descriptor = os.open(self._root + path, _PLAIN_READ)
            except (FileNotFoundError, NotADirectoryError):
                return None
            try:
                facts, digests, size = os.fstat(descriptor), [], 0
                if not stat.S_ISREG(facts.st_mode):
                    return None
                while size < facts.st_size and size % PIECE_BYTES == 0:
                    if not (data := _read_at(descriptor, size, min(PIECE_BYTES, facts.st_size - size))):
                        break
                    digests.append(manifest.digest(data))
                    if (copy or attempt) and digests[-1] not in self._copies:
                        self._copies[digests[-1]] = copies.tell()
                        copies.write(data)
                    size += len(data)
                    count(len(data))
                if manifest.stamp(os.fstat(descriptor)) == manifest.stamp(facts):
                    break
            finally:
                os.close(descriptor)
        else:
            self.warnings.append(f"{shown([path])} kept changing while it was read, and is uploaded as it then was.")
        return manifest.entry(FILE, facts.st_mode, size, b"".join(digests)), facts

    def read(self, piece: bytes, path: bytes, offset: int, length: int) -> bytes:
        """A piece of the file `path`, as the manifest has it."""
        is_copied = piece in self._copies
        try:
            descriptor = os.open(self._spool if is_copied else self._root + path, _PLAIN_READ)
            try:
                data = _read_at(descriptor, self._copies.get(piece, offset), length)
            finally:
                os.close(descriptor)
        except OSError:
            raise Changed(path) from None
        if not is_copied and manifest.digest(data) != piece:
            raise Changed(path)
        return data


def _read_at(descriptor: int, offset: int, length: int) -> bytes:
    """Less only at the end of the file."""
    data = os.pread(descriptor, length, offset)
    while len(data) < length and (more := os.pread(descriptor, length - len(data), offset + len(data))):
        data += more
    return data
