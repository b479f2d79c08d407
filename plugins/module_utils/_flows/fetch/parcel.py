# SPDX-License-Identifier: GPL-3.0-or-later
"""The host's end of a transfer: the next pieces of the files that the controller asks for, one parcel at a time.

A large parcel is a temporary file, which the controller takes with the connection's own file transfer. That runs as
the login, which under `become` could not read the files themselves. A small one travels in the module's result.
"""

from __future__ import annotations

import base64
import hashlib
import io
import json
import os
import stat
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, BinaryIO

from ..._system import files
from ..._system.quantities import KIB, MIB

FOLDERS = ("/tmp", "/dev/shm")
PREFIX = "gpulease-parcel-"
SMALL = 256 * KIB
_MOST_IN_A_RESULT = 4 * MIB
_LARGEST_MESSAGE = 512 * MIB
_ABANDONED_AFTER = 120


def encode(message: Any) -> str:
    """As one plain word, which no template, mask or encoding on the way can alter."""
    return base64.b64encode(zlib.compress(json.dumps(message).encode(), 1)).decode()


def decode(word: str) -> Any:
    return json.loads(zlib.decompressobj().decompress(base64.b64decode(word), _LARGEST_MESSAGE))


def spelt(path: str) -> str:
    """A path's bytes as text, whatever the two machines' encodings are."""
    return os.fsencode(path).decode("latin-1")


def answer(word: str) -> dict[str, Any]:
    """`want` has a path, an offset and an end (None: its size now) for each file; `sum` has a path and a size."""
    request = decode(word)
    if "sum" in request:
        try:
            with _open(request["sum"][0]) as file:
                return {"sum": checksum(file, request["sum"][1])}
        except OSError:
            return {"sum": None}
    if request["name"] and request["budget"] > SMALL:
        for folder in FOLDERS:
            with suppress(OSError):  # full, or not for the login to read
                return _as_file(os.path.join(folder, PREFIX + os.path.basename(request["name"])), request)
    data = io.BytesIO()
    pieces = _pack(request["want"], min(request["budget"], _MOST_IN_A_RESULT), data)
    return {"pieces": encode(pieces), "data": base64.b64encode(data.getvalue()).decode()}


def checksum(file: BinaryIO, size: int) -> str:
    digest = hashlib.sha256()
    for block in blocks(file, size):
        digest.update(block)
    return digest.hexdigest()


def blocks(file: BinaryIO, size: int) -> Iterator[bytes]:
    while size > 0 and (block := file.read(min(size, MIB))):
        size -= len(block)
        yield block


def sweep() -> None:
    """Remove our parcels that a killed controller has left."""
    for folder in FOLDERS:
        for path in (os.path.join(folder, name) for name in files.list_folder(folder) if name.startswith(PREFIX)):
            with suppress(OSError):
                facts = os.lstat(path)
                if facts.st_uid == os.geteuid() and time.time() - facts.st_mtime > _ABANDONED_AFTER:
                    os.unlink(path)


def _as_file(path: str, request: dict[str, Any]) -> dict[str, Any]:
    files.remove(path)
    room = os.statvfs(os.path.dirname(path))
    budget = min(request["budget"], room.f_bavail * room.f_frsize // 2)
    if budget < min(request["budget"], _MOST_IN_A_RESULT):
        raise OSError("no room")
    try:
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            if request["reader"] not in (None, os.geteuid()):
                _let_read(file.fileno(), request["reader"])
            return {"pieces": encode(_pack(request["want"], budget, file)), "folder": os.path.dirname(path)}
    except OSError:
        files.remove(path)
        raise


def _let_read(descriptor: int, uid: int) -> None:
    """What `setfacl -m u:UID:r` does: entries for the owner, that user, the group, the mask and the rest."""
    entries = ((0x01, 6, -1), (0x02, 4, uid), (0x04, 0, -1), (0x10, 4, -1), (0x20, 0, -1))
    acl = b"".join(struct.pack("<HHI", tag, rights, who & 0xFFFFFFFF) for tag, rights, who in entries)
    os.setxattr(descriptor, "system.posix_acl_access", struct.pack("<I", 2) + acl)


def _pack(wanted: list[list[Any]], budget: int, parcel: BinaryIO) -> list[dict[str, Any]]:
    pieces = []
    for path, offset, end in wanted:
        piece: dict[str, Any] = {"length": 0}
        for block in _read(path, offset, end, budget, piece):
            parcel.write(block)
            piece["length"] += len(block)
        pieces.append(piece)
        budget -= piece["length"]
        if budget <= 0:
            break
    return pieces


def _read(path: str, offset: int, end: int | None, most: int, piece: dict[str, Any]) -> Iterator[bytes]:
    """Notes the file's size and time before and after, by which the controller knows one that is being written."""
    try:
        with _open(path) as file:
            facts = os.fstat(file.fileno())
            piece["before"] = [facts.st_size, facts.st_mtime_ns]
            file.seek(offset)
            yield from blocks(file, min(most, (facts.st_size if end is None else end) - offset))
            facts = os.fstat(file.fileno())
            piece["after"] = [facts.st_size, facts.st_mtime_ns]
    except (FileNotFoundError, NotADirectoryError):
        piece["gone"] = True
    except OSError as error:
        piece["error"] = error.strerror


def _open(path: str) -> BinaryIO:
    """A job may have put a link or a pipe in its place, or a link in a folder's."""
    wanted = path.encode("latin-1")
    descriptor = os.open(wanted, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    opened = os.readlink(b"/proc/self/fd/%d" % descriptor)
    if not stat.S_ISREG(os.fstat(descriptor).st_mode) or os.path.dirname(opened) != os.path.dirname(wanted):
        os.close(descriptor)
        raise FileNotFoundError(path)
    return open(descriptor, "rb")
