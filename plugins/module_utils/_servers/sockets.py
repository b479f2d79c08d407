# SPDX-License-Identifier: GPL-3.0-or-later
"""Which sockets a process listens on, and who is connected to them, from /proc."""

from __future__ import annotations

import os
import socket
import struct
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from .._system import files

_ESTABLISHED, _LISTENING = "01", "0A"
# Of sock_diag(7).
_NETLINK_SOCK_DIAG, _BY_FAMILY, _DUMP_REQUEST, _DIAG_INFO = 4, 20, 0x301, 2
# An answer that has been silent for this long is over.
_STREAM_GAP_MS = 1000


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
    # One that was told `localhost` listens on both, and a client may come by either.
    return any(row[3] == _ESTABLISHED and row[1].endswith(port) for row in _tcp(pid, "tcp", "tcp6"))


def is_answering(ports: Collection[int]) -> bool:
    """Whether, in our network, a connection to one of these ports awaits an answer or is receiving one.

    Being connected says nothing: a proxy keeps its connections. Which side spoke last does.
    """
    with suppress(OSError, struct.error):
        for family in (socket.AF_INET, socket.AF_INET6) if ports else ():
            for message in _diagnose(family):
                is_to_them = int.from_bytes(message[6:8], "big") in ports
                if is_to_them and (info := _attribute(message[72:], _DIAG_INFO)) and _is_in_use(info):
                    return True
    return False


def _is_in_use(tcp_info: bytes) -> bool:
    since_sent, since_received = struct.unpack_from("I4xI", tcp_info, 44)  # milliseconds
    packets_in, packets_out = struct.unpack_from("II", tcp_info, 152)  # those with data
    if not packets_in:
        return bool(packets_out)
    return bool(since_sent < since_received or since_received < _STREAM_GAP_MS)


def _diagnose(family: int) -> Iterator[bytes]:
    """An inet_diag_msg, with its tcp_info, for each established connection."""
    query = struct.pack("BBBxI48x", family, socket.IPPROTO_TCP, 1 << _DIAG_INFO - 1, 1 << int(_ESTABLISHED))
    with socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, _NETLINK_SOCK_DIAG) as kernel:
        kernel.settimeout(1)
        kernel.send(struct.pack("IHH8x", 16 + len(query), _BY_FAMILY, _DUMP_REQUEST) + query)
        while data := kernel.recv(1 << 16):
            while data:
                length, kind = struct.unpack_from("IH", data)
                if kind != _BY_FAMILY:  # the end, or an error
                    return
                yield data[16:length]
                data = data[length + 3 & ~3 :]


def _attribute(data: bytes, wanted: int) -> bytes | None:
    while data:
        length, kind = struct.unpack_from("HH", data)
        if kind == wanted:
            return data[4:length]
        data = data[max(4, length + 3 & ~3) :]
    return None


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
