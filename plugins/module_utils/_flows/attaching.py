# SPDX-License-Identifier: GPL-3.0-or-later
"""What a run says when it finds its job running already."""

from __future__ import annotations

from .._record import jobs
from .._record.lease import Lease
from .._record.step_types import JobStep
from .._system.quantities import show_duration


def attaching_line(lease: Lease, step: JobStep) -> str:
    seconds = jobs.view(lease, step)["duration_seconds"] or 0
    line = (
        f"The same job has been running for {show_duration(seconds)}, as the run {step['id']}. No new one is started."
    )
    # An upload is part of what makes it the same job. Of other files we know nothing.
    return line if jobs.about(lease.folder, step["id"]).get("upload") else f"{line} It may lack your later edits."
