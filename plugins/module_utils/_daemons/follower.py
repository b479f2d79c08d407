# SPDX-License-Identifier: GPL-3.0-or-later
"""Prints a job's new lines, for an action plugin. It runs from the compiled copy, so it costs no module call."""

from __future__ import annotations

import json
import sys
import time

from .._record import joblog, jobs
from .._system import clock

# Marks the answer among whatever else the login prints.
ANSWER_PREFIX = "gpulease-follower: "

# Starting this program is what following costs, so a chatty job's lines are gathered for a while.
# The average line waits for half of it.
_GATHER_FOR = 2.2
# One read takes only so many lines, and skips the rest.
_READ_EVERY = 0.75
_LOOK_EVERY = 0.15


def main(folder: str, job_id: str, cursor: str, wait: str) -> None:
    """Returns with new lines, after `wait` seconds, or when the job ends. An unfinished last line is the module's."""
    began = clock.now()
    deadline = began + float(wait)
    lines: list[str] = []
    while True:
        jobs.beat(folder, job_id)
        running = _runs_until(folder, job_id, min(deadline, clock.now() + _READ_EVERY))
        new_lines, cursor = joblog.read(jobs.path(folder, job_id, "log"), cursor)
        lines += new_lines
        gathered = bool(lines) and clock.now() >= began + _GATHER_FOR
        if gathered or not running or clock.now() >= deadline:
            break
    answer = json.dumps({"running": running, "log_lines": lines, "log_cursor": cursor})
    sys.stdout.write(f"\n{ANSWER_PREFIX}{answer}\n")


def _runs_until(folder: str, job_id: str, moment: float) -> bool:
    while jobs.state(folder, job_id)["running"]:
        left = moment - clock.now()
        if left <= 0:
            return True
        time.sleep(min(_LOOK_EVERY, left))
    return False
