# SPDX-License-Identifier: GPL-3.0-or-later
"""Let a target's requests finish before it is paused."""

from __future__ import annotations

from contextlib import suppress

from ..._servers.api import ServerError, checked_answers
from ..._servers.drain import Traffic
from ..._servers.model import ServerMemo
from ..._system import clock
from ..._system.quantities import show_duration
from ..._system.text import counted
from .ask import with_what_it_has
from .target import Answer, Server


class Drain:
    """Of one server, up to a deadline on the boot clock."""

    def __init__(self, server: Server, answer: Answer, deadline: float) -> None:
        self.api, self.answer, self.deadline = server.api, answer, deadline
        self.traffic = Traffic(server.api, ask=answer.counts_requests)

    def first(self) -> ServerMemo:
        """Before the step is written. Returns the server as it is then, since a request can have loaded a model."""
        self._idle()
        memo = self.answer.memo
        if memo["models"] is not None:
            with suppress(ServerError):
                return with_what_it_has(memo, self.api)
        return memo

    def last(self, may_unload: bool, unified: bool) -> bool:
        """Writing the step took time, so look again just before the act. False if a request will be cut off."""
        idle = self._idle()
        if not (self.api.UNLOAD_WAITS and self.answer.counts_requests and may_unload):
            return idle and not self.traffic.queued()  # it may have been too busy to say, earlier
        try:
            with checked_answers():
                # With a client connected it may only seem idle. It is once no request has a model loaded.
                while idle and self._left() > 0 and self.traffic.connected() and (models := self.api.models()):
                    self.api.unload(models, unified, self._left())
                    idle = self._idle()
        except ServerError:  # a request may be what kept the model
            return self._idle()
        return idle

    def warning(self, label: str, waited: float, stopping: bool) -> str:
        """What the act costs, once `last` has said that it is not idle."""
        jobs, after = self.traffic.queued(), show_duration(waited)
        if not jobs:
            return f"{label} was still answering after {after}; that request was cut off."
        if stopping or not self.api.QUEUES:  # an unload stops a proxy's back ends
            return f"{label} lost its queue: {counted(jobs, 'job')} had not finished after {after}."
        return (
            f"{label} still had {counted(jobs, 'job')} in its queue after {after}. Its work goes on, and takes memory."
        )

    def _idle(self) -> bool:
        return self.traffic.drain(self._left())

    def _left(self) -> float:
        return self.deadline - clock.now()
