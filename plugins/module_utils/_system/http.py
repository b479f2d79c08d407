# SPDX-License-Identifier: GPL-3.0-or-later
"""One HTTP request to one socket, bounded in time and size. It knows no proxies and follows no redirects."""

from __future__ import annotations

import io
import socket
import ssl
import string
from collections.abc import Callable, Mapping
from http.client import HTTPConnection, HTTPException
from typing import Any, NamedTuple
from urllib.parse import quote

from . import clock

MOST_BYTES = 16 << 20
_BYTES_AT_A_TIME = 64 << 10


class NoAnswer(Exception):
    """The message completes 'the server ...'. It quotes neither the request nor the answer, which can hold a key."""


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
    fields = {"Host": _host_field(address), "Connection": "close"}
    if body is not None:
        fields["Content-Type"] = "application/json"
    fields.update(headers or {})
    if not all(text.isprintable() for text in (method, path, *fields, *fields.values())):
        raise NoAnswer("cannot be sent a request with control characters")
    target = quote(path, safe=string.punctuation)  # only spaces, and what is not ASCII
    encoded = {name: value.encode() for name, value in fields.items()}
    try:
        with _connect(address, deadline) as connection:
            client = HTTPConnection("localhost")  # never looked up: it is given its socket and its Host
            client.sock = wire = _Wire(connection, deadline)
            client.request(method, target, body, encoded)
            return _read(client, wire, enough)
    except socket.timeout:
        raise NoAnswer(f"did not answer within {timeout:.2g}s") from None
    except (OSError, UnicodeError) as error:
        raise NoAnswer(f"cannot be reached ({getattr(error, 'strerror', None) or type(error).__name__})") from None


def _host_field(address: Address) -> str:
    if address.port is None:
        return "localhost"
    if ":" in address.host:
        return f"[{address.host}]:{address.port}"
    return f"{address.host}:{address.port}"


def _seconds_until(deadline: float) -> float:
    seconds = deadline - clock.now()
    if seconds <= 0:
        raise socket.timeout
    return seconds


def _connect(address: Address, deadline: float) -> socket.socket:
    if address.port is None:
        connection = socket.socket(socket.AF_UNIX)
    else:
        connection = socket.create_connection((address.host, address.port), _seconds_until(deadline))
    try:
        connection.settimeout(_seconds_until(deadline))
        if address.port is None:
            connection.connect(address.host)
        if address.tls:
            context = ssl.create_default_context()
            if not address.verify:
                context.check_hostname = False
                context.verify_mode = ssl.CERT_NONE
            return context.wrap_socket(connection, server_hostname=address.host if address.port else None)
    except BaseException:
        connection.close()
        raise
    return connection


class _Wire(io.RawIOBase):
    """The socket as http.client sees it. A socket's own timeout starts anew with every byte, so it is no deadline."""

    def __init__(self, connection: socket.socket, deadline: float) -> None:
        self._connection = connection
        self._deadline = deadline
        self.received = 0
        self.ended = False

    def sendall(self, data: bytes) -> None:
        self._connection.settimeout(_seconds_until(self._deadline))
        self._connection.sendall(data)

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self, _BYTES_AT_A_TIME)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        self._connection.settimeout(_seconds_until(self._deadline))
        count = self._connection.recv_into(buffer)
        self.received += count
        self.ended = count == 0
        if self.received > MOST_BYTES:
            raise NoAnswer(f"answered with more than {MOST_BYTES >> 20} MiB")
        return count

    def close(self) -> None:
        """http.client closes its socket before it reads the body. `request` closes the real one."""


def _read(client: HTTPConnection, wire: _Wire, enough: Callable[[bytes], object] | None) -> Response:
    try:
        response = client.getresponse()
    except HTTPException:
        raise NoAnswer("did not answer in HTTP" if wire.received else "closed the connection") from None
    if wire.ended:  # within the headers, which http.client lets pass
        raise NoAnswer("broke off its answer")
    body = bytearray()
    try:
        while part := response.read1(_BYTES_AT_A_TIME):
            body += part
            if enough and enough(bytes(body)):
                return Response(response.status, bytes(body))
    except HTTPException:
        raise NoAnswer("broke off its answer" if wire.ended else "did not answer in HTTP") from None
    if response.length:  # what Content-Length still promises
        raise NoAnswer("broke off its answer")
    return Response(response.status, bytes(body))
