# SPDX-License-Identifier: GPL-3.0-or-later
"""Deadlines on the boot clock, and waiting for a condition. Wall time is for display."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def now() -> float:
    """Seconds since boot. Counts through suspend, and ignores changes to the date."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


def stamp(at: float | None = None) -> str:
    """A moment on the boot clock (by default now) as UTC text."""
    offset = 0.0 if at is None else at - now()
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + offset))


def stamp_if_set(at: float | None) -> str | None:
    return None if at is None else stamp(at)


def after(seconds: float | None) -> float | None:
    """The deadline that far from now; None for no limit."""
    return None if seconds is None else now() + seconds


def wait_for(condition: Callable[[], T], timeout: float, *, slowest: float = 0.05) -> T:
    """Return the condition's first true value, or its last one once `timeout` has passed."""
    deadline = now() + timeout
    pause = 0.005
    while True:
        value = condition()
        left = deadline - now()
        if value or left <= 0:
            return value
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, slowest)
