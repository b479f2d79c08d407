# SPDX-License-Identifier: GPL-3.0-or-later
"""A call in progress is use of its lease, also while it pulls an image or clears without the account's lock."""

from __future__ import annotations

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from .._system import clock, files
from . import documents, lock
from .lease import Lease

# Calls share its lock, and leave in it the time at which they ended.
_FILE = "calls.lock"


@contextmanager
def in_progress(lease: Lease | None) -> Iterator[None]:
    """Keep the lease from counting as idle. A killed call stops counting at once."""
    with ExitStack() as at_exit:
        if lease:
            with suppress(OSError):  # the lease has gone, or the disk is full: neither is for us to report
                descriptor = os.open(lease.path(_FILE), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
                at_exit.callback(_leave, descriptor)
                clock.wait_for(lambda: lock.attempt(descriptor, fcntl.LOCK_SH), 5)
                if not os.path.exists(lease.path(documents.RECORD)):  # it ended just now, and was tidied without this
                    files.remove(lease.path(_FILE))
        yield


def _leave(descriptor: int) -> None:
    with suppress(OSError):
        os.pwrite(descriptor, json.dumps({"ended": clock.now()}).encode().ljust(64), 0)
    os.close(descriptor)


def last_use(lease: Lease) -> float:
    """On the boot clock: now, while a call is in progress."""
    if lock.is_shared(lease.path(_FILE)):
        return clock.now()
    return max(lease.record["touched"], float(files.read_slot(lease.path(_FILE)).get("ended", 0)))
