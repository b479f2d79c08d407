# SPDX-License-Identifier: GPL-3.0-or-later
"""Every kind of step, and what its file must offer."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, Protocol

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import StopStep
from .._system.errors import Failure
from .._system.processes import Identity
from . import arrival, command, container, ending, hold, job, models, process, recorder, unit, watch


class Pause(Protocol):
    """Both functions take their own kind of step, are bounded in time, and raise a Failure that says what is wrong.

    Each can be called twice, after a crash at any point of the pause, or after a reboot.
    """

    def finish_pause(self, lease: Lease, step: Any) -> None:
        """Under the lock, for a step that is still `stopping`: a stop that landed later would undo the start."""

    def bring_back(self, lease: Lease, step: Any) -> Return:
        """Start the service, and wait until it answers. This runs without the lock, so it may only `lease.note`."""


PAUSES: dict[str, Pause] = {
    "unit": unit,
    "container": container,
    "process": process,
    "command": command,
    "models": models,
}
STOPS: dict[str, Callable[[Any], None]] = {
    "unit": unit.stop,
    "container": container.stop,
    "process": process.stop,
    "command": command.stop,
}
# The other kinds are undone under the lock. Each function verifies its work and then takes its step out of the lease.
UNDOS: dict[str, Callable[[Lease, Any], None]] = {
    "job": job.undo,
    "hold": hold.undo,
    "recorder": recorder.undo,
    "watch": watch.undo,
}


def stop_again(lease: Lease, step: StopStep, returned: Sequence[Identity]) -> None:
    """Stop a service that has come back by itself: by the step's own means, and then these processes if they live."""
    with suppress(Failure):  # it may have come back in another way
        STOPS[step["kind"]](step)
    if survivors := ending.end(returned, step["grace"]):
        raise Failure("unkillable", f"Pid {survivors[0].pid} of {step['label']} could not be ended.")
    if step["kind"] in ("unit", "process"):
        ending.finish_removal(arrival.homes(step))
