# SPDX-License-Identifier: GPL-3.0-or-later
"""The HTTP client against servers that misbehave."""

import shutil
import socket
import ssl
import subprocess
import threading
import time
import traceback
from contextlib import suppress

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._system import http

OK = b"HTTP/1.1 200 OK\r\n"


@pytest.fixture
def ask(tmp_path):
    """ask(parts) sends a request to a server that answers with these parts."""

    def ask(parts, unix=False, pause=0, timeout=30, path="/x", method="GET", tls=None, verify=False, **options):
        if unix:
            listener = socket.create_server(str(tmp_path / "s"), family=socket.AF_UNIX)
        else:
            listener = socket.create_server(("127.0.0.1", 0))

        def accept():
            client, _unused = listener.accept()
            return tls.wrap_socket(client, server_side=True) if tls else client

        def serve():
            with suppress(OSError), accept() as client:
                ask.request = client.recv(65536)
                while not ask.request.endswith(options.get("body") or b"\r\n\r\n") and (more := client.recv(65536)):
                    ask.request += more
                for part in parts:
                    client.sendall(part)
                    time.sleep(pause)

        threading.Thread(target=serve, daemon=True).start()
        with listener:
            address = http.Address(listener.getsockname()) if unix else http.Address(*listener.getsockname())
            address = address._replace(tls=bool(tls), verify=verify)
            return http.request(address, method, path, timeout=timeout, **options)

    return ask


@pytest.fixture
def self_signed(tmp_path):
    if not shutil.which("openssl"):
        pytest.skip("openssl is needed, to make a certificate")
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=llm"
    subprocess.run([*make.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    return context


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
        [OK + b"Connection: close\r\nContent-Length: 5\r\n\r\n", b"hello"],
    ],
)
def test_every_framing_is_read(ask, parts):
    assert ask(parts, pause=0.005) == (200, b"hello")


def test_a_unix_socket_is_reached(ask):
    assert ask([OK + b"\r\nhi"], unix=True).body == b"hi"


def test_a_certificate_is_checked_only_on_request(ask, self_signed):
    assert ask([OK + b"Content-Length: 2\r\n\r\nhi"], tls=self_signed) == (200, b"hi")
    with pytest.raises(http.NoAnswer, match="certificate verify failed"):
        ask([OK + b"\r\n"], tls=self_signed, verify=True)


def test_the_request_arrives_as_it_was_given(ask):
    answer = [b"HTTP/1.1 204 No Content\r\n\r\n"]
    assert ask(answer, method="POST", path="/a%2Fb?c=d é", body=b"{}", headers={"Key": "ключ"}) == (204, b"")
    first, *fields, _unused, body = ask.request.decode().split("\r\n")
    assert (first, body) == ("POST /a%2Fb?c=d%20%C3%A9 HTTP/1.1", "{}")
    assert {"Content-Type: application/json", "Content-Length: 2", "Key: ключ"} <= set(fields)


def test_no_proxy_is_used_and_no_redirect_followed(ask, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        url = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        monkeypatch.setenv("http_proxy", url)
        assert ask([f"HTTP/1.1 302 Found\r\nLocation: {url}\r\n\r\n".encode()]).status == 302
    assert ask.request.startswith(b"GET /x HTTP/1.1\r\n")


@pytest.mark.parametrize(
    "head",
    [b"HTTP/", OK, OK + b"\r\n", OK + b"Content-Length: 99999\r\n\r\n", OK + b"Transfer-Encoding: chunked\r\n\r\n"],
)
def test_a_trickle_ends_at_the_deadline(ask, head):
    with pytest.raises(http.NoAnswer, match="did not answer within"):
        ask(endless(head, b"1"), pause=0.01, timeout=0.08)


@pytest.mark.parametrize(
    ("parts", "problem"),
    [
        (endless(OK + b"\r\n", b"x" * 65536), "more than 16 MiB"),
        (endless(OK, b"x" * 65536), "not answer in HTTP"),
        ([b"SSH-2.0\r\n\r\n"], "not answer in HTTP"),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n"], "not answer in HTTP"),
        ([OK + b"Content-Length: 9\r\n\r\nx"], "broke off"),
        ([OK + b"Transfer-Encoding: chunked\r\n\r\n9\r\nx"], "broke off"),
        ([OK + b"Content-"], "broke off"),
        (endless(OK, b"Name: value\r\n"), "not answer in HTTP"),
        ([], "closed the connection"),
    ],
)
def test_a_bad_answer_is_named(ask, parts, problem):
    with pytest.raises(http.NoAnswer, match=problem):
        ask(parts)


def test_a_stream_is_read_only_as_far_as_needed(ask):
    assert b"xxx" in ask(endless(OK + b"\r\n", b"x"), pause=0.001, enough=lambda body: b"xxx" in body).body


@pytest.mark.parametrize(
    ("key", "parts", "problem"),
    [("s3cret\r\nb: c", [], "control characters"), ("s3cret", [b"unknown key s3cret\r\n"], "not answer in HTTP")],
)
def test_a_key_is_never_quoted(ask, key, parts, problem):
    with pytest.raises(http.NoAnswer, match=problem) as caught:
        ask(parts, headers={"Authorization": key})
    assert "s3cret" not in "".join(traceback.format_exception(caught.value))
