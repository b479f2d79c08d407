# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a server is answering a request, and waiting until it is not."""

from __future__ import annotations

import time
from contextlib import suppress

from .._system import clock, files, processes
from . import reach, recognise, sockets
from .api import Api, ServerError, checked_answers

# A server that does not count its requests is idle once it has used no processor for this long.
_QUIET_SECONDS = 0.3
# Between a request's arrival and its being counted, and between its last token and its answer.
_UNCOUNTED_SECONDS = 0.03


class Traffic:
    """Asks the server. Once it has failed to say, its connections and its processor time tell."""

    def __init__(self, api: Api, ask: bool = True) -> None:
        self.api = api
        self.error: ServerError | None = None
        self._may_ask = self._ask = ask
        self._behind: dict[int, Traffic] = {}

    def connected(self) -> bool:
        return self.api.listener is not None and sockets.has_clients(self.api.pid, self.api.listener)

    def busy(self) -> bool:
        if self.api.ASK_ONLY_WITH_CLIENTS and not self.connected():
            return False
        said = self._said()
        if said is False and self.connected():
            time.sleep(_UNCOUNTED_SECONDS)
            said = self._said()
        if said or (self.api.FORWARDS and self._busy_behind()):
            return True
        return said is None and self._working()

    def drain(self, timeout: float) -> bool:
        """False if requests were still in flight at the end."""
        return clock.wait_for(lambda: not self.busy(), timeout, slowest=0.2 if self.api.FORWARDS else 0.02)

    def queued(self) -> int:
        """The jobs that a stop would lose, also in the servers that it runs."""
        count = 0
        for api in (self.api, *(behind.api for behind in self._back_ends())):
            with suppress(ServerError), checked_answers():
                count += api.queued()
        return count

    def _said(self) -> bool | None:
        said = None
        if self._ask:
            try:
                with checked_answers():
                    said = self.api.busy()
            except ServerError as error:
                self.error = error
            self._ask = said is not None
        return said

    def _working(self) -> bool:
        def wanted() -> bool:
            return self.api.QUEUES or self.connected()

        if not wanted():
            return False
        family = processes.family([self.api.pid])
        before = _work(family)[0]
        clock.wait_for(lambda: not wanted() or _work(family)[0] > before + 1, _QUIET_SECONDS, slowest=0.01)
        ticks, running = _work(family)
        return (ticks > before + 1 or running > 0) and wanted()

    def _busy_behind(self) -> bool:
        """Its back ends are asked. Of one that does not say, the connections to it and its processor time tell."""
        back_ends = self._back_ends()
        if any(behind.busy() for behind in back_ends):
            return True
        if not self.connected():
            return False
        ports: set[int] = set()
        with suppress(ServerError), checked_answers():
            ports.update(self.api.back_end_ports() if self._may_ask and not self.error else ())
        ports -= {behind.api.listener.port for behind in back_ends if behind.api.listener and behind._ask}
        if not ports:
            return False
        return (sockets.in_our_network(self.api.pid) and sockets.is_answering(ports)) or self._working()

    def _back_ends(self) -> list[Traffic]:
        """The recognised servers that it runs now."""
        if not self.api.FORWARDS:
            return []
        table = processes.table()
        known, self._behind = self._behind, {}
        for pid in processes.descendants([self.api.pid], table) - {self.api.pid}:
            if pid in known and known[pid].api.listener:
                self._behind[pid] = known[pid]
            elif kind := recognise.kind_of(pid):
                self._behind[pid] = Traffic(
                    reach.connect(reach.adapter(kind, pid), processes.descendants([pid], table))
                )
        return list(self._behind.values())


def _work(family: set[int]) -> tuple[int, int]:
    """The clock ticks that these processes have used, and how many of their threads want a processor now."""
    ticks = running = 0
    for pid in family:
        for thread in files.list_folder(f"/proc/{pid}/task"):
            fields = (files.read_bytes(f"/proc/{pid}/task/{thread}/stat") or b"").rpartition(b") ")[2].split()
            if len(fields) > 12:
                ticks += int(fields[11]) + int(fields[12])
                running += fields[0] in (b"R", b"D")
    return ticks, running
