# SPDX-License-Identifier: GPL-3.0-or-later
"""The uploads that a host has received: their manifests, and packs with their content.

An upload is staged once every piece of its manifest is in a pack. Nothing else says so, so that can never be untrue.
"""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from itertools import accumulate, chain, repeat

from ..._system import files
from ..._system.quantities import GIB
from . import manifest
from .manifest import Manifest

# A playbook may be waiting with any earlier upload, and the host cannot know. So they are kept within these bounds.
KEPT_SECONDS = 7 * 86400
KEPT_UPLOADS = 50
KEPT_BYTES = 4 * GIB  # of content that the latest lacks


class Damaged(Exception):
    """A pack was not what it said, as after a power cut. It has been dropped."""


def replace(path: str, parts: Iterable[bytes], *, sync: bool = False) -> None:
    """All or nothing, for the holder of the work folder's lock."""
    draft = os.path.join(os.path.dirname(path), ".draft")
    try:
        with open(draft, "wb") as file:
            file.writelines(parts)
            if sync:
                file.flush()
                os.fsync(file.fileno())
        os.rename(draft, path)
    finally:
        files.remove(draft)


class Stock:
    def __init__(self, books: str) -> None:
        self._manifests = os.path.join(books, "manifests")
        self._packs = os.path.join(books, "packs")
        self._open: tuple[str, int] | None = None
        self._read_packs()

    def _read_packs(self) -> None:
        self.places: dict[bytes, tuple[str, int, int]] = {}  # of each piece: its pack, offset and length
        self._sizes: dict[str, int] = {}
        for name in _names(self._packs):
            self._index(os.path.join(self._packs, name))

    def _index(self, pack: str) -> None:
        with suppress(ValueError, FileNotFoundError), open(pack, "rb") as file:
            head = file.readline()
            words = head.split()
            lengths = list(map(int, words[1::2]))
            size = self._sizes[pack] = os.fstat(file.fileno()).st_size
            if len(head) + sum(lengths) == size:
                self.places.update(zip(words[::2], zip(repeat(pack), accumulate(chain([len(head)], lengths)), lengths)))

    def load(self, upload: str) -> Manifest | None:
        data = files.read_bytes(os.path.join(self._manifests, upload))
        return manifest.parse(data) if data is not None and manifest.id_of(data) == upload else None

    def keep(self, upload: str, dumped: bytes) -> bool:
        """Whether it is new. Either way it is now the latest."""
        path = os.path.join(self._manifests, upload)
        is_new = files.read_bytes(path) != dumped
        if is_new:
            os.makedirs(self._manifests, exist_ok=True)
            replace(path, [dumped])
        os.utime(path, ns=(time.time_ns(),) * 2)  # finer than the kernel's own stamps
        return is_new

    def add(self, pack: bytes) -> None:
        path = self._path_for(pack[: pack.index(b"\n") + 1])
        replace(path, [pack])
        self._index(path)

    def take(self, delivered: str) -> None:
        """From Ansible's temporary folder, which may be another user's or on another disk."""
        with open(delivered, "rb") as file:
            path = self._path_for(file.readline())
            facts = os.fstat(file.fileno())
        if facts.st_uid == os.geteuid() and facts.st_dev == os.stat(self._packs).st_dev:
            shutil.move(delivered, path)
        else:
            with open(delivered, "rb") as file:
                replace(path, iter(lambda: file.read(1 << 20), b""))
            with suppress(OSError):
                os.unlink(delivered)
        self._index(path)

    def _path_for(self, head: bytes) -> str:
        os.makedirs(self._packs, exist_ok=True)
        return os.path.join(self._packs, manifest.id_of(head))

    def read(self, piece: bytes) -> bytes:
        pack, offset, length = self.places[piece]
        if self._open is None or self._open[0] != pack:
            self.close()
            self._open = (pack, os.open(pack, os.O_RDONLY))
        data = os.pread(self._open[1], length, offset)
        if manifest.digest(data) != piece:
            os.unlink(pack)
            self.close()
            self._read_packs()
            raise Damaged
        return data

    def close(self) -> None:
        if self._open:
            os.close(self._open[1])
            self._open = None

    def sync(self, upload: str) -> None:
        """For an upload that must wait, perhaps through a reboot."""
        for path in (*self._sizes, os.path.join(self._manifests, upload)):
            with suppress(FileNotFoundError), open(path, "rb") as file:
                os.fsync(file.fileno())

    def prune(self, latest: Manifest, pinned: Collection[str | None]) -> None:
        """It reads every manifest, so it waits until a bound is well passed. The `pinned` uploads always stay."""
        now, names = time.time(), _names(self._manifests)
        ages = sorted((now - os.path.getmtime(os.path.join(self._manifests, name)), name) for name in names)
        spare = sum(self._sizes.values()) - 2 * KEPT_BYTES
        too_much = spare > 0 and spare > 2 * sum(map(manifest.size_of, latest.values()))
        if not too_much and len(ages) <= KEPT_UPLOADS * 1.5 and ages[-1][0] <= KEPT_SECONDS + 86400:
            return
        live, extra = set(manifest.digests(latest.values())), 0
        for number, (age, name) in enumerate(ages):
            within = number < KEPT_UPLOADS and age <= KEPT_SECONDS
            older = self.load(name) if within or name in pinned else None
            more = (set(manifest.digests((older or {}).values())) - live) & self.places.keys()
            size = sum(self.places[piece][2] for piece in more)
            if older is not None and (extra + size <= KEPT_BYTES or name in pinned):
                live |= more
                extra += size
            else:
                os.unlink(os.path.join(self._manifests, name))
        self._repack(live)

    def _repack(self, live: set[bytes]) -> None:
        """Drop each pack that is mostly unused, after copying out the rest."""
        used: dict[str, dict[bytes, int]] = {pack: {} for pack in self._sizes}
        for piece, (pack, _offset, length) in self.places.items():
            if piece in live:
                used[pack][piece] = length
        for pack, pieces in sorted(used.items(), key=lambda item: len(item[1])):
            head = manifest.pack_head(pieces)
            if not pieces:
                files.remove(pack)
            elif (len(head) + sum(pieces.values())) * 2 < self._sizes[pack]:
                replace(self._path_for(head), chain([head], map(self.read, pieces)), sync=True)
                files.remove(pack)
        self.close()
        self._read_packs()


def _names(folder: str) -> list[str]:
    return [name for name in files.list_folder(folder) if not name.startswith(".")]
