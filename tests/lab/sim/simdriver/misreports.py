# SPDX-License-Identifier: GPL-3.0-or-later
"""The ways in which NVIDIA's driver misreports the holders of memory. A device's own figures stay true."""

import os
from contextlib import suppress

FAULTS = ("zero-size", "no-size", "thread-ids", "host-pids", "unlisted")
# Added to a pid, this gives one that no process of a test has.
ELSEWHERE = 3_000_000


def listed(sizes, faults):
    """Each entry's (pid, kind, bytes or None), from the ledger's true list."""
    entries = []
    for (pid, kind), size in ({} if "unlisted" in faults else sizes).items():
        if "thread-ids" in faults:
            pid = _second_thread(pid)
        if "host-pids" in faults:
            namesake = faults["host-pids"]
            pid = pid + ELSEWHERE if namesake is True or entries else int(namesake)
        entries.append((pid, kind, None if "no-size" in faults else 0 if "zero-size" in faults else size))
    return entries


def _second_thread(pid):
    """Drivers 535 to 570.144 keep the id of the thread that opened them (os_get_pid_info in os-interface.c)."""
    with suppress(OSError):
        return min((int(name) for name in os.listdir(f"/proc/{pid}/task") if int(name) != pid), default=pid)
    return pid
