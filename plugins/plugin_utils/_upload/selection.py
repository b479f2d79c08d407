# SPDX-License-Identifier: GPL-3.0-or-later
"""Which paths of a folder travel. No file is opened here."""

from __future__ import annotations

import os
import stat
import time
from collections import Counter
from typing import NamedTuple

from ...module_utils._flows.upload.manifest import shown
from ...module_utils._system.errors import Failure
from ...module_utils._system.quantities import show_size
from ...module_utils._system.text import counted
from . import git
from .patterns import Patterns

RESULTS = b"gpulease-results"
# Outside git. An environment or a cache is also known by what is in it, since `env` may as well be a package.
_SKIPPED_NAMES = {
    *(b".git", b".hg", b".svn", b".bzr", b".jj", b"_darcs"),
    *(b".venv", b".tox", b".nox", b".pixi", b"node_modules", b"__pypackages__"),
    *(b"__pycache__", b".cache", b".mypy_cache", b".pytest_cache", b".ruff_cache", b".ipynb_checkpoints", b".DS_Store"),
}
_MARKERS = {b"pyvenv.cfg", b"conda-meta", b"CACHEDIR.TAG"}
# Past a limit, counting goes on this long, to name the largest folders.
_COUNT_ON = 2.0


class Request(NamedTuple):
    src: bytes  # absolute, with no link in it
    exclude: list[str]
    skip: list[bytes]  # the same
    max_bytes: int
    max_files: int


