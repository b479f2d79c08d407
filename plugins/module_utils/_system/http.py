# SPDX-License-Identifier: GPL-3.0-or-later
"""One HTTP request to one socket, bounded in time and size. It knows no proxies and follows no redirects."""

from __future__ import annotations

import re
import socket
from collections.abc import Callable, Mapping
from typing import NamedTuple

from . import clock

MOST_BYTES = 16 << 20
_MOST_HEAD_BYTES = 64 << 10


class NoAnswer(Exception):
    """The message completes 'the server ...'."""


class Address(NamedTuple):
    host: str  # an address, a name or, with no port, the path of a Unix socket
    port: int | None = None
    tls: bool = False
    verify: bool = False  # a server that was found by its own socket needs no certificate


class Response(NamedTuple):
    status: int
    body: bytes


def request(
    address: Address,
    method: str,
    path: str,
    *,
    body: bytes | None = None,
    headers: Mapping[str, str] | None = None,
    timeout: float,
    enough: Callable[[bytes], object] | None = None,
) -> Response:
    """`timeout` covers the whole exchange. An endless stream is read until `enough` accepts the body so far."""
    deadline = clock.now() + timeout

    def left() -> float:
        if (seconds := deadline - clock.now()) <= 0:
            raise socket.timeout
        return seconds

    host = f"[{address.host}]" if ":" in address.host else address.host
    fields = {"Host": f"{host}:{address.port}" if address.port else "localhost", "Connection": "close"}
    if body is not None:
        fields.update({"Content-Type": "application/json", "Content-Length": str(len(body))})
    lines = [f"{method} {path} HTTP/1.1", *(f"{k}: {v}" for k, v in {**fields, **(headers or {})}.items())]
    if not all(line.isprintable() for line in lines):
        raise NoAnswer("cannot be sent a request with control characters")
    try:
        with _connect(address, left) as connection:
            connection.settimeout(left())
            connection.sendall("\r\n".join([*lines, "", ""]).encode() + (body or b""))
            return _read(_Reader(connection, left), enough)
    except socket.timeout:
        raise NoAnswer(f"did not answer within {timeout:.2g}s") from None
    except (OSError, UnicodeError) as error:
        raise NoAnswer(f"cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})") from None


def _connect(address: Address, left: Callable[[], float]) -> socket.socket:
    if address.port is None:
        connection = socket.socket(socket.AF_UNIX)
    else:
        connection = socket.create_connection((address.host, address.port), left())
    try:
        connection.settimeout(left())
        if address.port is None:
            connection.connect(address.host)
        if address.tls:
            import ssl

            context = ssl.create_default_context()
            if not address.verify:
                context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
            return context.wrap_socket(connection, server_hostname=address.host if address.port else None)
    except BaseException:
        connection.close()
        raise
    return connection


class _Reader:
    def __init__(self, connection: socket.socket, left: Callable[[], float]) -> None:
        self._connection, self._left = connection, left
        self._data = bytearray()
        self._total = 0

    def more(self) -> bool:
        self._connection.settimeout(self._left())
        chunk = self._connection.recv(1 << 16)
        self._data += chunk
        self._total += len(chunk)
        if self._total > MOST_BYTES:
            raise NoAnswer(f"answered with more than {MOST_BYTES >> 20} MiB")
        return bool(chunk)

    def until(self, end: bytes) -> bytes:
        while end not in self._data:
            if len(self._data) > _MOST_HEAD_BYTES or not self.more():
                raise NoAnswer("did not answer in HTTP" if self._total else "closed the connection")
        return self.take(self._data.index(end) + len(end))

    def take(self, count: int) -> bytes:
        while len(self._data) < count:
            if not self.more():
                raise NoAnswer("broke off its answer")
        taken = bytes(self._data[:count])
        del self._data[:count]
        return taken

    def some(self) -> bytes:
        return self.take(len(self._data)) if self._data or self.more() else b""


def _read(reader: _Reader, enough: Callable[[bytes], object] | None) -> Response:
    head = reader.until(b"\r\n\r\n").lower()
    if not (first := re.match(rb"http/1\.[01] ([1-5]\d\d)", head)):
        raise NoAnswer("did not answer in HTTP")
    status, chunked = int(first[1]), re.search(rb"\ntransfer-encoding: *chunked", head)
    if not chunked and (length := re.search(rb"\ncontent-length: *(\d{1,18})", head)):
        return Response(status, reader.take(int(length[1])))
    body = bytearray()
    while status not in (204, 304) and (part := _chunk(reader) if chunked else reader.some()):
        body += part
        if enough and enough(bytes(body)):
            break
    return Response(status, bytes(body))


def _chunk(reader: _Reader) -> bytes:
    if not (size := re.match(rb"[0-9a-fA-F]{1,15}", reader.until(b"\r\n"))):
        raise NoAnswer("did not answer in HTTP")
    count = int(size[0], 16)
    return reader.take(count + 2)[:-2] if count else b""
