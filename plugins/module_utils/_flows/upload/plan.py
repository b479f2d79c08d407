# SPDX-License-Identifier: GPL-3.0-or-later
"""Which paths of a work folder an upload changes, and which are a job's. It is pure."""

from __future__ import annotations

from collections.abc import Callable

from .manifest import Manifest, is_folder, same_content


class Plan:
    """`wanted` is the upload, `placed` what earlier ones put there, and `found` what is at those paths now.

    `shared` are the paths in `placed` that a job made first, just as an upload then had them. They are never removed,
    and are the job's again once it changes them. `children` lists the paths in a folder.
    """

    def __init__(
        self,
        wanted: Manifest,
        placed: Manifest,
        shared: set[bytes],
        found: Manifest,
        children: Callable[[bytes], list[bytes]],
    ) -> None:
        self._wanted, self._placed, self._found, self._children = wanted, placed, found, children
        self._was_shared = shared
        self.remove: set[bytes] = set()
        self.write: list[bytes] = []  # a folder comes before what is in it
        self.shared = {path for path in shared if path in wanted} | {path for path in wanted if path not in placed}
        self.kept: list[bytes] = []  # a job's, in place of the upload's
        self.left: list[bytes] = []  # no longer uploaded, but changed by a job
        self.clashes: list[bytes] = []
        for path in sorted((placed.keys() - wanted.keys()) & found.keys(), reverse=True):
            if self._may_go(path):
                self.remove.add(path)
            elif path not in shared and not is_folder(placed[path]):
                self.left.append(path)
        for path, entry in wanted.items():
            if found.get(path) != entry:
                self._settle(path, entry)
        self.shared.difference_update(self.write, self.kept)

    def _may_go(self, path: bytes) -> bool:
        """An upload brought it, and a job has added nothing to it."""
        if path not in self._placed or path in self._was_shared:
            return False
        now = self._found[path]
        if not same_content(now, self._placed[path]):
            return False
        return not is_folder(now) or self.remove.issuperset(self._children(path))

    def _settle(self, path: bytes, entry: bytes) -> None:
        now, before = self._found.get(path), self._placed.get(path)
        if now is None:
            self.write.append(path)
        elif is_folder(now) != is_folder(entry):
            if self._may_go(path):
                self.remove.add(path)
                self.write.append(path)
            elif is_folder(now) or any(other.startswith(path + b"/") for other in self._wanted):
                self.clashes.append(path)
            else:
                self.kept.append(path)
        elif before is not None and path not in self._was_shared and is_folder(before) == is_folder(now):
            self.write.append(path)
        elif before is not None and before != entry and same_content(now, before) and not is_folder(now):
            self.write.append(path)  # shared, and the person has changed theirs
        elif same_content(now, entry):
            self.shared.add(path)
        else:
            self.kept.append(path)

    @property
    def changes(self) -> bool:
        return bool(self.remove or self.write)

    def put_right(self) -> list[bytes]:
        """What is written only because a job changed or removed it."""
        return [path for path in self.write if self._placed.get(path) == self._wanted[path]]