class Selection:
    def __init__(self, request: Request) -> None:
        self._request = request
        self._root = request.src.rstrip(b"/") + b"/"
        self._patterns = Patterns(request.exclude)
        self._skip = {path.removeprefix(self._root) for path in request.skip}
        self.paths: dict[bytes, os.stat_result] = {}
        self.warnings: list[str] = []
        self.special: list[bytes] = []  # sockets, pipes and devices
        self._bytes = self._files = 0
        self._give_up_at: float | None = None
        try:
            if not (git.is_in_repository(request.src) and self._ask_git(b"")):
                self._walk(b"")
        except OSError as error:
            raise unreadable(error) from None
        if self._give_up_at is not None:
            raise self._too_large("")

    def _walk(self, top: bytes) -> None:
        """`top` is empty or ends in a slash, as does every `folder` here."""
        pending = [top]
        while pending:
            folder = pending.pop()
            try:
                names = os.listdir(self._root + folder)
            except (FileNotFoundError, NotADirectoryError):
                continue
            if folder != top:
                if b".git" in names and self._ask_git(folder):
                    continue
                if not _MARKERS.isdisjoint(names) and self._patterns.excludes(folder[:-1], True) is None:
                    del self.paths[folder[:-1]]
                    continue
            pending += [folder + name + b"/" for name in names if self._add(folder + name, name in _SKIPPED_NAMES)]

    def _ask_git(self, top: bytes) -> bool:
        """False if it is not git's to say."""
        where = self._root + top
        listed = git.listing(where, self.warnings)
        if listed is None:
            if git.has_repository(where):
                self.warnings.append(f"git does not know {os.fsdecode(where)}.git, so .gitignore is not applied.")
            return False
        if not listed and not git.has_repository(where) and git.ignored(where, [b""]):
            self.warnings.append(f"git ignores all of {os.fsdecode(where)}, so it is uploaded as a folder outside git.")
            return False
        entered = {b"": True}

        def enter(folder: bytes) -> bool:
            if folder not in entered:  # a tracked file's folder may have become a link
                entered[folder] = enter(folder.rpartition(b"/")[0]) and self._add(top + folder, only_folder=True)
            return entered[folder]

        for path in dict.fromkeys(listed):
            if enter(path.rpartition(b"/")[0]) and self._add(top + path):
                inner = top + path + b"/"
                if git.has_repository(self._root + inner) and not self._ask_git(inner):
                    self._walk(inner)
        folders = [folder for folder, is_in in entered.items() if is_in]
        self._note_special(top, folders)
        filled = {b"", *(path.rpartition(b"/")[0] for path in listed if top + path in self.paths)}
        for folder in reversed(folders):  # git knows no empty ones
            if folder in filled:
                filled.add(folder.rpartition(b"/")[0])
            else:
                del self.paths[top + folder]
        environments = [top + os.path.dirname(path) for path in listed if path.endswith(b"/pyvenv.cfg")]
        if travelling := [path for path in environments if path in self.paths]:
            advice = "It will not work on the host: add it to .gitignore."
            self.warnings.append(f"git does not ignore the environment {shown(travelling)}. {advice}")
        return True

    def _note_special(self, top: bytes, folders: list[bytes]) -> None:
        """git lists none of them."""
        found = []
        for folder in folders:
            with os.scandir(self._root + top + folder) as items:
                odd = [item for item in items if not (item.is_file() or item.is_dir() or item.is_symlink())]
            found += [os.path.join(folder, item.name) for item in odd]
        if found:
            for path in set(found) - git.ignored(self._root + top, found):
                self._add(top + path)

    def _add(self, path: bytes, by_default_not: bool = False, *, only_folder: bool = False) -> bool:
        """Take it if it should travel. True if it is a folder that was taken."""
        if path in self._skip or path.rpartition(b"/")[2] == RESULTS:
            return False
        try:
            facts = os.lstat(self._root + path)
        except (FileNotFoundError, NotADirectoryError):
            return False
        kind = stat.S_IFMT(facts.st_mode)
        excluded = self._patterns.excludes(path, kind == stat.S_IFDIR)
        if (by_default_not if excluded is None else excluded) or (only_folder and kind != stat.S_IFDIR):
            return False
        if kind not in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
            self.special.append(path)
            return False
        self.paths[path] = facts
        if kind != stat.S_IFDIR:
            self._files += 1
            self._bytes += facts.st_size if kind == stat.S_IFREG else 0
            if self._files > self._request.max_files or self._bytes > self._request.max_bytes:
                self._give_up_at = self._give_up_at or time.monotonic() + _COUNT_ON
                if time.monotonic() > self._give_up_at:
                    raise self._too_large("at least ")
        return kind == stat.S_IFDIR

    def _too_large(self, roughly: str) -> Failure:
        request = self._request
        sizes = {path: facts.st_size for path, facts in self.paths.items() if not stat.S_ISDIR(facts.st_mode)}
        by_size = self._bytes > request.max_bytes
        parts = _largest(sizes if by_size else dict.fromkeys(sizes, 1))
        largest = [f"{shown([path])} ({show_size(n) if by_size else counted(n, 'file')})" for path, n in parts]
        limits = {f"{show_size(request.max_bytes)}": "train_upload_max_size"} if by_size else {}
        if self._files > request.max_files:
            limits[counted(request.max_files, "file")] = "train_upload_max_files"
        return Failure(
            "upload_too_large",
            f"{shown([request.src])} has {roughly}{show_size(self._bytes)} in {counted(self._files, 'file')} to "
            f"upload, and the limit is {' and '.join(limits)}. The largest: {', '.join(largest)}. "
            f"Leave some out with train_upload_exclude or .gitignore, or raise {' and '.join(limits.values())}.",
        )


def _largest(weights: dict[bytes, int]) -> list[tuple[bytes, int]]:
    """Of the top folders and files. Where one folder inside has nearly all of it, that is named instead."""
    totals: Counter[bytes] = Counter()
    for path, weight in weights.items():
        at = 0
        while at := path.find(b"/", at) + 1:
            totals[path[:at]] += weight
        if b"/" not in path:
            totals[path] = weight
    tops = [(path, total) for path, total in totals.most_common() if b"/" not in path[:-1]][:5]
    found = []
    for top, whole in tops:
        inner = [path for path, total in totals.items() if total >= whole * 0.9 and top.endswith(b"/")]
        deepest = max((path for path in inner if path.startswith(top)), key=len, default=top)
        found.append((deepest, totals[deepest]))
    return [(path, total) for path, total in found if total * 100 >= found[0][1]]


def unreadable(error: OSError) -> Failure:
    what = shown([os.fsencode(error.filename or "a file")])
    advice = "Leave it out with train_upload_exclude." if isinstance(error, PermissionError) else ""
    return Failure("upload_failed", f"Cannot use {what} on the controller: {error.strerror}. {advice}".strip())
