# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's files, and how it stands. None of this needs the lock, and all of it works after the lease has ended."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from typing import TypedDict, cast

from .._servers.model import StoredIdentity
from .._system import clock, files
from . import daemons
from .lease import Lease
from .record_types import Cause, JobState
from .step_types import JobStep


class Lending(TypedDict):
    """A container that is to have the work folder `name`."""

    name: str
    engine: str
    image: str
    extra_args: list[str]


class Resuming(TypedDict):
    """Of a job that is started again after an interruption."""

    restarts: int
    ran_before: float  # seconds, in its earlier turns
    stop_time: float | None  # Unix time, at which its window needs it stopped


class Spec(TypedDict):
    """What the runner is given, in a file that it removes."""

    name: str
    command: str
    argv: list[str]
    env: dict[str, str]
    chdir: str
    engine: str | None
    secrets: list[str]
    grace: float
    max_time: float | None
    disconnect_timeout: float | None
    umask: int
    limits: dict[str, tuple[int, int]]
    keeps: str | None  # the folder of a lease that waits for this job, and is not idle meanwhile
    lending: Lending | None
    is_queued: bool  # the host decides later whether to start it again
    resuming: Resuming | None


class About(TypedDict, total=False):
    """What a run was asked to do. It is kept as long as its log. A job of release 0.1.0 has none of it."""

    command: str  # for people, without secrets
    folder: str | None  # where on the host its results lie
    fetch: list[str]
    upload: str | None
    is_setup: bool
    setup: str  # the same for each run of the same setup


class JobContainer(TypedDict):
    """One that a process job ran with `docker run`."""

    id: str
    settings: dict[str, str]  # the client's variables that chose the daemon


class Status(TypedDict, total=False):
    """What the runner has reported so far. Times are on the boot clock, but for those that end in _time."""

    name: str
    command: str
    started: float
    started_time: float
    identity: StoredIdentity | None
    stopped_by: str
    exit_code: int | None
    containers: list[JobContainer]
    left_nothing: bool
    ended: float
    ended_time: float
    # The rest is of a run that the host starts.
    spawning: bool  # durably, before the job starts. Without this or `started`, it never did
    restarts: int
    ran_before: float
    seen: float  # when it last ran, in case the power goes
    cause: Cause


def path(folder: str, job_id: str, suffix: str) -> str:
    return os.path.join(folder, f"job-{job_id}.{suffix}")


def beat(folder: str, job_id: str) -> None:
    """Tell the runner that a controller is still waiting."""
    with suppress(OSError):
        if os.path.exists(path(folder, job_id, "beat")):  # it goes with the lease
            files.write_slot(path(folder, job_id, "beat"), {"at": clock.now()})


def last_beat(folder: str, job_id: str) -> float:
    return float(files.read_slot(path(folder, job_id, "beat")).get("at", 0))


def about(folder: str, job_id: str) -> About:
    return cast(About, files.read_slot(path(folder, job_id, "about")))


def say(lease: Lease, text: str) -> None:
    """Put a line of ours in the log of the lease's job, where whoever follows it sees it at once."""
    for step in lease.jobs:
        say_in(lease.folder, step["id"], text)


def say_in(folder: str, job_id: str, text: str) -> None:
    with suppress(OSError), open(open_log(folder, job_id), "a+b", buffering=0) as log:
        size = os.fstat(log.fileno()).st_size
        in_mid_line = size and os.pread(log.fileno(), 1, size - 1) != b"\n"
        lines = "".join(f"gpulease: {line}\n" for line in text.split("\n"))
        log.write((("\n" if in_mid_line else "") + lines).encode(errors="replace"))


def open_log(folder: str, job_id: str) -> int:
    """It is made if it is not there. A run that has waited brings its own."""
    return os.open(path(folder, job_id, "log"), os.O_RDWR | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW, 0o600)


def collect(folder: str, job_id: str) -> None:
    """Note that a caller has been told how the job ended."""
    with suppress(OSError):
        files.overwrite(path(folder, job_id, "seen"), b"")


def collected(folder: str, job_id: str) -> bool:
    return os.path.exists(path(folder, job_id, "seen"))


def status(folder: str, job_id: str) -> Status:
    return cast(Status, files.read_slot(path(folder, job_id, "status")))


def state(folder: str, job_id: str) -> JobState:
    """The job as people see it."""
    supervised = daemons.running(folder, f"job-{job_id}")  # first: the runner writes its result, then exits
    reported = status(folder, job_id)
    running = supervised and not reported.get("ended_time")
    end = clock.now() if running else reported.get("ended", reported.get("seen"))
    began, seconds = reported.get("started_time"), reported.get("ran_before")
    if end and "started" in reported:
        seconds = round(end - reported["started"] + (seconds or 0), 1)
    found: JobState = {
        "job_id": job_id,
        "name": reported.get("name"),
        "command": reported.get("command"),
        "started_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(began)) if began else None,
        "running": running,
        "exit_code": reported.get("exit_code"),
        "stopped_by": reported.get("stopped_by") if running or reported.get("ended_time") else "lost",
        "duration_seconds": seconds,
        "log_path": path(folder, job_id, "log"),
    }
    if "restarts" in reported:
        found["restarts"] = reported["restarts"]
    if "cause" in reported:
        found["cause"] = reported["cause"]
    return found


def reason_of(job: JobState) -> str:
    """For one that has failed."""
    return job["cause"]["reason"] if "cause" in job else "job_failed"


def view(lease: Lease, step: JobStep) -> JobState:
    return {**state(lease.folder, step["id"]), "name": step["label"]}


def latest(lease: Lease) -> JobState | None:
    """The lease's job, or else the last one that ended in it."""
    if lease.jobs:
        return view(lease, lease.jobs[0])
    return lease.record["jobs"][-1] if lease.record["jobs"] else None
