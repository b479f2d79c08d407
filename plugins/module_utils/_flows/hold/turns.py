# SPDX-License-Identifier: GPL-3.0-or-later
"""Accounts take turns at a device."""

from __future__ import annotations

import errno
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial

from ..._system import clock

_TURN_WAIT = 30.0


@contextmanager
def taking_turns(device_ids: list[str]) -> Iterator[None]:
    """Keep two accounts from each taking half of a device, and both failing.

    Accounts share no folder, so the lock is an abstract socket's name. Whoever cannot get it in time goes on anyway.
    """

    def claim(turn: socket.socket, device_id: str) -> bool:
        try:
            turn.bind(f"\0gpulease-hold-{device_id}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True

    deadline = clock.now() + _TURN_WAIT
    with ExitStack() as turns:
        for device_id in sorted(device_ids):
            turn = turns.enter_context(socket.socket(socket.AF_UNIX))
            clock.wait_for(partial(claim, turn, device_id), deadline - clock.now())
        yield
