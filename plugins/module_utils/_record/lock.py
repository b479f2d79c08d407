# SPDX-License-Identifier: GPL-3.0-or-later
"""File locks that the kernel drops when their holder dies. They are close-on-exec and never unlinked while in use."""

from __future__ import annotations

import fcntl
import os

from .._system import clock


def take(path: str, timeout: float = 0) -> int | None:
    """Lock `path`, and return the descriptor that holds the lock; None if another has it after `timeout`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if clock.wait_for(lambda: _try(descriptor, fcntl.LOCK_EX), timeout, slowest=0.02):
        return descriptor
    os.close(descriptor)
    return None


def is_taken(path: str) -> bool:
    """Whether someone holds the lock. Asking blocks it for an instant, so `take` should be given some patience."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        return not _try(descriptor, fcntl.LOCK_SH)
    finally:
        os.close(descriptor)


def _try(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
