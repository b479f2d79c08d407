# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's log: bounded on the host, free of secrets, and read in small clean pieces."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from .._system import files
from .._system.masking import Masker
from .._system.quantities import show_size
from .._system.text import printable

# The log and the one before it, `<log>.1`, each hold this much.
FILE_BYTES = 32 << 20
READ_BYTES = 32 << 10
READ_LINES = 200
TAIL_LINES = 20


class Writer:
    def __init__(self, path: str, secrets: Iterable[str] = ()) -> None:
        self._path = path
        self._masker = Masker(secrets)
        # An earlier turn of the run may have written already.
        self._older = os.path.getsize(path + ".1") if os.path.exists(path + ".1") else 0
        self._dropped = dropped_bytes(path) or 0
        self._open()

    def write(self, data: bytes) -> None:
        self._append(self._masker.feed(data))

    def close(self) -> None:
        self._append(self._masker.feed(b"", is_last=True))

    def _open(self) -> None:
        self._file = os.open(self._path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
        self._size = os.fstat(self._file).st_size

    def _append(self, data: bytes) -> None:
        with suppress(OSError):  # on a full disk, lose output rather than stop the job
            if self._size >= FILE_BYTES:
                self._rotate()
            self._size += os.write(self._file, data)

    def _rotate(self) -> None:
        full = self._file
        os.rename(self._path, self._path + ".1")
        self._older, self._dropped = self._size, self._dropped + self._older
        self._open()
        os.close(full)
        with suppress(OSError):
            files.write_slot(self._path + ".dropped", {"bytes": self._dropped})


def dropped_bytes(path: str) -> int | None:
    """How much of the log's beginning is gone. Release 0.1.0 kept no count."""
    return files.read_slot(path + ".dropped").get("bytes") if os.path.exists(path + ".1") else 0


def read(path: str, cursor: str | None, *, to_the_end: bool = False) -> tuple[list[str], str]:
    """The whole lines since `cursor`, and the next cursor. A reader that is far behind skips ahead."""
    inode, _colon, offset = (cursor or "").partition(":")
    start = int(offset) if offset.isdigit() else 0
    try:
        with open(path, "rb") as file:
            facts = os.fstat(file.fileno())
            rotated = bool(inode) and (inode != str(facts.st_ino) or start > facts.st_size)
            start = 0 if rotated else start
            skipped = max(0, facts.st_size - READ_BYTES - start)
            file.seek(start + skipped)
            data = file.read(READ_BYTES)
    except OSError:
        return [], cursor or ""
    if not to_the_end and len(data) < READ_BYTES:
        data = data[: max(data.rfind(b"\n"), data.rfind(b"\r", 0, -1)) + 1]
    lines = _lines(data)
    if rotated or skipped or len(lines) > READ_LINES:
        amount = f"{show_size(skipped)} of output" if skipped and not rotated else "output"
        lines = [f"[{amount} skipped here; see {path}]", *lines[-READ_LINES:]]
    return lines, f"{facts.st_ino}:{start + skipped + len(data)}"


def tail(path: str) -> list[str]:
    data = b""
    for name in (path, path + ".1"):
        with suppress(OSError), open(name, "rb") as file:
            file.seek(max(0, os.fstat(file.fileno()).st_size - (READ_BYTES - len(data))))
            data = file.read(READ_BYTES - len(data)) + data
    return _lines(data)[-TAIL_LINES:]


def _lines(data: bytes) -> list[str]:
    """Of a progress bar that redraws itself, only the last state."""
    rows = re.split(r"\r*\n", data.decode(errors="replace").rstrip("\r"))
    return [printable(row.rpartition("\r")[2]) for row in (rows if rows[-1] else rows[:-1])]
