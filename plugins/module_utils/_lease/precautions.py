# SPDX-License-Identifier: GPL-3.0-or-later
"""What must be in place, besides its step, before a service is paused."""

from __future__ import annotations

from .._record.lease import Lease
from .._record.step_types import PauseStep
from .._steps import process


def take(lease: Lease, step: PauseStep) -> None:
    """Under the lock, once the step is written."""
    if step["kind"] == "process":
        process.reserve(lease, step)
