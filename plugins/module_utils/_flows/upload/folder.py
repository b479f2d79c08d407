# SPDX-License-Identifier: GPL-3.0-or-later
"""A work folder's files, and the books on which of them uploads brought. No link in it is ever followed."""

from __future__ import annotations

import errno
import os
import stat
import time
from collections.abc import Callable
from contextlib import suppress
from itertools import chain

from ..._system import files
from . import manifest
from .manifest import FILE, FOLDER, Manifest, is_folder
from .plan import Plan
from .stock import replace

_DRAFT = b".gpulease-draft"
_SHARED = b"="
_UNKNOWN = b"?"
_NEW_FILE = os.O_WRONLY | os.O_CREAT | os.O_EXCL


class Folder:
    def __init__(self, path: str, books: str, *, only_look: bool) -> None:
        self._root = os.fsencode(path) + b"/"
        self._only_look = only_look
        self._placed_file, self._pending_file = os.path.join(books, "placed"), os.path.join(books, "pending")
        fields = (files.read_bytes(self._placed_file) or b"").split(b"\0")[:-1]
        self._placed = dict(zip(fields[::3], fields[1::3]))
        self._stamps = dict(zip(fields[::3], fields[2::3]))
        self._shared = {path for path, stamp in self._stamps.items() if stamp[:1] == _SHARED}
        self._stamps.update({path: self._stamps[path][1:] for path in self._shared})
        # A file can change again within the tick in which its stamp was taken.
        self._sure_before = os.stat(self._placed_file).st_ctime_ns if fields else 0
        self._pending = manifest.parse(files.read_bytes(self._pending_file) or b"")
        self._found: Manifest = {}
        self._has_read = False

    def plan(self, wanted: Manifest) -> Plan:
        self._survey(wanted)
        if self._pending:
            self._recover()
        return Plan(wanted, self._placed, self._shared, self._found, self._children)

    def _survey(self, wanted: Manifest) -> None:
        folders = {b""}
        for path in sorted({**self._placed, **wanted, **self._pending}):
            if path.rpartition(b"/")[0] not in folders:
                continue
            try:
                facts = os.lstat(self._root + path)
            except (FileNotFoundError, PermissionError):
                continue
            if stat.S_ISDIR(facts.st_mode):
                folders.add(path)
                self._found[path] = manifest.entry(FOLDER, facts.st_mode)
                if facts.st_mode & 0o700 != 0o700 and self._is_our_folder(path) and not self._only_look:
                    os.chmod(self._root + path, facts.st_mode | 0o700)
                continue
            stamp = manifest.stamp(facts)
            if self._stamps.get(path) == stamp and facts.st_ctime_ns < self._sure_before:
                self._found[path] = self._placed[path]
            else:
                known = [table[path] for table in (wanted, self._placed, self._pending) if path in table]
                self._found[path] = self._describe(path, facts, known)
                self._stamps[path] = stamp
                self._has_read = True

    def _is_our_folder(self, path: bytes) -> bool:
        return is_folder(self._placed.get(path, b"")) and path not in self._shared

    def _describe(self, path: bytes, facts: os.stat_result, known: list[bytes]) -> bytes:
        if stat.S_ISLNK(facts.st_mode):
            return manifest.link_entry(os.readlink(self._root + path))
        content = _UNKNOWN
        if stat.S_ISREG(facts.st_mode) and facts.st_size in map(manifest.size_of, known):
            with suppress(PermissionError), open(self._root + path, "rb") as file:
                content = b"".join(map(manifest.digest, iter(lambda: file.read(manifest.PIECE_BYTES), b"")))
        return manifest.entry(FILE, facts.st_mode, facts.st_size, content)

    def _children(self, folder: bytes) -> list[bytes]:
        with suppress(PermissionError):
            return [folder + b"/" + name for name in os.listdir(self._root + folder)]
        return [_UNKNOWN]

    def _recover(self) -> None:
        """An apply was cut off. What it had written by then is ours, as is a file that a power cut left empty."""
        for path, entry in self._pending.items():
            now = self._found.get(path, b"")
            if manifest.same_content(now, entry) or (now[:1] == FILE and not manifest.size_of(now)):
                self._placed[path] = now
                self._shared.discard(path)
        if not self._only_look:
            for parent in {os.path.dirname(path) for path in self._pending}:
                if not parent or is_folder(self._found.get(parent, b"")):
                    with suppress(FileNotFoundError):
                        os.unlink(self._root + os.path.join(parent, _DRAFT))
            intact = [path for path in self._stamps if self._found.get(path) == self._placed.get(path)]
            self._save(self._placed, {path: self._stamps[path] for path in intact}, self._shared)

    def files_among(self, placed: set[bytes]) -> list[bytes]:
        return sorted(path for path in placed if not is_folder(self._placed[path]))

    def room_for(self, plan: Plan, wanted: Manifest) -> int:
        """The most bytes that applying adds at any moment: a file and its draft exist side by side."""
        now = most = -sum(manifest.size_of(self._found[path]) for path in plan.remove)
        for path in plan.write:
            now += manifest.size_of(wanted[path])
            most = max(most, now)
            if path in self._found and path not in plan.remove:
                now -= manifest.size_of(self._found[path])
        return most

    def apply(self, plan: Plan, wanted: Manifest, read: Callable[[bytes], bytes]) -> None:
        if plan.write:
            replace(self._pending_file, [manifest.dump({path: wanted[path] for path in plan.write})], sync=True)
        for path in sorted(plan.remove, reverse=True):
            (os.rmdir if is_folder(self._found.pop(path)) else os.unlink)(self._root + path)
        for path in plan.write:
            self._write(path, wanted[path], read)
        kept = set(plan.kept)
        placed = {path: entry for path, entry in wanted.items() if path not in kept} if kept else wanted
        if plan.changes or self._has_read or placed != self._placed:
            self._save(placed, self._stamps, plan.shared)

    def _write(self, path: bytes, entry: bytes, read: Callable[[bytes], bytes]) -> None:
        target = self._root + path
        if is_folder(entry):
            if path not in self._found:
                os.mkdir(target)
            os.chmod(target, manifest.mode_of(entry))
            return
        draft = target[: target.rindex(b"/") + 1] + _DRAFT
        try:
            if entry[:1] == FILE:
                with open(os.open(draft, _NEW_FILE, 0o600), "wb") as file:
                    for piece in manifest.digests([entry]):
                        file.write(read(piece))
                    os.fchmod(file.fileno(), manifest.mode_of(entry))
                if path in self._found:
                    _make_newer(draft, target)
            else:
                os.symlink(manifest.content_of(entry), draft)
            os.rename(draft, target)
        except BaseException:
            with suppress(OSError):
                os.unlink(draft)
            raise
        self._stamps[path] = manifest.stamp(os.lstat(target))

    def _save(self, placed: Manifest, stamps: Manifest, shared: set[bytes]) -> None:
        marked = {**stamps, **{path: _SHARED + stamps.get(path, b"") for path in shared}}
        rows = [(path, entry, marked.get(path, b"")) for path, entry in placed.items()]
        replace(self._placed_file, [b"\0".join([*chain.from_iterable(rows), b""])], sync=True)
        files.remove(self._pending_file)


def _make_newer(draft: bytes, old: bytes) -> None:
    """Python trusts a .pyc while the source has the same size and the same whole second."""
    second = int(os.lstat(old).st_mtime)
    if int(os.lstat(draft).st_mtime) <= second < time.time() + 60:
        os.utime(draft, (second + 1, second + 1))


def remove_tree(top: str) -> None:
    """Also folders that are read-only. It follows no link, and enters no other disk."""
    with suppress(FileNotFoundError):
        disk, pending, emptied = os.lstat(top).st_dev, [top], []
        while pending:
            path = pending.pop()
            facts = os.lstat(path)
            if not stat.S_ISDIR(facts.st_mode):
                os.unlink(path)
                continue
            if facts.st_dev != disk:
                raise OSError(errno.EBUSY, "Something is mounted there", path)
            if facts.st_mode & 0o700 != 0o700:
                os.chmod(path, 0o700)
            emptied.append(path)
            pending += [os.path.join(path, name) for name in os.listdir(path)]
        for path in reversed(emptied):
            os.rmdir(path)
