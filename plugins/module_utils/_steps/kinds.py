# SPDX-License-Identifier: GPL-3.0-or-later
"""Every kind of step, and what its file must offer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol

from .._record.lease import Lease
from .._record.record_types import Return
from . import container, hold, job, models, process, recorder, unit, watch


class Pause(Protocol):
    """Both functions take their own kind of step, are bounded in time, and raise a Failure that says what is wrong.

    Each can be called twice, after a crash at any point of the pause, or after a reboot.
    """

    def finish_pause(self, lease: Lease, step: Any) -> None:
        """Under the lock, for a step that is still `stopping`: a stop that landed later would undo the start."""

    def bring_back(self, lease: Lease, step: Any) -> Return:
        """Start the service, and wait until it answers. This runs without the lock, so it may only `lease.note`."""


PAUSES: dict[str, Pause] = {"unit": unit, "container": container, "process": process, "models": models}
STOPS: dict[str, Callable[[Any], None]] = {"unit": unit.stop, "container": container.stop, "process": process.stop}
# The other kinds are undone under the lock. Each function verifies its work and then takes its step out of the lease.
UNDOS: dict[str, Callable[[Lease, Any], None]] = {
    "job": job.undo,
    "hold": hold.undo,
    "recorder": recorder.undo,
    "watch": watch.undo,
}
