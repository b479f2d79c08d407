# SPDX-License-Identifier: GPL-3.0-or-later
"""The servers of one owner, while they are being found. survey.py makes a Target of each group."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from ..._probe.model import Owner
from ..._record.step_types import ContainerRef
from ..._servers import reach
from ..._system import processes
from .names import process_names
from .target import Server


def server_at(pid: int, kind: str | None, pids: Iterable[int], container: dict[str, Any] | None = None) -> Server:
    family = frozenset(pids)
    identities = tuple(filter(None, map(processes.identify, sorted(family))))
    return Server(pid, kind, family, identities, reach.adapter(kind, pid), container)


class Group:
    def __init__(self, kind: str, key: str, label: str, owner: Owner, unit: dict[str, str] | None = None) -> None:
        self.kind, self.key, self.label, self.owner, self.unit = kind, key, label, owner, unit or {}
        self.servers: list[Server] = []
        self.pids: set[int] = set()
        self.names = {f"label:{label}"}
        self.container: ContainerRef | None = None
        self.is_own_work = False
        self.no_stop: str | None = None

    def add_server(self, server: Server) -> None:
        self.servers.append(server)
        self._add_pids(server.pids)
        self.add_names(f"uid:{processes.uid(server.pid)}", *process_names(server.pid))
        if server.kind:
            self.add_names(f"kind:{server.kind}")

    def add_container(self, container: ContainerRef, pids: set[int], is_own_work: bool) -> None:
        self.container = container
        self.is_own_work |= is_own_work
        self._add_pids(pids)
        self.add_names(*(f"container:{name}" for name in (container["name"], container["id"], container["id"][:12])))
        self.add_names(f"uid:{container['uid'] or 0}")

    def add_names(self, *names: str) -> None:
        self.names.update(names)

    def forbid_stop(self, why: str | None) -> None:
        self.no_stop = why or self.no_stop

    def _add_pids(self, pids: Iterable[int]) -> None:
        self.pids.update(pids)
        self.add_names(*(f"pid:{pid}" for pid in self.pids))
