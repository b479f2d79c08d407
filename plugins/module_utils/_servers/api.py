# SPDX-License-Identifier: GPL-3.0-or-later
"""What we ask of a server. Each kind overrides what it offers; as it stands, this fits any process."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .._system import clock, files, http, processes
from .model import Model
from .sockets import Listener

# For a question. Loading and unloading are given their own time.
ASK_TIMEOUT = 5.0
_LOAD_ROUNDS = 3
NOT_KEPT = "did not load it, or did not keep it"

# For each model's name: None if it is loaded, or else why not, completing 'the server ...'.
Outcome = dict[str, "str | None"]


class ServerError(Exception):
    """The message completes 'the server ...'. It never quotes the server, whose words may hold secrets."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status

    @property
    def refused(self) -> bool:
        """It turned the request away, so it changed nothing."""
        return self.status in (401, 403, 404, 405)


@contextmanager
def checked_answers() -> Iterator[None]:
    """Adapters take answers at their word. One of the wrong shape ends here."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError):
        raise ServerError("gave an answer that makes no sense") from None


class Api:
    PORT: int | None = None
    # Where its command line (--name) and environment (NAME) give each setting, in order of precedence.
    PORT_FROM: Sequence[str] = ("--port",)
    HOST_FROM: Sequence[str] = ("--host",)
    KEY_FROM: Sequence[str] = ("--api-key",)
    TLS_FROM: Sequence[str] = ()
    HEALTH = "/health"
    UNLOADING = "unloaded"  # for people
    UNLOAD_WAITS = False  # unloading lets running requests finish
    LOADS_IN_CHILDREN = False
    SAYS_IF_UNLOADED = True  # `models` is empty after an unload
    LOADS_ANYWAY = False  # a model that a client has loaded first may have other settings
    ASK_ONLY_WITH_CLIENTS = False  # whether it is busy
    FORWARDS = False  # it passes requests on to servers that it runs, and does not count them all
    QUEUES = False  # its work goes on with no client connected

    def __init__(self, pid: int, key: str | None = None) -> None:
        self.pid = pid
        self.argv = processes.argv(pid)
        self.environment = processes.environment(pid) or {}
        self.listener: Listener | None = None  # as the server sees it
        self.address: http.Address | None = None  # as we reach it
        self.given_key = key
        self.holds_unlisted = False  # a pause has found that it may hold more than the driver's list says
        # Anyone can read a command line, but another user's key is not ours to use.
        self.ours = os.geteuid() in (0, processes.uid(pid))

    # What needs no request.

    def setting(self, *names: str) -> str | None:
        for name in names:
            if not name.startswith("-") and self.environment.get(name):
                return self.environment[name]
            for word, following in reversed(list(zip(self.argv, [*self.argv[1:], ""]))):
                option, equals, value = word.partition("=")
                if name.startswith("-") and option.replace("_", "-") == name:
                    return value if equals else following
        return None

    def expected_port(self) -> int | None:
        match = re.search(r"(?:^|:)([0-9]{1,5})/?$", self.setting(*self.PORT_FROM) or "")
        return int(match[1]) if match else self.PORT

    def unix_socket(self) -> str | None:
        """The one that it was told to serve on. Any other is for its own processes."""
        return None

    def key(self) -> str | None:
        return self.given_key or (self.setting(*self.KEY_FROM) if self.ours else None)

    def read_file(self, path: str) -> str:
        """A small file that the server was given. Root reads it only if it is the server's own, or open to all."""
        full = f"/proc/{self.pid}/{'root' if os.path.isabs(path) else 'cwd'}/{path}"
        if not os.path.isfile(full):
            return ""
        facts = os.stat(full)
        allowed = os.geteuid() or processes.uid(self.pid) in (0, facts.st_uid) or facts.st_mode & 0o004
        return (files.read_text(full) or "") if allowed and facts.st_size < 1 << 20 else ""

    def reloads(self) -> bool:
        """Whether a client's request can make it take memory."""
        return False

    def cannot_unload(self, unified: bool) -> str | None:
        return "it has no call to unload a model"

    def unloads_all(self, unified: bool) -> bool:
        return True

    # Questions. None of them may load or wake a model.

    def check_health(self) -> None:
        self.send("GET", self.HEALTH)

    def busy(self) -> bool | None:
        """Whether requests are in flight; None if it does not say."""
        return None

    def models(self) -> list[Model] | None:
        """What is loaded; None if a start loads everything that it ever has."""
        return None

    def ready(self) -> list[str]:
        """The models that have finished loading."""
        return self.names()

    def queued(self) -> int:
        """How many jobs it has accepted that only its memory holds."""
        return 0

    def back_end_ports(self) -> list[int]:
        return []

    def settings(self) -> dict[str, Any]:
        """What was chosen through its API, and a restart forgets."""
        return {}

    def unload_danger(self) -> str | None:
        """Why it must not be unloaded, though it can be."""
        return None

    # Acts.

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        raise ServerError("has no call to unload a model")

    def load(self, model: Model, timeout: float) -> None:
        raise ServerError("has no call to load a model")

    def apply(self, settings: dict[str, Any], just_started: bool) -> None:
        """Put `settings` back. Unless it has just started, what its owner has chosen since stays."""

    def resume(self, models: list[Model], unified: bool, timeout: float) -> Outcome:
        """Undo `unload`, in the same process."""
        return self.reload(models, timeout)

    def reload(self, models: list[Model], timeout: float) -> Outcome:
        """Load each by itself. One can evict another, so the whole list is compared after each round."""
        deadline = clock.now() + timeout
        failed: dict[str, str] = {}
        for number in range(_LOAD_ROUNDS):
            ready = [] if self.LOADS_ANYWAY and number == 0 else self.ready()
            # A failure gets a second try, but not the last round: even a load that fails can evict.
            retry = number == 1 and clock.now() < deadline
            due = [model for model in models if model["name"] not in ready and (retry or model["name"] not in failed)]
            if not due:
                break
            for model in due:
                # One that hangs must not take the others' time.
                share = timeout / len(models) if number == 0 else 0
                try:
                    self.load(model, max(ASK_TIMEOUT, share, deadline - clock.now()))
                    failed.pop(model["name"], None)
                except ServerError as error:
                    failed[model["name"]] = str(error)
        ready = self.ready()
        return {name: None if name in ready else failed.get(name, NOT_KEPT) for name in all_back(models)}

    # For adapters.

    def names(self) -> list[str]:
        return [model["name"] for model in self.models() or []]

    def await_gone(self, models: list[Model], timeout: float) -> None:
        if not clock.wait_for(lambda: {model["name"] for model in models}.isdisjoint(self.names()), timeout):
            raise ServerError(f"still had a model loaded after {timeout:.0f}s")

    def send(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        timeout: float = ASK_TIMEOUT,
        also: Sequence[int] = (),
        key: str | None = None,
        enough: Callable[[bytes], object] | None = None,
    ) -> http.Response:
        """Any status but 2xx and those in `also` is ServerError."""
        if self.address is None:
            raise ServerError("has no socket that can be reached from here")
        key = key or self.key()
        headers = {"Authorization": f"Bearer {key}"} if key else {}
        data = None if method == "GET" else b"" if body is None else json.dumps(body).encode()
        try:
            got = http.request(self.address, method, path, body=data, headers=headers, timeout=timeout, enough=enough)
        except http.NoAnswer as error:
            raise ServerError(str(error)) from None
        if got.status // 100 == 2 or got.status in also:
            return got
        if got.status in (401, 403):
            raise ServerError("does not accept the key" if key else "wants a key (give it in servers)", got.status)
        raise ServerError(f"answered {method} {path.partition('?')[0]} with status {got.status}", got.status)

    def get(self, path: str) -> Any:
        return json.loads(self.send("GET", path).body)

    def gauges(self, *names: str) -> float | None:
        """The sum of these Prometheus metrics; None if it has none of them."""
        text = self.send("GET", "/metrics").body.decode(errors="replace")
        values = re.findall(rf"^(?:{'|'.join(names)})(?:\{{.*\}})? +(\S+)", text, re.MULTILINE)
        return sum(map(float, values)) if values else None


def rows(value: Any) -> list[Any]:
    """A list from an answer. Go writes an empty one as null."""
    if value is not None and not isinstance(value, list):
        raise TypeError
    return value or []


def release(version: object) -> tuple[int, int]:
    """The first two numbers of a version; zeros if it has none."""
    match = re.match(r"v?(\d{1,6})\.(\d{1,6})", str(version))
    return (int(match[1]), int(match[2])) if match else (0, 0)


def all_back(models: list[Model]) -> Outcome:
    return {model["name"]: None for model in models}


def named(name: object) -> Model:
    if not isinstance(name, str) or not 0 < len(name) < 1024:
        raise TypeError
    return {"name": name}


def quoted(name: str) -> str:
    """For a path or a query. Slashes stay."""
    return re.sub(rb"[^\w./:~-]", lambda match: b"%%%02X" % match[0][0], name.encode(errors="replace")).decode()
