# SPDX-License-Identifier: GPL-3.0-or-later
"""What `notify` is told. It leaves the host, so it has nothing of the job's command, environment or log."""

from __future__ import annotations

import os
from collections.abc import Sequence

from .._system.text import printable
from . import jobs, views
from .lease import Lease
from .record_types import JobState, Receipt
from .step_types import Step
from .tickets import Ticket

_LONGEST_MESSAGE = 900
_MOST_ITEMS = 10


def ended(ticket: Ticket, job: JobState, receipt: Receipt | None, held: Lease | None = None) -> dict[str, object]:
    """It has no receipt yet if a hold keeps its lease open."""
    lines = [views.job_line(job, with_log=False, with_cause=False)]
    lines += job["cause"]["msg"].split("\n")[:1] if "cause" in job else []
    if receipt:
        lines += [*views.turn_lines(receipt), *views.peak_lines(receipt), *map(views.restored_line, receipt["paused"])]
        lines += views.missing_lines(receipt.get("missing", []))
    elif held:
        lines += views.staying_lines(held, held.work)
    title = views.ending_words(job) + (", and left something down" if receipt and receipt.get("missing") else "")
    event = "not_started" if job["stopped_by"] == "not_started" else "ended"
    return _notice(ticket, event, title, lines, job, receipt)


def missing(ticket: Ticket, receipt: Receipt) -> dict[str, object]:
    lines = [*views.missing_lines(receipt.get("missing", [])), f"Run {ticket.id}."]
    return _notice(ticket, "missing", "left something down", lines, None, receipt)


def stuck(ticket: Ticket, job: JobState | None, steps: Sequence[Step]) -> dict[str, object]:
    lines = [f"Not given back: {step['label']}." for step in steps]
    lines += ["The host keeps trying. Its status says why.", views.job_line(job, with_log=False) if job else ""]
    return _notice(ticket, "restore_failed", "could not give everything back", lines, job, None)


def _notice(
    ticket: Ticket, event: str, title: str, lines: list[str], job: JobState | None, receipt: Receipt | None
) -> dict[str, object]:
    host = os.uname().nodename
    title = f"{ticket.name} on {host} {title}"
    message = "\n".join(printable(line, 300) for line in lines if line)[:_LONGEST_MESSAGE]
    succeeded = job is not None and job["exit_code"] == 0 and not job["stopped_by"]
    is_over = event in ("ended", "not_started")
    return {
        "title": title,
        "message": message,
        **dict.fromkeys(("text", "content"), f"{title}\n{message}"),  # as chat services call it
        "event": event,
        "host": host,
        "run": ticket.id,
        "name": ticket.name,
        "outcome": ("succeeded" if succeeded else "failed") if is_over else None,
        "reason": jobs.reason_of(job) if job and is_over and not succeeded else None,
        "exit_code": job["exit_code"] if job else None,
        "stopped_by": job["stopped_by"] if job else None,
        "running_seconds": job["duration_seconds"] if job else None,
        "restarts": job.get("restarts", 0) if job else None,
        "released_at": receipt["released_at"] if receipt else None,
        "paused": receipt["paused"][:_MOST_ITEMS] if receipt else [],
        "missing": receipt.get("missing", [])[:_MOST_ITEMS] if receipt else [],
        "peak_used_bytes": receipt["peak_used_bytes"] if receipt else None,
        "suggested_need": receipt["suggested_need"] if receipt else None,
    }
