# SPDX-License-Identifier: GPL-3.0-or-later
"""What an upload is: an entry for each path. The controller and the host share this format.

Paths are bytes, so that no locale can change them. An entry is `KIND MODE SIZE CONTENT`. A link's content is its
target, and a file's is the digests of its pieces in a row.
"""

from __future__ import annotations

import base64
import hashlib
import os
import zlib
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

from ..._system.text import listed, printable

Manifest = dict[bytes, bytes]
FILE, LINK, FOLDER = b"f", b"l", b"d"
# A piece is the most that either side has of a file at once, and the least that travels when it changes.
PIECE_BYTES = 4 << 20
DIGEST_LENGTH = 40


def digest(data: bytes) -> bytes:
    return hashlib.sha256(data).hexdigest()[:DIGEST_LENGTH].encode()


def entry(kind: bytes, mode: int, size: int = 0, content: bytes = b"") -> bytes:
    return b"%s %03o %d %s" % (kind, mode & 0o777, size, content)


def link_entry(target: bytes) -> bytes:
    return entry(LINK, 0o777, 0, target)


def is_folder(entry: bytes) -> bool:
    return entry[:1] == FOLDER


def mode_of(entry: bytes) -> int:
    return int(entry[2:5], 8)


def size_of(entry: bytes) -> int:
    return int(entry.split(b" ", 3)[2])


def content_of(entry: bytes) -> bytes:
    return entry.split(b" ", 3)[3]


def same_content(one: bytes, other: bytes) -> bool:
    return one[:1] == other[:1] and one[6:] == other[6:]


def pieces_of(entry: bytes) -> Iterator[tuple[bytes, int, int]]:
    """The digest, offset and length of each."""
    kind, _mode, size, content = entry.split(b" ", 3)
    if kind == FILE:
        for number, offset in enumerate(range(0, int(size), PIECE_BYTES)):
            at = number * DIGEST_LENGTH
            yield content[at : at + DIGEST_LENGTH], offset, min(PIECE_BYTES, int(size) - offset)


def lengths(entries: Iterable[bytes]) -> dict[bytes, int]:
    """Each piece once, in the order of the entries."""
    return {name: length for entry in entries for name, _offset, length in pieces_of(entry)}


def digests(entries: Iterable[bytes]) -> list[bytes]:
    """The same pieces with repeats and no lengths, at a third of the cost."""
    row = b"".join([entry.rpartition(b" ")[2] for entry in entries if entry[:1] == FILE])
    return [row[at : at + DIGEST_LENGTH] for at in range(0, len(row), DIGEST_LENGTH)]


def stamp(facts: os.stat_result) -> bytes:
    """Whatever changes a file changes this: a program can set the mtime back, but not the ctime."""
    return b"%d %d %d %d" % (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns, facts.st_ino)


def dump(table: Manifest) -> bytes:
    return b"\0".join([*chain.from_iterable(table.items()), b""])


def parse(data: bytes) -> Manifest:
    fields = iter(data.split(b"\0")[:-1])
    return dict(zip(fields, fields))


def in_order(table: Manifest) -> Manifest:
    """A folder comes before what is in it."""
    return {path: table[path] for path in sorted(table)}


def id_of(dumped: bytes) -> str:
    return digest(dumped)[:20].decode()


def shown(paths: Iterable[bytes], most: int = 3) -> str:
    return listed((printable(path.decode(errors="replace"), 200) for path in paths), most)


class Parcel(NamedTuple):
    """What travels in the module's arguments."""

    base: str  # the id of a manifest that the host is thought to have, or empty
    changes: Manifest  # an empty entry is a path that has gone
    pack: bytes

    def wrapped(self) -> str:
        changes = dump(self.changes)
        head = b"%s %d\n" % (self.base.encode(), len(changes))
        return base64.b64encode(zlib.compress(head + changes + self.pack, 1)).decode()

    @classmethod
    def unwrap(cls, text: str) -> Parcel:
        head, _newline, body = zlib.decompress(base64.b64decode(text)).partition(b"\n")
        base, length = head.split(b" ")
        return cls(base.decode(), parse(body[: int(length)]), body[int(length) :])


def changes_from(base: Manifest, new: Manifest) -> Manifest:
    changes = {path: entry for path, entry in new.items() if base.get(path) != entry}
    return {**changes, **dict.fromkeys(base.keys() - new.keys(), b"")}


def with_changes(base: Manifest, changes: Manifest) -> Manifest:
    merged = {**base, **changes}
    return {path: merged[path] for path in sorted(merged) if merged[path]}


def pack_head(pieces: dict[bytes, int]) -> bytes:
    """A pack is this line of digests and lengths, and then those pieces."""
    return b" ".join(b"%s %d" % piece for piece in pieces.items()) + b"\n"
