# SPDX-License-Identifier: GPL-3.0-or-later
"""What llm_pause can act on: an owner, with the servers in it."""

from __future__ import annotations

import os
from typing import Any

from ..._probe.model import Owner
from ..._servers.api import Api
from ..._servers.recognise import program_of
from ..._system import processes
from ..._system.text import printable
from .arguments import Entry

OWN_WORK = "it is a lease's own work"


class Server:
    def __init__(self, pid: int, kind: str | None, pids: set[int]) -> None:
        self.pid, self.kind, self.pids = pid, kind, pids
        # Taken now: by the time of a signal, a pid may be another process's.
        self.identities = list(filter(None, map(processes.identify, sorted(pids))))
        self.container: dict[str, Any] | None = None  # what inspect says of the one it runs in
        self.entry: Entry | None = None  # the item of `servers` that has its key or health URL
        self.trouble: str | None = None  # why its API is of no use
        self.memo: dict[str, Any] = {}
        self.busy = False
        self.counts = False  # it can be asked whether it is busy
        self._api: Api | None = None

    @property
    def name(self) -> str:
        return self.kind or process_name(self.pid)

    @property
    def api(self) -> Api:
        if self._api is None:
            from ..._servers.reach import adapter

            self._api = adapter(self.kind, self.pid)
        return self._api


class Target:
    def __init__(self, kind: str, key: str, label: str, owner: Owner) -> None:
        self.kind = kind  # of the step that stops it: unit, container or process
        self.key, self.label, self.owner = key, label, owner
        self.servers: list[Server] = []
        self.pids: set[int] = set()
        self.unit: dict[str, str] = {}  # what systemd says
        self.container: dict[str, Any] | None = None  # a step's reference to it
        self.names = {f"label:{label}"}  # what `servers` and `protect` can call it
        self.held: dict[str, int] = {}  # by device, chosen or not
        self.unknown = False  # it uses a chosen device, but nobody says how much of it
        self.named = False  # in `servers`, and not just by its kind
        self.excluded: str | None = None  # why it must be left alone
        self.no_stop: str | None = None
        self.no_unload: str | None = None
        self.stop_fields: dict[str, Any] = {}
        self.way: str | None = None  # unload or stop, while it is in play
        self.why: str | None = None  # why it is not
        self.not_with: set[str] = set()  # its dependants that have steps of their own
        self.spare = False  # its models are unloaded: only a need justifies stopping it
        self.done = False  # this call has stopped it

    def held_on(self, device_ids: list[str]) -> int:
        return sum(self.held.get(device_id, 0) for device_id in device_ids)

    @property
    def recognised(self) -> list[Server]:
        return [server for server in self.servers if server.kind]

    @property
    def reloads(self) -> bool:
        return any(server.api.reloads() for server in self.recognised)

    @property
    def busy(self) -> bool:
        return any(server.busy for server in self.servers)

    def why_left(self, device_ids: list[str]) -> str:
        if why := self.excluded or self.why:
            return why
        if self.held_on(device_ids):
            return "enough is free without it"
        if self.unknown:
            return "how much it holds is unknown, which is no reason to stop it"
        return "it holds memory only on other devices" if self.held else "it holds no memory there"

    def view(self, device_ids: list[str]) -> dict[str, Any]:
        first = self.servers[0] if self.servers else None
        uid = processes.uid(first.pid) if first else self.owner.uid
        return {
            "name": self.label,
            "server": first.kind if first else None,
            "pid": first.pid if first else None,
            "user": None if uid is None else processes.user_name(uid),
            "held_bytes": None if self.unknown else self.held_on(device_ids),
        }

    def left_view(self, device_ids: list[str]) -> dict[str, Any]:
        return {**self.view(device_ids), "why": self.why_left(device_ids)}


def process_name(pid: int) -> str:
    """Its program or script."""
    process = processes.stat(pid)
    name = os.path.basename(program_of(processes.argv(pid))[0]) or (process.name if process else "")
    return printable(name, 60)


def process_names(pid: int) -> set[str]:
    process = processes.stat(pid)
    return {f"process:{process_name(pid)}", f"process:{process.name}"} if process else set()


def unit_names(unit: str) -> set[str]:
    return {f"unit:{unit}", f"unit:{unit.removesuffix('.service')}"}
