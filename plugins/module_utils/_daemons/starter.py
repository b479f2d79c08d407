# SPDX-License-Identifier: GPL-3.0-or-later
"""The starter: one small process for each account, for as long as it has runs that the host is to start.

It only sleeps. Each look at the queue is a short-lived program, which tells it when the next is due.
"""

from __future__ import annotations

import ctypes
import json
import os
import select
import sys
import time
from contextlib import ExitStack, suppress

from .._record import daemons
from .._system import clock, commands, files, processes

# A sleep does not count a suspension, nor a change of the date, so it is taken in pieces.
_LONGEST_NAP = 5.0
# Called by its number, which is the same on every architecture, since conda's Pythons lack os.pidfd_open.
_PIDFD_OPEN = 434
_LOOK_TIMEOUT = 3600.0
_SLOWEST_RETRY = 120.0


def main(folder: str) -> None:
    with suppress(OSError):  # a submission has yet to make it, or a boot trigger has outlived it
        os.mkdir(folder, 0o700)
    if not daemons.become(folder, "starter"):
        return
    bell, cause, retry = daemons.Doorbell(folder, "starter"), "start", 0.5
    while True:
        plan = _look(folder, cause)
        ours = daemons.identity(folder, "starter")
        if not os.path.exists(os.path.join(folder, "starter.lock")) or (ours and ours.pid != os.getpid()):
            if not plan:  # it died while it cleared up
                _look(folder, cause)
            return  # the look has found the queue empty
        retry = 0.5 if plan else min(retry * 2, _SLOWEST_RETRY)
        cause = _sleep(bell, *(plan or (retry, [])))


def _look(folder: str, cause: str) -> tuple[float, list[int]] | None:
    """With the code of the latest submission. Returns for how long to sleep, and whose exit ends that."""
    stored = files.read_slot(os.path.join(folder, "starter.json"))
    python = daemons.python(stored["code"]["path"] if stored else os.path.dirname(sys.argv[0]))
    output = commands.run([*python, "dispatch", folder, cause], timeout=_LOOK_TIMEOUT)
    with suppress(OSError):
        sys.stderr.write(output.err)
    with suppress(ValueError):
        plan = json.loads(output.out)
        return plan["seconds"], plan["pids"]
    return None


def _sleep(bell: daemons.Doorbell, seconds: float, pids: list[int]) -> str:
    """Returns what ended it."""
    by_boot_clock, by_date = clock.now() + seconds, time.time() + seconds
    with ExitStack() as opened:
        exits, polled = [], []
        for pid in pids:
            if (pidfd := ctypes.CDLL(None).syscall(_PIDFD_OPEN, pid, 0)) >= 0:
                exits.append(pidfd)
                opened.callback(os.close, pidfd)
            else:  # it has gone, or Linux is older than 5.3
                polled.append(processes.identify(pid))
        while all(who and processes.alive(who) for who in polled):
            if (left := min(by_boot_clock - clock.now(), by_date - time.time())) <= 0:
                return "time"
            ready = select.select([*bell.pipes, *exits], [], [], min(left, _LONGEST_NAP))[0]
            if ready:
                bell.wait(0)
                return "bell" if set(ready) <= set(bell.pipes) else "exit"
    return "exit"
