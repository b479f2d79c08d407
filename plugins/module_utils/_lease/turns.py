# SPDX-License-Identifier: GPL-3.0-or-later
"""Accounts take turns. They share no folder, so the lock is an abstract socket's name.

Anyone can take such a name and keep it. So whoever cannot get it in time goes on anyway.
"""

from __future__ import annotations

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from .._record import neighbours
from .._system import clock

_HOLD_WAIT = 30.0
_CLAIM_WAIT = 10.0
_MOST_ROUNDS = 6


def _take(turn: socket.socket, name: str) -> bool:
    try:
        turn.bind(f"\0gpulease-{name}")
    except OSError as error:
        return error.errno != errno.EADDRINUSE
    return True


@contextmanager
def at_holding(device_ids: list[str]) -> Iterator[None]:
    """Keep two accounts from each taking half of a device, and both failing."""
    deadline = clock.now() + _HOLD_WAIT
    with ExitStack() as turns:
        for device_id in sorted(device_ids):
            turn = turns.enter_context(socket.socket(socket.AF_UNIX))
            clock.wait_for(partial(_take, turn, f"hold-{device_id}"), deadline - clock.now())
        yield


def at_claiming(warnings: list[str]) -> socket.socket:
    """From reading the claims to publishing ours. Close the socket to end the turn."""
    turn = socket.socket(socket.AF_UNIX)
    for _round in range(_MOST_ROUNDS):
        before = neighbours.names()
        if clock.wait_for(partial(_take, turn, "turn"), _CLAIM_WAIT):
            return turn
        if neighbours.names() == before:  # else those ahead of us are getting on
            break
    warning = "Another process kept the turn to claim devices, so someone may have chosen the same ones just now."
    warnings += [] if warning in warnings else [warning]
    return turn
