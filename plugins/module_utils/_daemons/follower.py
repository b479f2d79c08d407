# SPDX-License-Identifier: GPL-3.0-or-later
"""Prints a job's new lines, for an action plugin. It runs from the compiled copy, so it costs no module call."""

from __future__ import annotations

import json
import sys
import time

from .._record import joblog, jobs, waiting
from .._record.record_types import JobState
from .._record.store import Store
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
    trail = waiting.Trail(Store.around(folder), job_id, folder)
    while True:
        jobs.beat(folder, job_id)
        state = _state_at(trail, min(deadline, clock.now() + _READ_EVERY))
        new_lines, cursor = joblog.read(trail.log, cursor)
        lines += new_lines
        gathered = bool(lines) and clock.now() >= began + _GATHER_FOR
        if gathered or not waiting.goes_on(state) or clock.now() >= deadline:
            break
    answer = json.dumps(
        {"running": state["running"], "waiting": state.get("waiting", False), "log_lines": lines, "log_cursor": cursor}
    )
    sys.stdout.write(f"\n{ANSWER_PREFIX}{answer}\n")


def _state_at(trail: waiting.Trail, moment: float) -> JobState:
    """Or sooner, when the run has ended."""
    while waiting.goes_on(state := trail.look()) and (left := moment - clock.now()) > 0:
        time.sleep(min(_LOOK_EVERY, left))
    return state
