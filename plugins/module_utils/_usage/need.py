# SPDX-License-Identifier: GPL-3.0-or-later
"""What to ask for next time, from the jobs' own peak."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from math import ceil, inf
from typing import Any

from .._record.record_types import JobState
from .._record.recordings import JobPeaks
from .._system.quantities import GIB, MIB

MARGIN = 1.1
Usage = Sequence[Mapping[str, Any]]


def with_peaks(usage: Usage, peaks: JobPeaks | None) -> list[dict[str, Any]]:
    return [{**device, "job_peak_bytes": peaks["bytes"].get(device["id"]) if peaks else None} for device in usage]


def suggested(usage: Usage, peaks: JobPeaks | None, jobs: Sequence[JobState]) -> str | None:
    """A job that failed or was stopped may not have reached its peak."""
    if not (peaks and peaks["settled"] and jobs) or any(job["exit_code"] != 0 or job["stopped_by"] for job in jobs):
        return None
    taken = max(peaks["bytes"].values())
    totals = (device["total_bytes"] for device in usage if device["total_bytes"] and device["id"] in peaks["bytes"])
    total = min((size for size in totals if size >= taken), default=inf)
    unit, name = (GIB, "GiB") if taken * MARGIN >= GIB else (MIB, "MiB")
    wanted = ceil(round(taken * MARGIN / unit, 6))
    if wanted * unit <= total * 0.95:
        return f"{wanted}{name}"
    # The margin would ask for more than an empty device is likely to have free.
    return f"{ceil(max(taken, min(taken * MARGIN, total * 0.95)) / MIB)}MiB"
