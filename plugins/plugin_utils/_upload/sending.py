# SPDX-License-Identifier: GPL-3.0-or-later
"""Bring a host's stock up to a snapshot, in as few calls as can be."""

from __future__ import annotations

import os
import time
from collections import deque
from collections.abc import Iterator
from typing import Any, NamedTuple, Protocol

from ...module_utils._flows.upload import manifest
from ...module_utils._flows.upload.manifest import PIECE_BYTES, Manifest, Parcel
from ...module_utils._system.errors import Failure
from ...module_utils._system.quantities import KIB, MIB
from .cache import Memo
from .selection import unreadable
from .snapshot import Progress, Snapshot

Result = dict[str, Any]
# Up to this much rides in the module's arguments. More is cheaper as a file.
INLINE_BYTES = 512 * KIB
# A pack is sized to take a few seconds, for the sake of progress. Without sftp, Ansible has all of it in memory.
_PACK_SECONDS = 2.0
_LARGEST_PACK = 32 * MIB
# The host is called to keep what has arrived this often, so a transfer that is cut off loses no more.
_ROUND_SECONDS = 15.0
ROUND_BYTES = 256 * MIB
_TRIES = 3


class Link(Protocol):
    def deliver(self, args: Result) -> Result:
        """Call the module."""

    def put(self, path: str, name: str) -> str | None:
        """Copy a file to where the module can read it, and say where. None if it cannot: earlier ones are gone too."""


class Piece(NamedTuple):
    digest: bytes
    path: bytes
    offset: int
    length: int


def _pieces(entries: Manifest) -> list[Piece]:
    """Each once, in the order in which the host asks for them."""
    found: dict[bytes, Piece] = {}
    for path, entry in entries.items():
        for digest, offset, length in manifest.pieces_of(entry):
            if digest not in found:
                found[digest] = Piece(digest, path, offset, length)
    return list(found.values())


class Sender:
    """`last` remembers what this host was last sent. With that, one call usually has all that the host needs."""

    def __init__(self, link: Link, last: Memo, scratch: str, progress: Progress, *, check_mode: bool) -> None:
        self._link, self._last, self._scratch, self._progress = link, last, scratch, progress
        self._check_mode = check_mode
        self._pack_bytes = PIECE_BYTES
        self._can_put = True
        self.changed = False
        self.sent: dict[bytes, Piece] = {}  # in check mode, what would be

    def send(self, snapshot: Snapshot) -> Result:
        """Returns the module's last result."""
        self._snapshot, wanted = snapshot, snapshot.manifest
        dumped, before = manifest.dump(wanted), self._last.read()
        upload = manifest.id_of(dumped)
        result = self._guess(before, dumped) if before else None
        if result is None or result.get("lacks") == "base":
            result = self._call(Parcel("", wanted, b""))
        if dumped != before and not self._check_mode and not result.get("failed"):
            self._last.write(dumped)
        for _attempt in range(_TRIES):  # the host asks again for a pack that it found damaged
            if result.get("lacks") == "base":
                result = self._call(Parcel("", wanted, b""))
            if not (lacks := result.pop("lacks", None)) or result.get("failed"):
                return result
            asked = [piece for piece, bit in zip(_pieces(wanted), lacks) if bit == "1"]
            if self._check_mode:
                self._note(asked)
                return result
            result = self._transfer(upload, asked)
        if result.get("lacks") and not result.get("failed"):
            raise Failure("upload_failed", "The host keeps losing or damaging what it was sent. Check its disk.")
        return result

    def _guess(self, before: bytes, dumped: bytes) -> Result:
        base = manifest.parse(before) if before != dumped else self._snapshot.manifest
        changes = manifest.changes_from(base, self._snapshot.manifest)
        new = _pieces({path: entry for path, entry in changes.items() if entry})
        if new:
            had = set(manifest.digests(base.values()))
            new = [piece for piece in new if piece.digest not in had]
        if self._check_mode or sum(piece.length for piece in new) > INLINE_BYTES:
            new = []
        result = self._call(Parcel(manifest.id_of(before), changes, b"".join(self._pack(new)) if new else b""))
        if result.get("lacks") != "base":
            self._note(new)
        return result

    def _transfer(self, upload: str, asked: list[Piece]) -> Result:
        queue, done, total = deque(asked), 0, sum(piece.length for piece in asked)
        while True:
            began, done_before, inline = time.monotonic(), done, b""
            packs: list[str] = []
            this_round: list[Piece] = []
            while queue and not inline and time.monotonic() < began + _ROUND_SECONDS:
                pieces = _next_pack(queue, self._pack_bytes if self._can_put else PIECE_BYTES)
                size = sum(piece.length for piece in pieces)
                if self._can_put and size > INLINE_BYTES:
                    if not (delivered := self._put(pieces, size, f"pack-{len(packs)}")):
                        queue.extendleft(reversed(this_round + pieces))
                        packs, this_round, done = [], [], done_before
                        continue
                    packs.append(delivered)
                else:
                    inline = b"".join(self._pack(pieces))
                this_round += pieces
                done += size
                self._progress("Uploading", done, total)
                if done - done_before >= ROUND_BYTES:
                    break
            result = self._call(Parcel(upload, {}, inline), packs)
            self._note(this_round)
            if not queue or result.get("failed") or result.get("lacks") in (None, "base"):
                return result

    def _put(self, pieces: list[Piece], size: int, name: str) -> str | None:
        began = time.monotonic()
        try:
            with open(self._scratch, "wb") as file:
                file.writelines(self._pack(pieces))
        except OSError as error:
            error.filename = self._scratch
            raise unreadable(error) from None
        delivered = self._link.put(self._scratch, name)
        os.unlink(self._scratch)
        self._can_put = delivered is not None
        fitting = size * _PACK_SECONDS / max(time.monotonic() - began, 0.001)
        self._pack_bytes = int(max(PIECE_BYTES, min(_LARGEST_PACK, fitting)))
        return delivered

    def _pack(self, pieces: list[Piece]) -> Iterator[bytes]:
        yield manifest.pack_head({piece.digest: piece.length for piece in pieces})
        for piece in pieces:
            yield self._snapshot.read(*piece)

    def _call(self, parcel: Parcel, packs: list[str] | None = None) -> Result:
        result = self._link.deliver({"parcel": parcel.wrapped(), "packs": packs or []})
        self.changed = self.changed or bool(result.get("changed"))
        return result

    def _note(self, pieces: list[Piece]) -> None:
        self.sent.update((piece.digest, piece) for piece in pieces)


def _next_pack(queue: deque[Piece], room: int) -> list[Piece]:
    pieces = [queue.popleft()]
    room -= pieces[0].length
    while queue and queue[0].length <= room:
        room -= queue[0].length
        pieces.append(queue.popleft())
    return pieces
