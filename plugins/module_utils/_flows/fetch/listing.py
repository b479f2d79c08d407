# SPDX-License-Identifier: GPL-3.0-or-later
"""What a fetch's patterns match on the host."""

from __future__ import annotations

import fnmatch
import os
import pwd
import stat
from contextlib import suppress
from typing import NamedTuple

from ..._record.work_folder import IN_CONTAINER
from ..._system import files


class Entry(NamedTuple):
    name: str  # under the destination
    kind: str  # file, folder or link
    source: str  # where it is on the host; for a link, what it says
    size: int
    mtime: int  # in nanoseconds
    mode: int


class Listing:
    def __init__(self, start: str, mounted: str | None) -> None:
        """Patterns begin at `start`. `mounted` is the folder that a container saw as /work."""
        self._start = os.path.realpath(start)
        self._mounted = mounted and os.path.realpath(mounted)
        self.entries: dict[str, Entry] = {}
        self.closed: set[str] = set()  # what the account may not read

    def add(self, pattern: str) -> bool:
        """Whether it matched anything."""
        name, path, pattern = self._anchor(pattern)
        found = [(name, path)]
        parts = [part for part in pattern.split("/") if part not in ("", ".")]
        while parts and parts[-1] == "**":  # a folder comes with all that is in it
            parts.pop()
        for part in parts:
            found = [match for name, path in found if _is_folder(path) for match in self._match(name, path, part)]
        found = [(name, path) for name, path in found if os.path.lexists(path)]
        for name, path in found:
            self._take(name, path)
        return bool(found)

    def _anchor(self, pattern: str) -> tuple[str, str, str]:
        """The name and the path of the folder where it starts, and the rest of it."""
        if pattern == "~" or pattern.startswith("~/"):
            home = pwd.getpwuid(os.geteuid()).pw_dir
            return home.strip("/"), os.path.realpath(home), pattern[1:]
        if self._mounted and _is_within(pattern, IN_CONTAINER):
            path = self._on_host(pattern)
            start = self._start if _is_within(path, self._start) else self._mounted
            return "", start, path[len(start) :]
        return "", "/" if pattern.startswith("/") else self._start, pattern

    def _match(self, name: str, path: str, part: str) -> list[tuple[str, str]]:
        """As in a shell, a wildcard passes over hidden names. Only a link that is named in full is followed."""
        if part == "**":
            folders = [(name, path)]
            for parent_name, parent in folders:  # it grows as we go
                folders += [child for child in self._match(parent_name, parent, "*") if _is_folder(child[1])]
            return folders
        named = os.path.join(path, part)
        if not os.access(path, os.X_OK):
            self.closed.add(path)
        if not set(part) & set("*?[") or (part != "*" and os.path.lexists(named)):
            return [(os.path.join(name, part), self._followed(named))]
        children = [child for child in self._children(path) if part.startswith(".") or not child.startswith(".")]
        return [(os.path.join(name, child), os.path.join(path, child)) for child in fnmatch.filter(children, part)]

    def _followed(self, path: str) -> str:
        target = files.read_link(path)
        if target is None:
            return path
        real = os.path.realpath(os.path.join(os.path.dirname(path), self._on_host(target)))
        if self._mounted and _is_within(path, self._mounted) and not _is_within(real, self._mounted):
            return path  # a container's link means a file of the container, not of the host
        return real if os.path.exists(real) else path

    def _on_host(self, path: str) -> str:
        if self._mounted and _is_within(path, IN_CONTAINER):
            return self._mounted + path[len(IN_CONTAINER) :]
        return path

    def _children(self, path: str) -> list[str]:
        if not os.access(path, os.R_OK | os.X_OK) and os.path.lexists(path):
            self.closed.add(path)
            return []
        return files.list_folder(path)

    def _take(self, name: str, path: str) -> None:
        pending = [(name, path)]
        while pending:
            name, path = pending.pop()
            if name in self.entries and self.entries[name].kind != "link":
                continue
            with suppress(FileNotFoundError, NotADirectoryError):  # the job may be running
                facts = os.lstat(path)
                kind = {stat.S_IFREG: "file", stat.S_IFDIR: "folder", stat.S_IFLNK: "link"}.get(
                    facts.st_mode & 0o170000
                )
                if kind == "folder":
                    pending += [(os.path.join(name, item), os.path.join(path, item)) for item in self._children(path)]
                if kind == "file" and not os.access(path, os.R_OK) and os.path.lexists(path):
                    self.closed.add(path)
                elif kind and name:
                    source = self._target(path) if kind == "link" else path
                    self.entries[name] = Entry(name, kind, source, facts.st_size, facts.st_mtime_ns, facts.st_mode)

    def _target(self, link: str) -> str:
        """A whole path into the job's folder becomes relative, so that it works in the copy."""
        target = os.readlink(link)
        on_host = self._on_host(target)
        if _is_within(on_host, self._start) and _is_within(link, self._start):
            return os.path.relpath(on_host, os.path.dirname(link))
        return target


def _is_within(path: str, folder: str) -> bool:
    return f"{path}/".startswith(folder.rstrip("/") + "/")


def _is_folder(path: str) -> bool:
    return os.path.isdir(path) and not os.path.islink(path)
