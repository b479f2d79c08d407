# SPDX-License-Identifier: GPL-3.0-or-later
"""File locks that the kernel drops when their holder dies. They are close-on-exec and never unlinked while in use."""

from __future__ import annotations

import fcntl
import os

from .._system import clock


def take(path: str, timeout: float = 0) -> int | None:
    """Lock `path`, and return the descriptor that holds the lock; None if another has it after `timeout`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    if clock.wait_for(lambda: attempt(descriptor, fcntl.LOCK_EX), timeout, slowest=0.02):
        return descriptor
    os.close(descriptor)
    return None


def is_taken(path: str) -> bool:
    """Asking blocks the lock for an instant, so `take` should be given some patience."""
    return _refuses(path, os.O_RDONLY, fcntl.LOCK_SH)


def is_shared(path: str) -> bool:
    """The same, for a lock that several can have at once."""
    return _refuses(path, os.O_RDWR, fcntl.LOCK_EX)


def _refuses(path: str, access: int, mode: int) -> bool:
    try:
        descriptor = os.open(path, access | os.O_NOFOLLOW | os.O_NONBLOCK)
    except FileNotFoundError:
        return False
    try:
        return not attempt(descriptor, mode)
    finally:
        os.close(descriptor)


def attempt(descriptor: int, mode: int) -> bool:
    try:
        fcntl.flock(descriptor, mode | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
