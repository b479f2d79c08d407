# SPDX-License-Identifier: GPL-3.0-or-later
"""The record and the receipt, as they are stored. docs/formats.md describes every field.

They are plain JSON, so that fields from a later release survive a rewrite by an earlier keeper.
"""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, Optional, TypedDict

from .._servers.model import StoredIdentity
from .step_types import Step

FORMAT = 1
# Why a lease closes, as its runner must know.
YIELDED = "its run yielded"
Launcher = Literal["system", "user", "detached"]


class Event(TypedDict):
    event: str
    time: float


class Cause(TypedDict):
    """Why a run ended other than by its job."""

    reason: str
    msg: str


class _JobExtras(TypedDict, total=False):
    command: Optional[str]
    started_at: Optional[str]
    # The rest is of a run that the host starts.
    restarts: int
    waiting: bool
    waits_for: str
    starts_at: Optional[str]
    cause: Cause


class JobState(_JobExtras):
    job_id: str
    name: Optional[str]
    running: bool
    exit_code: Optional[int]
    stopped_by: Optional[str]
    duration_seconds: Optional[float]
    log_path: str


class EndedJob(JobState):
    digest: str


class _ReturnExtras(TypedDict, total=False):
    models: list[str]
    pid: int
    left_to: str
    came_back: int


class Return(_ReturnExtras):
    """What was seen of a service as it came back."""

    healthy: Optional[bool]


class Restored(Return):
    name: str
    kind: str
    how: str
    held_bytes: int
    downtime_seconds: Optional[float]


class _MissingDetails(TypedDict, total=False):
    port: int
    user: str
    engine: str


class Missing(_MissingDetails):
    """What was up before the first pause, and down after the last."""

    kind: str
    name: str


class Turn(TypedDict):
    """One start of a run's job, and how the host was given back after it."""

    lease_id: Optional[str]
    started_at: Optional[str]
    running_seconds: float
    exit_code: Optional[int]
    stopped_by: Optional[str]
    released_at: Optional[str]
    paused: list[Restored]
    missing: list[Missing]
    peak_used_bytes: Optional[int]
    usage_path: Optional[str]


class HostRun(TypedDict):
    """A run that the host started. A record has its earlier turns, and a receipt all of them."""

    id: str
    submitted_at: str
    turns: list[Turn]


class _ServiceDetails(TypedDict, total=False):
    port: int
    owner: str
    pid: int
    is_server: bool
    uid: Optional[int]
    engine: str
    id: str
    identity: StoredIdentity
    command: str


class Service(_ServiceDetails):
    """A port, a unit or a container that was up."""

    kind: str
    name: str


class Baseline(TypedDict):
    """The audit's file."""

    at: float
    audited: bool
    services: list[Service]
    users: list[int]  # whose processes were paused


class Trait(TypedDict):
    """Of one paused server. The first four are checksums."""

    command: Optional[str]
    devices: str
    address: str
    folder: str
    uid: Optional[int]
    our_network: bool


class Marks(TypedDict):
    """What was noted of a service while it still ran."""

    traits: list[Trait]
    session: Optional[str]  # the control group of the login that it kept open
    ended_at_logout: bool
    spared: list[StoredIdentity]  # its like, started by a restore


class Comeback(TypedDict):
    """How a paused server has come back unasked, in the watch's file. All but the counts is about the last time."""

    times: int
    paused_again: int
    what: str
    run: str
    identities: list[StoredIdentity]
    state: Literal["up", "stopping", "paused", "failed"]
    why_left: Optional[str]


class Recorded(TypedDict, total=False):
    usage: Sequence[Mapping[str, Any]]
    usage_path: Optional[str]
    suggested_need: Optional[str]


class Code(TypedDict):
    path: str
    version: list[int]


class Closing(TypedDict):
    why: str


class Terms(TypedDict):
    """What is chosen when a lease is acquired."""

    implicit: bool
    exclusive: bool
    idle_timeout: Optional[float]
    expires: Optional[float]
    job_key: Optional[str]


class _MayMiss(TypedDict, total=False):
    missing: list[Missing]
    indexes: dict[str, int]  # by device id, as they were numbered then. Only for people
    run: HostRun


class _Heading(_MayMiss):
    format: int
    id: str
    name: str
    owner: str
    devices: list[str]
    acquired_at: str
    jobs: list[EndedJob]
    warnings: list[str]


class _RecordExtras(TypedDict, total=False):
    recorded: Recorded
    marks: dict[str, Marks]  # by the key of a pause
    needs: dict[str, int]  # by device id, for its claim
    caller: Optional[str]  # the run of Ansible that is about to start its job
    last_work: Optional[str]  # the kind of the job or hold that ended last
    offered_until: Optional[float]  # while a waiting run may take over its pauses; None once that is past


class Record(_Heading, Terms, _RecordExtras):
    machine_id: str
    boot_id: str
    acquired: float
    touched: float
    release_when_done: bool
    closing: Optional[Closing]
    launcher: Launcher
    trigger: list[str]
    env: dict[str, str]
    code: Code
    steps: list[Step]  # one of a later release's kind has only `kind`, `label` and `error` that we may read
    restored: list[Restored]
    events: list[Event]


def _not_empty(value: list[Any]) -> bool:
    return len(value) > 0


class Receipt(_Heading):
    released_at: str
    released_because: str
    exit_code: Optional[int]
    log_path: Optional[str]
    log_tail: list[str]
    paused: list[Restored]
    usage: Sequence[Mapping[str, Any]]
    usage_path: Optional[str]
    peak_used_bytes: Optional[int]
    suggested_need: Optional[str]
    events: Annotated[list[Event], _not_empty]
