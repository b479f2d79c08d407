# SPDX-License-Identifier: GPL-3.0-or-later
"""Name this run of Ansible to a host, and tell whether an earlier one has exited. Private to this collection."""

from __future__ import annotations

import hashlib
import os
import uuid

from ..module_utils._system import files


def this() -> str:
    """Called in a worker, whose parent lasts as long as the playbook."""
    return f"{_place()}:{os.getppid()}"


def has_exited(caller: object) -> bool:
    """False if that cannot be seen from here."""
    place, _colon, pid = str(caller).partition(":")
    if place != _place() or not pid.isdecimal():
        return False
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return True
    except (PermissionError, OverflowError):
        pass
    return False


def _place() -> str:
    """The same wherever a pid means the same process."""
    machine = files.read_text("/proc/sys/kernel/random/boot_id") or uuid.getnode()
    return hashlib.sha256(
        f"{os.uname().nodename} {machine} {files.read_link('/proc/self/ns/pid')}".encode()
    ).hexdigest()[:16]
