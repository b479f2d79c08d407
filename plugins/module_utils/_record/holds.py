# SPDX-License-Identifier: GPL-3.0-or-later
"""How a hold stands, from its daemon's status file."""

from __future__ import annotations

import os
from typing import TypedDict

from .._servers.model import StoredIdentity
from .._system import clock, files
from .._system.quantities import MIB, show_size
from .._system.text import printable
from . import jobs, work
from .lease import Lease
from .step_types import HoldGoal, HoldStep

BELL = "hold"
# The variable that carries a worker's program, so that an image needs no mount.
SOURCE = "GPULEASE_HOLDER"
ANSWER_TIMEOUT = 120.0
# Drivers round, so the same hold can come back a little smaller.
SLACK = 64 * MIB


class Report(TypedDict, total=False):
    """About one device."""

    revision: int | None  # of the last order that its worker has answered
    held: int
    bound: bool  # it has a context
    short: bool
    lent: bool
    crowded: bool  # it does not grow, since someone else has moved in
    identity: StoredIdentity | None
    error: list[str]  # a reason and a text


class View(TypedDict):
    running: bool
    held_bytes: int
    held_bytes_by_device: dict[str, int]
    lent_devices: list[str]
    missing_bytes: int
    problem: str | None
    expires_at: str | None


def status_path(folder: str, step: HoldStep) -> str:
    return os.path.join(folder, f"{work.daemon_of(step)}.status")


def reports(lease: Lease, step: HoldStep) -> dict[str, Report]:
    """By device id."""
    return dict(files.read_slot(status_path(lease.folder, step)).get("devices", {}))


def lent(lease: Lease, step: HoldStep) -> list[str]:
    """The hold's devices that a job is using, or about to use."""
    for job in lease.jobs:
        if job["id"] == step["borrower"] and not jobs.status(lease.folder, job["id"]).get("ended"):
            return [device_id for device_id in job["devices"] if device_id in step["goals"]]
    return []


def kept(lease: Lease, step: HoldStep, goal: HoldGoal) -> int:
    """How much of it stays through a job."""
    lend = goal.get("lend")
    in_container = bool(step["engines"]) or any(job["engine"] for job in lease.jobs)
    if lend is None or (in_container and not goal["stands_by"]):
        return 0
    return max(0, (goal["bytes"] or 0) - lend)


def held_bytes(lease: Lease, step: HoldStep) -> dict[str, int]:
    found = reports(lease, step) if work.daemon_runs(lease, step) else {}
    return {device_id: found.get(device_id, {}).get("held", 0) for device_id in step["goals"]}


def lendable(lease: Lease) -> dict[str, int]:
    """By device id, the memory in use that counts towards this lease's need: the hold, and its context."""
    step = lease.hold
    if step is None:
        return {}
    sizes = held_bytes(lease, step)
    return {device_id: size + step["goals"][device_id]["context"] for device_id, size in sizes.items() if size}


def missing(lease: Lease, step: HoldStep) -> dict[str, int]:
    """What it should hold now, and does not."""
    away, gaps = lent(lease, step), {}
    for device_id, size in held_bytes(lease, step).items():
        gap = (step["goals"][device_id]["bytes"] or 0) - size
        if gap > SLACK and device_id not in away:
            gaps[device_id] = gap
    return gaps


def view(lease: Lease, step: HoldStep) -> View:
    sizes, running = held_bytes(lease, step), work.daemon_runs(lease, step)
    gap = sum(missing(lease, step).values()) if running else 0
    problems = [printable(report["error"][1]) for report in reports(lease, step).values() if report.get("error")]
    if gap:
        crowded = any(report.get("crowded") for report in reports(lease, step).values())
        why = "It does not grow while others have more of the device than before" if crowded else "It keeps trying"
        problems.append(f"{show_size(gap)} has not come back since the job. {why}.")
    return {
        "running": running,
        "held_bytes": sum(sizes.values()),
        "held_bytes_by_device": sizes,
        "lent_devices": lent(lease, step),
        "missing_bytes": gap,
        "problem": problems[0] if problems else None,
        "expires_at": clock.stamp_if_set(step["expires"]),
    }
