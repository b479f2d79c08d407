# SPDX-License-Identifier: GPL-3.0-or-later
"""The recorder's two outputs, each of bounded size."""

from __future__ import annotations

import errno
import fcntl
import os
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from .._record import lock
from .._system import files
from .rows import HEADER, Row, describe, line, merged

_DMON_HEADER = (
    "#Time         gpu     sm    mem    enc    dec    jpg    ofa\n"
    "#HH:MM:SS     Idx      %      %      %      %      %      %\n"
)
# Merging is spread over many samples, so that it leaves no gap.
_ROWS_AT_A_TIME = 4000


class _Output:
    def __init__(self, path: str, header: str) -> None:
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_APPEND, 0o644)
        self.size = 0
        try:
            self.append(header)
        except OSError:
            os.close(self.descriptor)
            os.unlink(path)
            raise

    def append(self, text: str) -> None:
        """All of it or none."""
        data = text.encode()
        if os.write(self.descriptor, data) < len(data):
            os.ftruncate(self.descriptor, self.size)
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self.size += len(data)


def _draft_of(path: str) -> str:
    return path + ".merging"


class CsvFile:
    """Near `limit`, its rows are merged into longer ones until it is half as large. It always covers the whole run."""

    def __init__(self, path: str, limit: int, breaks: Callable[[], list[float]]) -> None:
        self._path, self._limit, self._breaks = path, limit, breaks
        self._output = _Output(path, HEADER)
        self._merging: Iterator[bool] | None = None
        self._covered = 0.0
        self._span = 1 / 16

    def write(self, rows: list[Row]) -> None:
        text = "".join(map(line, rows))
        size = len(text.encode())
        if self._merging is None and self._output.size + size > self._limit * 0.9:
            self._merging = self._merge(size)
        if self._merging:
            merging, self._merging = self._merging, None  # an error ends this attempt
            self._merging = merging if next(merging, False) else None
        if rows and self._output.size + size <= self._limit:
            self._output.append(text)
            self._covered += rows[0].seconds

    def sync(self) -> None:
        os.fsync(self._output.descriptor)

    def _merge(self, sample_bytes: int) -> Iterator[bool]:
        from .reading import read  # here, since most recorders never need csv and datetime in their memory

        reading = True

        def rows() -> Iterator[Row]:
            nonlocal reading
            yield from read(self._path)
            reading = False

        while self._covered / self._span * sample_bytes > self._limit * 0.4:
            self._span *= 2
        files.remove(_draft_of(self._path))
        draft = _Output(_draft_of(self._path), HEADER)
        try:
            for count, row in enumerate(merged(rows(), self._span, self._breaks()), 1):
                draft.append(line(row))
                # Once the reader has finished, a sample that arrived would be lost: so no more pauses.
                if count % _ROWS_AT_A_TIME == 0 and reading:
                    yield True
            os.fsync(draft.descriptor)
            os.rename(_draft_of(self._path), self._path)
            draft, self._output = self._output, draft
            if self._output.size > self._limit * 0.7:  # gaps and breaks left more rows than the span promised
                self._span *= 2
                self._breaks = list if self._span > self._covered else self._breaks
        finally:
            os.close(draft.descriptor)
            files.remove(_draft_of(self._path))


class DmonFile:
    """The columns of `nvidia-smi dmon -s u -o T`. A full file, or an earlier run's, moves to NAME.1."""

    def __init__(self, path: str, limit: int) -> None:
        self._path, self._limit = path, limit
        if lock.is_taken(path):
            raise OSError(errno.EBUSY, "Another recorder is writing it", path)
        self._output = self._begin()

    def _begin(self) -> _Output:
        with suppress(FileNotFoundError):
            os.rename(self._path, self._path + ".1")
        output = _Output(self._path, _DMON_HEADER)
        with suppress(OSError):  # not every shared file system has locks
            fcntl.flock(output.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        return output

    def write(self, rows: list[Row]) -> None:
        text = "".join(map(_dmon_line, rows))
        if self._output.size + len(text) > self._limit:
            full, self._output = self._output, self._begin()
            os.close(full.descriptor)
        self._output.append(text)

    def sync(self) -> None:
        os.fsync(self._output.descriptor)


def _dmon_line(row: Row) -> str:
    values = (describe(row.label)["index"], row.utilization, row.memory_activity, None, None, None, None)
    cells = "".join("      -" if value is None else f"{value:7.0f}" for value in values)
    return f" {time.strftime('%H:%M:%S', time.localtime(row.time))} {cells}\n"
