# SPDX-License-Identifier: GPL-3.0-or-later
"""Some disk space that is kept for the restore: an engine or a server that cannot write does not start."""

from __future__ import annotations

import os
from contextlib import suppress

from .._record.lease import Lease

_FILE = "room.spare"
_BYTES = 16 << 20


def keep(lease: Lease) -> None:
    """Unless the disk is so full that this would be felt."""
    with suppress(OSError):
        disk = os.statvfs(lease.folder)
        if not os.path.exists(lease.path(_FILE)) and disk.f_bavail * disk.f_frsize >= 4 * _BYTES:
            with open(os.open(lease.path(_FILE), os.O_WRONLY | os.O_CREAT | os.O_NOFOLLOW, 0o600), "wb") as file:
                os.posix_fallocate(file.fileno(), 0, _BYTES)


def give(lease: Lease) -> None:
    with suppress(OSError):
        os.unlink(lease.path(_FILE))
