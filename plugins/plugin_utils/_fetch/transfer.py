# SPDX-License-Identifier: GPL-3.0-or-later
"""Move files from a host, in parcels, so that memory and spare disk space stay bounded. Private to this collection."""

from __future__ import annotations

import errno
import os
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any, BinaryIO

from ...module_utils._flows.fetch import parcel
from ...module_utils._system.errors import Failure
from ...module_utils._system.quantities import MIB, show_duration, show_size
from .courier import Courier
from .destination import Destination

# A parcel is sized to take about _PACE seconds, which is how often progress shows.
FIRST_PARCEL, LARGEST_PARCEL = 16 * MIB, 256 * MIB
_SMALLEST_PARCEL = MIB
_PACE = 5.0
_MOST_FILES = 10_000
_TRIES = 3


@dataclass
class File:
    name: bytes
    source: str
    size: int
    mtime: int
    mode: int
    have: int = 0
    changing: bool = False
    tries: int = 0


class Transfer:
    def __init__(self, courier: Courier, destination: Destination, say: Callable[[list[str]], None]) -> None:
        self._courier, self._destination, self._say = courier, destination, say
        self._queue: deque[File] = deque()
        self.arrived: list[File] = []
        self.vanished: list[bytes] = []
        self.restless: list[bytes] = []  # rewritten during each try
        self.problems: list[tuple[bytes, str]] = []
        self.moved = 0

    def run(self, wanted: list[File]) -> None:
        """Small files go first: a full disk or a lost link then costs a checkpoint, and not the figures too."""
        self._queue.extend(sorted(wanted, key=lambda file: file.size))
        for file in wanted:
            with suppress(OSError):
                file.have = os.path.getsize(self._draft(file))
        if self._left() > FIRST_PARCEL:
            self._say([f"Fetching {show_size(self._left())}."])
        budget, began = FIRST_PARCEL, time.monotonic()
        shown = began
        while self._queue:
            before = time.monotonic()
            self._round(budget)
            now = time.monotonic()
            fitting = int(budget * min(4.0, _PACE / max(now - before, 0.001)))
            budget = max(_SMALLEST_PARCEL, min(LARGEST_PARCEL, fitting))
            if self._queue and self.moved and now - shown >= _PACE:
                shown, rate, left = now, self.moved / (now - began), self._left()
                amounts = f"{show_size(self.moved)} of {show_size(self.moved + left)}"
                self._say([f"Fetched {amounts} at {show_size(rate)}/s; {show_duration(round(left / rate))} to go."])

    @contextmanager
    def writing(self, name: bytes) -> Iterator[None]:
        """A name that cannot be written here does not stop the others. A full disk does."""
        try:
            yield
        except OSError as error:
            if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EROFS):
                self._destination.drop_drafts(keep=set())
                raise
            in_the_way = error.errno in (errno.ENOTEMPTY, errno.EEXIST)
            self.problems.append((name, "a folder here has its name" if in_the_way else str(error.strerror)))

    def _left(self) -> int:
        return sum(file.size - file.have for file in self._queue)

    def _draft(self, file: File) -> str:
        return self._destination.draft(file.name, file.size, file.mtime)

    def _round(self, budget: int) -> None:
        asked, total = [], 0
        for file in islice(self._queue, _MOST_FILES):
            asked.append(file)
            total += file.size - file.have
            if total >= budget:
                break
        want = [[file.source, file.have, file.size if file.have else None] for file in asked]
        with self._courier.bring(want, min(budget, max(2 * total, parcel.SMALL))) as (pieces, data):
            if not 0 < len(pieces) <= len(asked):
                raise ValueError("pieces that were not asked for")
            unfinished, offset = [], 0
            for piece in pieces:
                file = self._queue.popleft()
                data.seek(offset)
                offset += piece["length"]
                with self.writing(file.name):
                    if not self._take(file, piece, data):
                        unfinished.append(file)
            self._queue.extendleft(reversed(unfinished))

    def _take(self, file: File, piece: dict[str, Any], data: BinaryIO) -> bool:
        """Whether we have done with this file."""
        if piece.get("gone"):
            self.vanished.append(file.name)
            return True
        if "error" in piece:
            self.problems.append((file.name, f"{piece['error']}, on the host"))
            return True
        if not file.have:  # it may have changed since it was listed
            file.size, file.mtime = map(int, piece["before"])
        file.changing |= not piece["before"] == piece["after"] == [file.size, file.mtime]
        if not 0 <= piece["length"] <= file.size - file.have:
            raise ValueError("more than a file's size")
        self._require_room(file)
        with open(self._draft(file), "ab" if file.have else "wb") as draft:
            written = sum(map(draft.write, parcel.blocks(data, piece["length"])))
        if written != piece["length"]:
            raise ValueError("a short parcel")
        file.have += written
        self.moved += written
        if file.have < file.size and written:
            return False
        if file.have < file.size or (file.changing and not self._is_as_on_host(file)):
            return self._start_again(file)
        self._destination.put_file(file.name, self._draft(file), file.mtime, file.mode)
        self.arrived.append(file)
        return True

    def _require_room(self, file: File) -> None:
        needed = file.size - file.have
        if needed > MIB and (free := self._destination.free_bytes()) is not None and needed > free:
            raise Failure(
                "fetch_failed",
                f"No space for {os.fsdecode(file.name)} in {self._destination.folder}: it needs {show_size(needed)},"
                f" and the disk has {show_size(free)} free. Make room or choose another destination, and fetch again.",
            )

    def _is_as_on_host(self, file: File) -> bool:
        """A file that only grew still begins with what we have. One that was rewritten would be a mix."""
        with open(self._draft(file), "rb") as draft:
            return parcel.checksum(draft, file.size) == self._courier.checksum(file.source, file.size)

    def _start_again(self, file: File) -> bool:
        os.unlink(self._draft(file))
        file.have, file.changing, file.tries = 0, False, file.tries + 1
        if file.tries == _TRIES:
            self.restless.append(file.name)
        return file.tries == _TRIES
