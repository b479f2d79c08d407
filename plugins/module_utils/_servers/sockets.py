# SPDX-License-Identifier: GPL-3.0-or-later
"""Which sockets a process listens on, and who is connected to them, from /proc."""

from __future__ import annotations

import os
import socket
import sys
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from .._system import files

_ESTABLISHED, _LISTENING = "01", "0A"


class Listener(NamedTuple):
    host: str  # an address or, with no port, a path
    port: int | None
    inode: int
    uid: int | None

    @property
    def everywhere(self) -> bool:
        return self.host in ("0.0.0.0", "::")


def listeners(pid: int) -> list[Listener]:
    """All those in the process's network, whoever has them."""
    found = [
        Listener(*_address(row[1]), int(row[9]), int(row[7]))
        for row in _tcp(pid, "tcp", "tcp6")
        if row[3] == _LISTENING
    ]
    return found + [Listener(row[7], None, int(row[6]), None) for row in _unix(pid) if row[3] == "00010000"]


def inodes(pids: Iterable[int]) -> set[int]:
    """Of the sockets that these processes have open, as far as this account may look."""
    links = (files.read_link(f"/proc/{pid}/fd/{fd}") for pid in pids for fd in files.list_folder(f"/proc/{pid}/fd"))
    return {int(link[8:-1]) for link in links if link and link.startswith("socket:[")}


def has_clients(pid: int, listener: Listener) -> bool:
    if listener.port is None:
        return any(row[7] == listener.host and row[3] != "00010000" for row in _unix(pid))
    port = f":{listener.port:04X}"
    return any(
        row[3] == _ESTABLISHED and row[1].endswith(port) for row in _tcp(pid, "tcp6" if ":" in listener.host else "tcp")
    )


def network_of(pid: int) -> int | None:
    """A number for its network namespace. Unlike ns/net, it can be had for another user's process."""
    try:
        return os.stat(f"/proc/{pid}/net/tcp").st_ino
    except OSError:
        return None


def in_our_network(pid: int) -> bool:
    return network_of(pid) == network_of(os.getpid())


def _tcp(pid: int, *tables: str) -> Iterator[list[str]]:
    for name in tables:
        lines = (files.read_text(f"/proc/{pid}/net/{name}") or "").split("\n")[1:]
        yield from (row for row in map(str.split, lines) if len(row) > 9)


def _unix(pid: int) -> Iterator[list[str]]:
    lines = os.fsdecode(files.read_bytes(f"/proc/{pid}/net/unix") or b"").split("\n")[1:]
    rows = (line.split(None, 7) for line in lines)
    return (row for row in rows if len(row) == 8 and row[6].isdecimal() and not row[7].startswith("@"))


def _address(text: str) -> tuple[str, int]:
    host, _colon, port = text.partition(":")
    packed = b"".join(int(host[at : at + 8], 16).to_bytes(4, sys.byteorder) for at in range(0, len(host), 8))
    return socket.inet_ntop(socket.AF_INET if len(packed) == 4 else socket.AF_INET6, packed), int(port, 16)
