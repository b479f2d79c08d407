# SPDX-License-Identifier: GPL-3.0-or-later
"""Prints a job's new lines, for an action plugin. It runs from the compiled copy, so it costs no module call."""

from __future__ import annotations

import json
import sys

from .._record import joblog, jobs
from .._system import clock


def main(folder: str, job_id: str, cursor: str, wait: str) -> None:
    """Returns after `wait` seconds, or when the job ends. The last lines of a job that has ended are the module's."""

    def ended() -> bool:
        jobs.beat(folder, job_id)
        return not jobs.state(folder, job_id)["running"]

    running = not clock.wait_for(ended, float(wait), slowest=0.2)
    lines, cursor = joblog.read(jobs.path(folder, job_id, "log"), cursor)
    json.dump({"running": running, "log_lines": lines, "log_cursor": cursor}, sys.stdout)
