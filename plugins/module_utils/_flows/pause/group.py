# SPDX-License-Identifier: GPL-3.0-or-later
"""The servers of one owner, while they are being found. survey.py makes a Target of each group."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._probe.model import Owner
from ..._record.step_types import ContainerRef
from ..._servers import reach
from ..._steps.arrival import ports_of
from ..._system import processes
from .arguments import Entry
from .launchers import Line
from .names import process_names
from .target import Server


def server_at(pid: int, kind: str | None, pids: Iterable[int], container: dict[str, Any] | None = None) -> Server:
    family = frozenset(pids)
    return Server(pid, kind, family, identities(family), reach.adapter(kind, pid), container)


def port_of(server: Server) -> int | None:
    address = reach.connect(server.api, server.pids, server.container).address
    return address.port if address else None


def identities(pids: Iterable[int]) -> tuple[processes.Identity, ...]:
    return tuple(filter(None, map(processes.identify, sorted(pids))))


class Group:
    def __init__(self, kind: str, key: str, label: str, owner: Owner, unit: dict[str, str] | None = None) -> None:
        self.kind, self.key, self.label, self.owner, self.unit = kind, key, label, owner, unit or {}
        self.servers: list[Server] = []
        self.pids: set[int] = set()
        self.names = {f"label:{label}"}
        self.container: ContainerRef | None = None
        self.is_own_work = False
        self.no_stop: str | None = None
        self.allow: str | None = None  # the item of `servers` that would lift no_stop
        self.lines: list[Line] = []  # of the servers whose launchers go down with it

    def add_server(self, server: Server) -> None:
        self.servers.append(server)
        self._add_pids(server.pids)
        self.add_names(f"uid:{processes.uid(server.pid)}", *process_names(server.pid))
        if server.kind:
            self.add_names(f"kind:{server.kind}")

    def add_line(self, line: Line, family: set[int]) -> None:
        """A server's launchers, with all that they have started."""
        self.lines.append(line)
        self._add_pids(family)
        for pid in line.launchers:
            self.add_names(*process_names(pid), *(f"port:{port}" for port in ports_of({pid})))

    def add_container(self, container: ContainerRef, pids: set[int], is_own_work: bool) -> None:
        self.container = self.container or container
        self.is_own_work |= is_own_work
        self._add_pids(pids)
        self.add_names(*(f"container:{name}" for name in (container["name"], container["id"], container["id"][:12])))
        self.add_names(f"uid:{container['uid'] or 0}")

    def add_names(self, *names: str) -> None:
        self.names.update(names)

    def names_for(self, entry: Entry) -> set[str]:
        """Ports are looked up only for an entry that gives one."""
        if entry.field == "port":
            self.add_names(*(f"port:{port}" for port in map(port_of, self.servers) if port))
        return self.names

    def forbid_stop(self, why: str | None, allow: str | None = None) -> None:
        if why and not self.no_stop:
            self.no_stop, self.allow = why, allow

    def _add_pids(self, pids: Iterable[int]) -> None:
        self.pids.update(pids)
        self.add_names(*(f"pid:{pid}" for pid in self.pids))
