# SPDX-License-Identifier: GPL-3.0-or-later
"""The facts that pausing reasons about: an owner, with the servers in it. None of them changes once it is made."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..._probe.model import CPU, Owner
from ..._record.step_types import CommandStop, ContainerRef, LauncherMemo, ProcessStop, ServerView, UnitStop
from ..._servers.api import Api
from ..._servers.model import ServerMemo
from ..._system.processes import Identity
from .arguments import Entry

OWN_WORK = "it is a lease's own work"


class Server(NamedTuple):
    pid: int
    kind: str | None  # None: it is no recognised server, but was named in `servers`
    pids: frozenset[int]  # with its workers
    identities: tuple[Identity, ...]  # taken at once: by the time of a signal, a pid may be another process's
    api: Api
    container: dict[str, Any] | None = None  # what inspect says of the one it runs in
    home: ContainerRef | None = None  # and what a step keeps of that
    entry: Entry | None = None  # the item of `servers` that has its key or health URL


class Answer(NamedTuple):
    """What one server said when it was asked."""

    memo: ServerMemo
    problem: str | None = None  # why its API is of no use
    busy: bool = False
    counts_requests: bool = False


class Target(NamedTuple):
    kind: str  # of the step that stops it: unit, container, process or command
    key: str
    label: str
    owner: Owner
    user: str | None = None
    servers: tuple[Server, ...] = ()
    pids: frozenset[int] = frozenset()
    others: tuple[Identity, ...] = ()  # its processes that are no server's: launchers, and what else those started
    top: int | None = None  # the process whose start gives all of them back
    launcher: LauncherMemo | None = None
    shell: Identity | None = None  # at whose prompt `top` was typed
    commands: Entry | None = None  # the item of `servers` that has its `stop` and `start`
    unit: Mapping[str, str] = {}  # what systemd says
    container: ContainerRef | None = None
    names: frozenset[str] = frozenset()  # what `servers` and `protect` can call it
    named: bool = False  # in `servers`, and not just by its kind
    excluded: str | None = None  # why it must be left alone
    no_stop: str | None = None  # why it cannot be stopped
    allow: str | None = None  # the item of `servers` that would change that, if we know better than commands
    reloads: bool = False  # a client's request can make it take memory
    could_use: bool = False  # and that could be on the chosen devices
    memory: Mapping[str, int] = {}  # by device, chosen or not
    memory_unknown: bool = False  # it uses a chosen device, but nobody says how much of it
    twice: int = 0  # of `memory`, what is both a unified device's and that of `cpu`
    opened: frozenset[str] = frozenset()  # the devices that it has open, chosen or not
    attached: bool = False  # it has a chosen one open, and can use it
    may_hold: frozenset[str] = frozenset()  # the chosen devices whose hidden memory can be its own
    likely: Mapping[str, int] = {}  # a guess at that, which only says whom to try first
    blocks: bool = False  # it has, or may have, the one context that a chosen device admits

    # The rest is known once it has been examined.
    answers: tuple[Answer, ...] | None = None  # one for each server
    no_unload: str | None = None
    unit_stop: UnitStop | None = None
    process_stop: ProcessStop | None = None
    command_stop: CommandStop | None = None
    sidecars: tuple[ContainerRef, ...] = ()

    def bytes_on(self, device_ids: Iterable[str]) -> int:
        return sum(self.memory.get(device_id, 0) for device_id in device_ids)

    @property
    def held(self) -> dict[str, int]:
        """`memory`, for adding up."""
        return {key: size - (self.twice if key == CPU else 0) for key, size in self.memory.items()}

    @property
    def recognised(self) -> list[Server]:
        return [server for server in self.servers if server.kind]

    @property
    def blind(self) -> bool:
        """Only its own commands can free it, and only measuring afterwards tells how much that frees."""
        return self.kind == "command" and not (self.memory or self.recognised or self.may_hold)

    @property
    def busy(self) -> bool:
        return any(answer.busy for answer in self.answers or ())

    @property
    def loaded(self) -> bool:
        return any(answer.memo["models"] for answer in self.answers or ())

    @property
    def empty(self) -> bool:
        """It says that it has no model loaded."""
        return bool(self.answers) and all(answer.memo["models"] == [] for answer in self.answers or ())

    def view(self, device_ids: list[str]) -> ServerView:
        first = self.servers[0] if self.servers else None
        return {
            "name": self.label,
            "server": first.kind if first else None,
            "pid": first.pid if first else None,
            "user": self.user,
            "held_bytes": None if self.memory_unknown else self.bytes_on(device_ids) - self.twice,
        }
