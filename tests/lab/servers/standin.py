# SPDX-License-Identifier: GPL-3.0-or-later
"""What the stand-in servers share: routing, simulated memory, a log of requests, and faults. See README.md."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote, urlsplit

ROUTES = []
in_flight = []


def fault():
    """What is wrong now. Through the file, a test can change that later, also for a server that was started again."""
    with suppress(KeyError, FileNotFoundError), open(os.environ["STANDIN_FAULT_FILE"]) as file:
        return file.read()
    return os.environ.get("STANDIN_FAULT")


def option(*names, default=None):
    for at, word in enumerate(sys.argv):
        name, equals, value = word.partition("=")
        if name in names:
            return value if equals else [*sys.argv, ""][at + 1]
    return default


def version(newest):
    """The release that it acts as: its text, and its first two numbers."""
    text = os.environ.get("STANDIN_VERSION", newest)
    return text, tuple(map(int, text.split(".")[:2]))


def route(method, path):
    """A path that ends in * is a prefix. The function returns a body, or a status and a body."""

    def add(function):
        ROUTES.append((method, path, function))
        return function

    return add


class Memory:
    """SIMGPU_MEMORY, or another variable's amount. Outside a lab host it is unset, and nothing is taken."""

    def __init__(self, variable="SIMGPU_MEMORY"):
        self.specs, self.held, self._handle = os.environ.get(variable), False, None

    def take(self):
        if self.specs and not self._handle:
            sys.path.append("/opt/lab/sim")
            import simgpu

            self._handle = simgpu.take(self.specs, drain=float(os.environ.get("SIMGPU_DRAIN", 0)))
        self.held = True
        return self

    def free(self):
        if self._handle and fault() != "keeps-memory":
            self._handle = self._handle.free()
        self.held = False


class Worker:
    """A child with a title of its own that holds the memory, as an engine core or a shard does."""

    def __init__(self, title, *variables):
        here = os.path.dirname(os.path.abspath(__file__))
        self.child = subprocess.Popen(
            [title, os.path.join(here, "standin.py"), title],
            executable=sys.executable,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env={**os.environ, "PYTHONHOME": sys.base_prefix},
        )
        self.tell("take", *variables)

    def tell(self, verb, *variables):
        print(verb, *variables, file=self.child.stdin, flush=True)
        if not self.child.stdout.readline():
            sys.exit("the worker died")


@contextmanager
def working(request):
    """A request in flight, for the `seconds` in its body."""
    in_flight.append(request)
    try:
        yield
        time.sleep(float(request.json.get("seconds", 0)))
    finally:
        in_flight.remove(request)


class Request(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        self.route, self.query = unquote(url.path), dict(parse_qsl(url.query))
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.json = json.loads(self.body or "{}")
        self.key = self.headers.get("Authorization", "").removeprefix("Bearer ")
        _log(self.command, self.path, self.body.decode())
        if fault() == "hangs":
            time.sleep(3600)
        wrong = {"nonsense": ["<nonsense>", 7], "unhealthy": (503, "loading")}
        with suppress(ConnectionError):
            self._answer(wrong.get(fault()) or self.server.gate(self) or self._dispatch())

    do_POST = do_PUT = do_GET

    def _dispatch(self):
        for method, path, function in ROUTES:
            if method == self.command and (self.route.startswith(path[:-1]) if "*" in path else self.route == path):
                return function(self)
        return 404, {"error": "not found"}

    def _answer(self, answer):
        if answer is not None:
            status, body = answer if isinstance(answer, tuple) else (200, answer)
            data = body if isinstance(body, bytes) else (body if isinstance(body, str) else json.dumps(body)).encode()
            self.send_response(status)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def log_message(self, *_):
        pass


def serve(host, port, gate=lambda request: None, at_exit=lambda: None, at_start=lambda: None):
    """`gate` can answer in place of the route, as a check of the key does. A socket from systemd is used if given."""
    if fault() == "dies":
        sys.exit("cannot load the model")
    while fault() == "loading":
        time.sleep(0.01)
    inherited = os.environ.get("LISTEN_PID") == str(os.getpid())
    server = ThreadingHTTPServer((host, int(port)), Request, bind_and_activate=False)
    if inherited:
        server.socket = socket.socket(fileno=3)
    elif host.startswith("/"):
        server.socket = socket.socket(socket.AF_UNIX)
        server.socket.bind(host)
        server.socket.listen(64)
    else:
        server.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        server.socket.bind((host, int(port)))
        server.socket.listen(64)
    server.gate = gate

    def leave(*_):
        while fault() == "stops-late":
            time.sleep(0.01)
        at_exit()
        os._exit(0)

    signal.signal(signal.SIGTERM, signal.SIG_IGN if fault() == "ignores-term" else leave)
    threading.Thread(target=at_start, daemon=True).start()
    print(f"listening on {host}:{server.socket.getsockname()[1]}", flush=True)
    server.serve_forever()


def open_zeromq(family, address):
    """A socket between a server's own processes. It greets whoever connects, and speaks no HTTP."""
    listener = socket.socket(family)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.bind(address)
    listener.listen()

    def greet():
        while True:
            with listener.accept()[0] as peer, suppress(OSError):
                peer.sendall(b"\xff\0\0\0\0\0\0\0\x01\x7f")
                peer.recv(4096)
                _log("ZEROMQ", "was sent something else")

    threading.Thread(target=greet, daemon=True).start()


def _log(*words):
    if log := os.environ.get("STANDIN_LOG"):
        with open(log, "a") as file:
            print(*words, file=file)


def _be_a_worker(title):
    with open("/proc/self/comm", "w") as name:
        name.write(title[:15])
    parts = {}
    for line in sys.stdin:  # it ends with its parent
        verb, *variables = line.split()
        for variable in variables:
            getattr(parts.setdefault(variable, Memory(variable)), verb)()
        print("done", flush=True)


if __name__ == "__main__":
    _be_a_worker(sys.argv[1])
