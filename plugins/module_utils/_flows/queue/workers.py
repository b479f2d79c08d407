# SPDX-License-Identifier: GPL-3.0-or-later
"""A ticket's worker, which tries to start it, and its sender. Each is a process of its own, which may take long."""

from __future__ import annotations

import json
import os
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from ..._lease import survival
from ..._probe.snapshot import snapshot
from ..._record import daemons, neighbours
from ..._record.record_types import Launcher
from ..._record.tickets import Ticket
from ..._system import clock, processes
from ..._system.errors import Failure, explain
from ..._system.isolation import keep_only
from ..._system.pipes import read_pipes
from ..._system.quantities import MIB
from . import notify, rehearsal
from .orders import Orders
from .turn import CalledOff, Turn

# It may have to wait for the account's lock.
_VERDICT_TIMEOUT = 1800.0
_WORTH_WATCHING = 64 * MIB
_MOST_WATCHED = 64


class Verdict(NamedTuple):
    devices: list[str] | None = None  # of the lease that it has taken
    reason: str | None = None  # with neither, it was called off
    msg: str = ""
    pids: tuple[int, ...] = ()  # whose exit may change that
    has_died: bool = False


class Chance(NamedTuple):
    devices: list[str]
    due_at: float
    after_exit: bool
    launcher: Launcher


def try_to_start(ticket: Ticket, chance: Chance) -> tuple[Verdict, int]:
    """Returns, with the worker's pid, once it has the lease or knows that it cannot have it."""
    reader, writer = os.pipe()
    pid = _fork(ticket, "worker", lambda: _work(ticket, chance, writer), keep=writer)
    os.close(writer)
    (answer,) = read_pipes([reader], clock.now() + _VERDICT_TIMEOUT)
    os.close(reader)
    died = Verdict(msg="The process that was starting it died.", has_died=True)
    return Verdict(*json.loads(answer)) if answer else died, pid


def send_notices(ticket: Ticket) -> int:
    return _fork(ticket, "sender", lambda: notify.send_all(ticket), keep=-1)


def _fork(ticket: Ticket, name: str, function: Callable[[], None], keep: int) -> int:
    pid = os.fork()
    if pid == 0:
        try:
            os.setsid()
            keep_only(keep)
            if daemons.become(ticket.folder, name):
                function()
        finally:
            os._exit(0)
    return pid


def _work(ticket: Ticket, chance: Chance, writer: int) -> None:
    def tell(verdict: Verdict) -> None:
        with suppress(OSError), open(writer, "w") as pipe:  # with nobody to hear it, the turn still goes on
            json.dump(verdict, pipe)

    turn: Turn | None = None
    pids: tuple[int, ...] = ()
    try:
        orders = Orders.of(ticket)
        orders.become_the_caller()
        if chance.after_exit:
            rehearsal.await_drain(orders, chance.devices)
        pids = _in_the_way(chance.devices)  # first, so that none exits unseen
        rehearsal.rehearse(orders, chance.devices, ticket.job_key)
        turn = Turn(ticket, orders, chance.due_at)
        lease = turn.take(chance.devices)
    except Exception as error:
        failure = _as_failure(error, chance)
        if turn and turn.token:
            turn.conclude(failure)
        elif isinstance(failure, Failure):
            tell(Verdict(None, failure.reason, failure.msg, pids))
            return
        tell(Verdict())
        return
    tell(Verdict(lease.devices))
    try:
        turn.start()
    except Exception as error:
        turn.conclude(_as_failure(error, chance))
    else:
        turn.conclude(None)


def _as_failure(error: Exception, chance: Chance) -> Failure | CalledOff:
    """Much fails during a shutdown, and none of it is the run's fault."""
    if isinstance(error, CalledOff) or survival.is_going_down(chance.launcher):
        return CalledOff()
    return error if isinstance(error, Failure) else Failure("internal_error", f"Unexpected {explain(error)}.")


def _in_the_way(device_ids: list[str]) -> tuple[int, ...]:
    """The largest holders, and the keepers of claims."""
    seen = snapshot(device_ids)
    sizes = {one.pid: max(seen.held([one], device) for device in seen.devices) for one in seen.holders if one.identity}
    pids = sorted((pid for pid, size in sizes.items() if size >= _WORTH_WATCHING), key=sizes.__getitem__, reverse=True)
    pids += [one.pid for device in seen.devices for one in seen.may_hold(device) if one.identity]
    claims = (one for one in neighbours.read(neighbours.names(), []) if one.pid and one.claim["devices"])
    found = map(processes.identify, [*pids[:_MOST_WATCHED], *(one.pid for one in claims)][: 2 * _MOST_WATCHED])
    return tuple(who.pid for who in found if who and processes.alive(who))  # a dead one would wake us without end
