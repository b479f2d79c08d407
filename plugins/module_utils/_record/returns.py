# SPDX-License-Identifier: GPL-3.0-or-later
"""Which paused servers have come back unasked. It is a file beside the record, so that saying so needs no lock."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import cast

from .._system import files, processes
from .._system.text import counted
from .lease import Lease
from .record_types import Comeback
from .schema import wrong_field
from .step_types import PauseStep

# How often one pause is repeated. After one more return, it is no longer watched.
MOST_TIMES = 5

_FILE = "returns.watch"
_BYTES = 16 << 10


def reserve(lease: Lease) -> None:
    """Now, since the job may fill the disk."""
    with suppress(OSError):
        if not os.path.exists(lease.path(_FILE)):
            files.overwrite(lease.path(_FILE), b"{}".ljust(_BYTES))


def of(lease: Lease, step: PauseStep) -> Comeback | None:
    stored = files.read_slot(lease.path(_FILE)).get(_name(step))
    return None if wrong_field(stored, Comeback) else cast(Comeback, stored)


def write(lease: Lease, step: PauseStep, comeback: Comeback) -> bool:
    """Only the keeper's child writes. False if it could not."""
    current = set(map(_name, lease.pauses))
    stored = {name: one for name, one in files.read_slot(lease.path(_FILE)).items() if name in current}
    try:
        with open(lease.path(_FILE), "r+b") as file:  # never made anew: it goes with the lease
            file.write(json.dumps({**stored, _name(step): comeback}).encode().ljust(_BYTES))
            file.truncate()
    except OSError:
        return False
    return True


def is_up(comeback: Comeback | None) -> bool:
    """Whether what came back last still runs, and has not been unloaded."""
    if comeback is None or comeback["state"] == "paused":
        return False
    return any(processes.alive(processes.Identity.load(who)) for who in comeback["identities"])


def line(step: PauseStep, comeback: Comeback) -> str:
    times, again = comeback["times"], comeback["paused_again"]
    said = f"{step['label']} came back during the lease{f' {times} times' if times > 1 else ''}, as {comeback['what']}."
    if again:
        said += " It was paused again" + ("." if times == 1 else f" {counted(again, 'time')}.")
    if comeback["why_left"]:
        said += f" It was left up: {comeback['why_left']}."
    return said + (" It is no longer watched." if times > MOST_TIMES else "")


def lines(lease: Lease) -> list[str]:
    return [line(step, comeback) for step in lease.pauses if (comeback := of(lease, step))]


def _name(step: PauseStep) -> str:
    """A later pause of the same service starts afresh."""
    return f"{step['key']}@{step['paused_at']}"
