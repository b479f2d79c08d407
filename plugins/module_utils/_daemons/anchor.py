# SPDX-License-Identifier: GPL-3.0-or-later
"""Stands in a login session for a paused server, so that logind does not log its user out."""

from __future__ import annotations

import os
from contextlib import suppress

from .._record import daemons
from .._record.documents import tidy
from .._record.lease import load
from .._system import census
from .._system.errors import Failure

_LOOK_EVERY = 5.0


def main(folder: str, name: str, session: str) -> None:
    if not daemons.become(folder, name):
        return
    bell = daemons.Doorbell(folder, name)
    census.move(os.getpid(), session)
    while _is_wanted(folder, session):
        bell.wait(_LOOK_EVERY)


def _is_wanted(folder: str, session: str) -> bool:
    with suppress(Failure):  # a record that cannot be read still owes the server
        lease = load(folder)
        if lease is None:
            tidy(folder)  # we may have started after its end
            return False
        return any(lease.marks(step)["session"] == session for step in lease.pauses)
    return True
