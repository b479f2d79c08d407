# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs as a table."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._system import tables
from .._system.quantities import show_duration

_STOPS = {"max_time": "max_time", "disconnect": "disconnected", "lost": "lost", "cancelled": "cancelled"}


def table(runs: Sequence[Mapping[str, Any]], *, with_owner: bool = False) -> list[str]:
    rows = [
        {
            "RUN": run["job_id"],
            "NAME": run["name"] + (" (setup)" if run["is_setup"] else ""),
            "OWNER": run["owner"] if with_owner else None,
            "STARTED (UTC)": run["started_at"] and run["started_at"][:16].replace("T", " "),
            "TIME": None if run["duration_seconds"] is None else show_duration(run["duration_seconds"]),
            "OUTCOME": _outcome(run),
            "COMMAND": run["command"] and " ".join(run["command"].split()),
        }
        for run in runs
    ]
    return tables.lines(rows)


def _outcome(run: Mapping[str, Any]) -> str:
    if run["stopped_by"] == "not_started":
        return f"not started ({run['cause']['reason']})"
    if run["stopped_by"]:
        return "stopping" if run["running"] else _STOPS.get(run["stopped_by"], "stopped")
    return f"failed ({run['exit_code']})" if run["exit_code"] else str(run["outcome"])
