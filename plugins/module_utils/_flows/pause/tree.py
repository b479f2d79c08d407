# SPDX-License-Identifier: GPL-3.0-or-later
"""Who launched whom. What an engine's client waits for counts as its child, though the kernel says otherwise."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ..._servers.recognise import program_of
from ..._steps import inside
from ..._system import files, processes
from ..._system.engines import Engine
from ..._system.errors import Failure
from ..._system.processes import Stat
from . import clients


class Tree:
    def __init__(self) -> None:
        self.table = processes.table()
        self.clients = self._clients()
        self._client_of: dict[int, int] = {}
        self._running: dict[Engine, list[inside.Inspected]] = {}
        wanted = {pid: self._candidates(pid, call) for pid, call in self.clients.items()}
        # Each takes the first to have started after it; those that know their command choose before the others.
        for by_command in (True, False):
            for pid in sorted(wanted, key=lambda pid: self.table[pid].start_ticks):
                self._link(pid, wanted[pid], by_command)
        for pid, client in self._client_of.items():
            self.table[pid] = self.table[pid]._replace(ppid=client)

    def family(self, *pids: int) -> set[int]:
        return processes.descendants(pids, self.table)

    def above(self, pid: int) -> Iterator[Stat]:
        """Its parent, that one's parent, and so on."""
        current, seen = self.table.get(pid), {pid}
        while current and (current := self.table.get(current.ppid)) and current.pid not in seen:
            seen.add(current.pid)
            yield current

    def client_of(self, pid: int) -> int | None:
        return self._client_of.get(pid)

    def _clients(self) -> dict[int, clients.Call]:
        """The innermost: docker runs its compose plugin, and podman can run itself again."""
        named = [one.pid for one in self.table.values() if one.name in clients.PROGRAMS]
        calls = {pid: clients.parse(*program_of(processes.argv(pid))) for pid in named}
        parents = {self.table[pid].ppid for pid, call in calls.items() if call and call.waits}
        return {pid: call for pid, call in calls.items() if call and call.waits and pid not in parents}

    def _link(self, client: int, candidates: list[int], by_command: bool) -> None:
        call = self.clients[client]
        free = [pid for pid in candidates if pid in self.table and pid not in self._client_of]
        if call.verb in ("up", "start"):
            self._client_of.update(dict.fromkeys(free, client))
        elif client not in self._client_of.values():
            later = [pid for pid in free if self.table[pid].start_ticks >= self.table[client].start_ticks]
            fitting = [pid for pid in later if not by_command or _runs(pid, call.rest)]
            if fitting:
                self._client_of[min(fitting, key=lambda pid: (self.table[pid].start_ticks, pid))] = client

    def _candidates(self, pid: int, call: clients.Call) -> list[int]:
        """The processes in containers that it can be waiting for."""
        uid, name = processes.uid(pid), clients.engine_of(program_of(processes.argv(pid))[0])
        if name == "podman" and os.geteuid() not in (0, uid):
            return []
        engine = Engine(name, (uid or None) if name == "podman" else None)
        with suppress(Failure):  # an engine that this account may not use
            found = self._containers(engine, pid, call)
            if call.verb != "exec":
                return [facts["State"]["Pid"] for facts in found]
            for facts in found:
                members = inside.members(facts) & self.table.keys()
                return [one for one in members - {facts["State"]["Pid"]} if self.table[one].ppid not in members]
        return []

    def _containers(self, engine: Engine, pid: int, call: clients.Call) -> list[inside.Inspected]:
        if names := call.values("--name") if call.verb == "run" else call.rest[:1]:
            return engine.inspect(names[-1])
        if engine not in self._running:
            self._running[engine] = engine.inspect(*engine.containers())
        if call.verb == "run":
            return [facts for facts in self._running[engine] if clients.made(call, facts)]
        folder = files.read_link(f"/proc/{pid}/cwd")
        return [facts for facts in self._running[engine] if clients.composes(call, folder, facts)]


def _runs(pid: int, words: Iterable[str]) -> bool:
    """Whether these words end in its arguments. Its program can have been found in PATH, or by a shebang."""
    program, args = program_of(processes.argv(pid))
    ours, theirs = [os.path.basename(program), *args], list(words)[-len(args) - 1 :]
    return bool(theirs) and [os.path.basename(theirs[0]), *theirs[1:]] == ours
