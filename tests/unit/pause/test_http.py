# SPDX-License-Identifier: GPL-3.0-or-later
"""The HTTP client against servers that misbehave."""

import socket
import threading
import time
from contextlib import suppress

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._system import http

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def ask(tmp_path):
    """ask(parts) sends a request to a server that answers with these parts."""

    def ask(parts, unix=False, pause=0, timeout=30, path="/x", **options):
        if unix:
            listener = socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX)
        else:
            listener = socket.create_server(("127.0.0.1", 0))

        def serve():
            with suppress(OSError), listener.accept()[0] as client:
                ask.request = client.recv(65536)
                for part in parts:
                    client.sendall(part)
                    time.sleep(pause)

        threading.Thread(target=serve, daemon=True).start()
        with listener:
            address = http.Address(listener.getsockname()) if unix else http.Address(*listener.getsockname())
            return http.request(address, "GET", path, timeout=timeout, **options)

    return ask


def endless(head, part):
    yield head
    while True:
        yield part


@pytest.mark.parametrize(
    "parts",
    [
        [OK + b"Content-Length: 5\r\n\r\nhel", b"lo and more"],
        [OK + b"Transfer-Encoding: chunked\r\n\r\n3;x\r\nhel\r", b"\n2\r\nlo\r\n0\r\n\r\n"],
        [b"HTTP/1.0 200 OK\r\n\r\nhel", b"lo"],
    ],
)
def test_every_framing_is_read(ask, parts):
    assert ask(parts, pause=0.005) == (200, b"hello")


def test_a_unix_socket_is_reached(ask):
    assert ask([OK + b"\r\nhi"], unix=True).body == b"hi"


def test_no_proxy_is_used_and_no_redirect_followed(ask, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", url)
        assert ask([f"HTTP/1.1 302 Found\r\nLocation: {url}\r\n\r\n".encode()]).status == 302
    assert ask.request.startswith(b"GET /x HTTP/1.1\r\n")


@pytest.mark.parametrize("head", [OK, OK + b"\r\n"])
def test_a_trickle_ends_at_the_deadline(ask, head):
    with pytest.raises(http.NoAnswer, match="did not answer within"):
        ask(endless(head, b"x"), pause=0.01, timeout=0.08)


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        (endless(OK + b"\r\n", b"x" * 65536), "more than 16 MiB"),
        (endless(OK, b"x" * 65536), "not answer in HTTP"),
        ([b"SSH-2.0\r\n\r\n"], "not answer in HTTP"),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"], "not answer in HTTP"),
        ([OK + b"Content-Length: 9\r\n\r\nx"], "broke off"),
        ([], "closed the connection"),
    ],
)
def test_a_bad_answer_is_named(ask, parts, problem):
    with pytest.raises(http.NoAnswer, match=problem):
        ask(parts)


def test_a_stream_is_read_only_as_far_as_needed(ask):
    assert b"xxx" in ask(endless(OK + b"\r\n", b"x"), pause=0.001, enough=lambda body: b"xxx" in body).body


def test_a_line_break_cannot_be_sent(ask):
    with pytest.raises(http.NoAnswer, match="control characters"):
        ask([], headers={"Authorization": "a\r\nb: c"})
