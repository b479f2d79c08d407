# SPDX-License-Identifier: GPL-3.0-or-later
"""The options of llm_pause, checked."""

from __future__ import annotations

import pwd
import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any, NamedTuple

from ..._servers.recognise import KINDS, SPELLINGS
from ..._system.errors import bad_argument
from ..._system.quantities import Size
from .. import options, selectors

# In `servers`, this stands for every recognised server.
AUTO = "auto"
_URL = r"(https?)://(\[[0-9A-Fa-f:.]+\]|[A-Za-z0-9._-]{1,253})(?::([0-9]{1,5}))?([/?][!-~]*)?"


class Entry(NamedTuple):
    """One item of `servers` or `protect`."""

    field: str  # one of the selectors; `name` is any of them but a port
    value: str
    uid: int | None = None
    key: str | None = None
    health_url: list[Any] | None = None  # the fields of an Address, then the path
    stop: tuple[str, ...] = ()  # with `start`, or neither
    start: tuple[str, ...] = ()

    def matches(self, names: Iterable[str]) -> bool:
        """`names` are like `unit:ollama.service`."""
        pairs = [name.split(":", 1) for name in names]
        if self.uid is not None and ["uid", str(self.uid)] not in pairs:
            return False
        fields = ["kind", "unit", "container", "pid", "label"] if self.field == "name" else [self.field]
        if self.field == "name" and self.value not in KINDS:
            fields.append("process")
        return any(
            value == self.value or (self.field == "name" and fnmatchcase(value, self.value))
            for field, value in pairs
            if field in fields
        )


class Settings(NamedTuple):
    need: Size | None
    servers: list[Entry]
    protect: list[Entry]
    method: str
    exclusive: bool
    drain_timeout: float
    grace: float
    health_timeout: float
    by_hand: bool = False  # what this account has started since the lease began is the lease's own work

    @property
    def restricted(self) -> bool:
        return bool(self.servers) and Entry("kind", AUTO) not in self.servers


def parse(params: dict[str, Any]) -> Settings:
    health_timeout = options.duration(params, "health_timeout")
    if not health_timeout:
        raise bad_argument("health_timeout", "no server answers in no time. Give a longer one.")
    return Settings(
        options.size(params, "need"),
        _entries(params["servers"], "servers", ["user", "key", "health_url", "stop", "start"]),
        _entries(params["protect"], "protect", ["user"]),
        params["method"],
        params["exclusive"],
        options.duration(params, "drain_timeout"),
        options.duration(params, "grace"),
        health_timeout,
    )


def _entries(value: object, option: str, extras: Sequence[str]) -> list[Entry]:
    return [_entry(selector, option) for selector in selectors.parse(value, option, extras)]


def _entry(selector: selectors.Selector, option: str) -> Entry:
    """Errors never repeat a key or a URL."""
    field, value, extras = selector.field, selector.value.strip(), selector.extras
    spelt = {**SPELLINGS, "all": AUTO}.get(value.lower(), value.lower())
    if field in ("name", "kind") and (spelt in KINDS or (spelt, option) == (AUTO, "servers")):
        field, value = "kind" if spelt == AUTO else field, spelt
    elif "{" in value:
        raise bad_argument(option, "a name has a '{' in it. Give a mapping as a mapping, not as text.")
    elif field == "kind":
        raise bad_argument(option, f"{value!r} is not a kind of server. The kinds are {', '.join(KINDS)}.")
    elif field in ("pid", "port") and not re.fullmatch("[1-9][0-9]{0,8}", value):
        raise bad_argument(option, f"{value!r} is not a {field}.")
    elif not value or value.startswith("-") or not value.isprintable() or len(value) > 255:
        raise bad_argument(option, f"{value[:80]!r} is not the name of a server, unit, container or process.")
    stop, start = (_command(extras.get(name), f"{option}.{name}") for name in ("stop", "start"))
    if bool(stop) != bool(start):
        raise bad_argument(option, f"{value!r} has only one of stop and start. Give both.")
    uid, key, url = _uid(extras.get("user"), option), _key(extras.get("key")), _url(extras.get("health_url"))
    entry = Entry(field, value, uid, key, url, stop, start)
    if value == AUTO and entry != Entry("kind", AUTO):
        raise bad_argument(option, f"{AUTO} stands for every recognised server, and takes no other field.")
    return entry


def _command(value: object, option: str) -> tuple[str, ...]:
    """Text is for a shell. A list is a program and its arguments."""
    if options.blank(value):
        return ()
    if isinstance(value, (list, tuple)):
        return tuple(options.text(word, option) for word in value)
    if value == "A COMMAND":  # as our own advice has it
        raise bad_argument(option, "put the command in place of 'A COMMAND'.")
    return ("/bin/sh", "-c", options.text(value, option))


def _uid(user: object, option: str) -> int | None:
    if options.blank(user):
        return None
    name = options.text(user, f"{option}.user")
    try:
        return (pwd.getpwuid(int(name)) if name.isdecimal() else pwd.getpwnam(name)).pw_uid
    except (KeyError, OverflowError):
        raise bad_argument(f"{option}.user", f"this host has no user {name!r}.") from None


def _key(key: object) -> str | None:
    if options.blank(key):
        return None
    if isinstance(key, bool) or not isinstance(key, (str, int)) or not re.fullmatch("[ -~]{1,8192}", str(key).strip()):
        raise bad_argument("servers.key", "a key is one line of ASCII text. If it looks like a number, quote it.")
    return str(key).strip()


def _url(url: object) -> list[Any] | None:
    if options.blank(url):
        return None
    match = re.fullmatch(_URL, str(url).strip().partition("#")[0])
    if not match or not 0 < int(match[3] or 1) < 1 << 16:
        raise bad_argument("servers.health_url", "write it like http://localhost:8080/health, with no user name.")
    tls, host = match[1] == "https", match[2].strip("[]")
    local = host in ("localhost", "127.0.0.1", "::1")
    return [host, int(match[3] or (443 if tls else 80)), tls, not local, "/" + (match[4] or "").removeprefix("/")]
