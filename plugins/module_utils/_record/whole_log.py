# SPDX-License-Identifier: GPL-3.0-or-later
"""All that the host has of a job's log, in pieces that each fit in a module's result."""

from __future__ import annotations

import base64
import os
import zlib
from contextlib import ExitStack, suppress
from typing import NamedTuple, TypedDict

from . import joblog

# Compressed. The time that Ansible takes to read a result grows with the square of its size.
PIECE_BYTES = 3 << 20
_BLOCK = 1 << 20
_HEAD = 256


class Span(NamedTuple):
    """What is still to be sent of one file. A rotation renames files, and the next one can get the same inode."""

    inode: int
    head: int  # a checksum of its first bytes
    start: int
    end: int


class Piece(TypedDict):
    data: str  # zlib, then base64
    is_first: bool  # also when the log was rotated away under the reader, who must then start again
    rest: list[Span]
    dropped_bytes: int | None


def piece(path: str, rest: list[Span], last_lines: int | None) -> Piece:
    """The first piece, or the one after that which gave `rest`. What a job writes in between is left out."""
    with ExitStack() as opened:
        found: dict[int, int] = {}
        for name in (path, path + ".1"):  # in this order, a rotation in between gives one file twice, and skips none
            with suppress(FileNotFoundError):
                file = opened.enter_context(open(name, "rb", buffering=0)).fileno()
                found[os.fstat(file).st_ino] = file
        is_first = not rest or not all(
            one.inode in found and _head(found[one.inode], one.end) == one.head for one in rest
        )
        dropped = joblog.dropped_bytes(path)
        if is_first:
            sizes = {inode: os.fstat(file).st_size for inode, file in reversed(found.items())}
            rest = [Span(inode, _head(found[inode], size), 0, size) for inode, size in sizes.items()]
            if last_lines and (ending := _last_lines(found, rest, last_lines)):
                rest, dropped = ending, 0
        data, rest = _pack(found, rest)
    return {"data": base64.b64encode(data).decode(), "is_first": is_first, "rest": rest, "dropped_bytes": dropped}


def _head(file: int, size: int) -> int:
    return zlib.crc32(os.pread(file, min(size, _HEAD), 0))


def _last_lines(found: dict[int, int], spans: list[Span], wanted: int) -> list[Span] | None:
    """None if there are no more lines than that."""
    skip = 1  # the very last byte ends a line, and begins none
    for number, span in reversed(list(enumerate(spans))):
        for end in range(span.end - skip, 0, -_BLOCK):
            start = max(0, end - _BLOCK)
            block = os.pread(found[span.inode], end - start, start)
            if (count := block.count(b"\n")) >= wanted:
                first = start + len(block.rsplit(b"\n", wanted)[0]) + 1
                return [span._replace(start=first), *spans[number + 1 :]]
            wanted -= count
        skip = 0 if span.end else skip
    return None


def _pack(found: dict[int, int], spans: list[Span]) -> tuple[bytes, list[Span]]:
    packer, data, spans = zlib.compressobj(1), b"", list(spans)
    while spans and len(data) < PIECE_BYTES:
        span = spans.pop(0)
        block = os.pread(found[span.inode], min(_BLOCK, span.end - span.start), span.start)
        data += packer.compress(block)
        if block and span.start + len(block) < span.end:
            spans.insert(0, span._replace(start=span.start + len(block)))
    return data + packer.flush(), spans
