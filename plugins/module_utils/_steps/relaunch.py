# SPDX-License-Identifier: GPL-3.0-or-later
"""Start a step's recorded command through the shim, so that it outlives us and starts only once."""

from __future__ import annotations

import os
import sys
from contextlib import suppress
from typing import Union

from .._record import daemons, launcher
from .._record.documents import RECORD
from .._record.lease import Lease
from .._record.step_types import CommandStep, ProcessStep
from .._record.store import Store
from .._system import clock, files, processes
from .._system.processes import Identity
from . import shim

Launched = Union[ProcessStep, CommandStep]
# Of the units that restored servers run in. To the next borrow they are hand-started all the same.
UNIT_PREFIX = "gpulease-server-"


def reserve(lease: Lease, step: Launched) -> None:
    """Make the shim's slot empty. The first time is at the pause, since a release may find the disk full."""
    with suppress(OSError):
        files.overwrite(slot(lease, step), b"{}".ljust(shim.SLOT_BYTES))


def slot(lease: Lease, step: Launched) -> str:
    return lease.path(f"server-{step['id']}.lock")


def last_started(lease: Lease, step: Launched) -> Identity | None:
    stored = files.read_slot(slot(lease, step)).get("identity")
    return Identity.load(stored) if stored else None


def running(lease: Lease, step: Launched) -> Identity | None:
    last = last_started(lease, step)
    return last if last and processes.alive(last) else None


def start(lease: Lease, step: Launched) -> Identity | None:
    """None if it did not start in time."""
    before = last_started(lease, step)
    # Restored servers and the keepers of earlier releases depend on this path.
    script = os.path.join(lease.record["code"]["path"], "gpulease/_steps/shim.py")
    argv = [sys.executable, "-I", "-S", script, lease.path(RECORD), step["id"], slot(lease, step)]
    launcher.launch(lease, f"{UNIT_PREFIX}{step['id']}.service", [*argv, _spare_log(lease, step)])

    def started() -> Identity | None:
        last = last_started(lease, step)
        return last if last and (last != before or processes.alive(last)) else None

    return clock.wait_for(started, daemons.START_TIMEOUT, slowest=0.01)


def log(lease: Lease, step: Launched) -> str:
    """Where a person finds its errors."""
    own = step["launch"]["outputs"][1]
    spare = _spare_log(lease, step) or launcher.journal(lease, UNIT_PREFIX + step["id"])
    return os.fsdecode(own.encode("latin-1")) if own else spare


def _spare_log(lease: Lease, step: Launched) -> str:
    """Where the output goes that had gone to a terminal or a pipe. Empty: to the journal."""
    if lease.record["launcher"] != "detached":
        return ""
    return os.path.join(Store.around(lease.folder).folder, f"server-{step['id']}.log")
