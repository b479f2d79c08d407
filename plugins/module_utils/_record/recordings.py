# SPDX-License-Identifier: GPL-3.0-or-later
"""Where a recorder's data is. Unlike its step, this file stays after the recording has ended."""

from __future__ import annotations

import os
from typing import TypedDict, cast

from .._system import files

# Begins the name of a lease that exists only to record.
OWN_LEASE = "gpu_monitor."


class JobPeaks(TypedDict):
    """The most that a borrow's jobs were seen to have themselves."""

    bytes: dict[str, int]  # by device id
    settled: bool  # False: they were still growing when they were last seen


class Recording(TypedDict, total=False):
    """The step as it began, and what its daemon has added."""

    borrow: bool
    path: str
    usage_path: str
    started_time: float
    sampled: bool  # a sample is on disk
    error: str | None
    dismissed: bool  # it ran until it was told to end
    job_peaks: JobPeaks | None


def path(folder: str, step_id: str) -> str:
    return os.path.join(folder, f"recorder-{step_id}.json")


def status(folder: str, step_id: str) -> Recording:
    return cast(Recording, files.read_slot(path(folder, step_id)))


def sampled(folder: str) -> list[Recording]:
    """Every recording of this lease, open or finished, that has data."""
    found = []
    for name in files.list_folder(folder):
        if name.startswith("recorder-") and name.endswith(".json"):
            recording = status(folder, name.removeprefix("recorder-").removesuffix(".json"))
            if recording.get("sampled"):
                found.append(recording)
    return found
