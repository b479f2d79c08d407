# SPDX-License-Identifier: GPL-3.0-or-later
"""Each kind of step, as the record stores it. docs/formats.md describes every field.

They are here, below the code that takes and undoes them, because every reader of a record checks it against them.
That happens on Python 3.9, so these annotations are not postponed, and cannot use `|`.
"""

# pylint: disable=duplicate-bases  # it takes two TypedDicts for one base

from typing import Any, Literal, Optional, TypedDict, Union

from .._servers.model import ServerMemo, StoredIdentity


class _MayFail(TypedDict, total=False):
    error: str  # why its last undo failed


class _AnyStep(_MayFail):
    label: str  # its name for people


# Steps that have a daemon.


class _MayStop(TypedDict, total=False):
    stopping: bool  # its undo has begun, so its daemon may not start


class _WithDaemon(_AnyStep, _MayStop):
    id: str


class _MayBeLimited(TypedDict, total=False):
    ends_by: Optional[float]  # by its max_time and grace


class JobStep(_WithDaemon, _MayBeLimited):
    kind: Literal["job"]
    key: str
    digest: str
    engine: Optional[str]
    devices: list[str]
    grace: float


class HoldLimits(TypedDict):
    """What was asked for on one device."""

    size: Optional[int]
    keep_free: int  # of the device
    reserve: int  # of system memory; 0 where the device has its own


class WorkerCommand(TypedDict):
    argv: list[str]
    env: dict[str, str]
    stands_by: bool  # it may wait beside a job


class _GoalExtras(TypedDict, total=False):
    lend: Optional[int]  # how much a job gets; None for all
    beside: int  # what others had on the device when it was taken


class HoldGoal(HoldLimits, WorkerCommand, _GoalExtras):
    bytes: Optional[int]  # what to hold; None for all that the limits allow
    context: int  # what the vendor's runtime takes besides
    attempt: int  # differs with each call, and lets a failed worker be replaced


class _MayHaveLost(TypedDict, total=False):
    loss_noted: bool


class HoldStep(_WithDaemon, _MayHaveLost):
    """The step is the order, and the daemon's status file is the answer."""

    kind: Literal["hold"]
    goals: dict[str, HoldGoal]  # by device id
    revision: int
    confirmed: bool
    ttl: float
    after_job: bool
    expires: Optional[float]
    borrower: Optional[str]
    engines: list[str]


class RecorderSettings(TypedDict):
    devices: list[str]
    interval: float
    max_bytes: int
    dest: Optional[str]
    dmon_name: Optional[str]


class RecorderStep(_WithDaemon, RecorderSettings):
    kind: Literal["recorder"]
    borrow: bool
    path: str
    usage_path: str
    started: float
    started_time: float
    ttl: Optional[float]
    expires: Optional[float]


# Pauses.


class ContainerRecipe(TypedDict):
    """What a container is made from again, if it is removed while it is stopped. It can hold secrets."""

    image: str  # by name
    networks: dict[str, Any]  # the engine's description of each network that a user made
    volumes: list[str]  # by name
    body: dict[str, Any]  # for docker: its request to create a container
    options: list[str]  # for podman: those of `run`, but for the variables
    command: list[str]
    environment: list[str]


class _ContainerExtras(TypedDict, total=False):
    entered: bool  # the server was started in it later, so the container itself is not paused
    recipe: ContainerRecipe


class ContainerRef(_ContainerExtras):
    engine: str
    uid: Optional[int]
    id: str
    name: str
    image: str
    started_at: str


class ServerView(TypedDict):
    name: str
    server: Optional[str]
    pid: Optional[int]
    user: Optional[str]
    held_bytes: Optional[int]


class PausedView(ServerView):
    busy: bool


class Restorer(TypedDict):
    """The process that is bringing a service back, without the lock."""

    identity: StoredIdentity
    until: float


class _PauseExtras(TypedDict, total=False):
    exclusive: bool  # if the service returns by itself, it is paused again
    shared_with: str
    restorer: Restorer
    timeouts: int  # how many restores have waited its whole health_timeout in vain


class PauseFields(_AnyStep, _PauseExtras):
    key: str  # the same in every lease that pauses the same thing
    target: str
    how: str
    state: Literal["stopping", "paused"]
    names: list[str]
    view: PausedView
    held_bytes: dict[str, int]
    unified: bool
    paused_at: float
    paused_time: float
    servers: list[ServerMemo]
    container: Optional[ContainerRef]
    grace: float
    drain_timeout: float
    health_timeout: float


class LauncherMemo(TypedDict):
    """The program above a step's servers, through which they are stopped and started."""

    name: str
    ports: list[int]  # on which it, or something else that it started, listened
    on_request: bool  # it need not start a server until it is asked to


class _StopExtras(TypedDict, total=False):
    launcher: LauncherMemo
    homes: list[Optional[ContainerRef]]  # the container of each of `servers`


class StopFields(PauseFields, _StopExtras):
    processes: list[StoredIdentity]


class UnitRecipe(TypedDict):
    """What a transient unit is made from."""

    command: list[str]
    settings: list[str]
    environment: dict[str, str]


class UnitStop(TypedDict):
    unit: str
    uid: Optional[int]
    invocation: str
    units: list[str]
    triggers: list[str]
    only_with: Optional[list[str]]
    transient: dict[str, UnitRecipe]


class UnitStep(StopFields, UnitStop):
    kind: Literal["unit"]


class _MayHaveSidecars(TypedDict, total=False):
    sidecars: list[ContainerRef]  # those that share one of its namespaces, in the order to start them


class ContainerStep(StopFields, _MayHaveSidecars):
    kind: Literal["container"]


class _LaunchExtras(TypedDict, total=False):
    sockets: list[str]
    reports_exit: bool  # the shim waits for it, and notes its exit code


class ProcessLaunch(_LaunchExtras):
    """How a server was started by hand. Text has one character for each byte."""

    path: str
    argv: list[str]
    environment: dict[str, str]
    folder: str
    outputs: list[Optional[str]]
    uid: int
    gid: int
    groups: list[int]
    umask: int
    limits: list[list[int]]
    nice: int
    processors: list[int]
    nohup: bool
    no_new_privileges: bool
    notes: list[str]


class Alone(TypedDict):
    """How to start the server itself, if its launcher does not."""

    id: str
    launch: ProcessLaunch


class _ProcessExtras(TypedDict, total=False):
    shell: StoredIdentity  # at whose prompt it was typed, perhaps in a loop
    alone: Alone


class ProcessStop(_ProcessExtras):
    launch: ProcessLaunch
    signature: list[Any]


class ProcessStep(StopFields, ProcessStop):
    kind: Literal["process"]
    id: str
    twins: list[StoredIdentity]


class CommandStop(TypedDict):
    """The `stop` and `start` of an item of `servers`."""

    stop: list[str]
    launch: ProcessLaunch
    ports: list[int]


class CommandStep(StopFields, CommandStop):
    kind: Literal["command"]
    id: str
    stayed_up: bool  # it still ran after its stop command, which may only unload it


class _ModelsExtras(TypedDict, total=False):
    returned_at: float
    in_children: bool  # a model that it loads is a process of its own
    woken: int  # how often a server that no request wakes was found awake
    restart: Union[UnitStep, ContainerStep, ProcessStep, CommandStep]  # what would start it, if it dies meanwhile


class ModelsStep(PauseFields, _ModelsExtras):
    kind: Literal["models"]
    held_before: dict[str, int]
    server_uid: Optional[int]
    managed: bool
    reloads: bool
    no_stop: Optional[str]


class _MayBeNoted(TypedDict, total=False):
    noted: bool


class WatchStep(_AnyStep, _MayBeNoted):
    """An idle server that was left up. It takes nothing, so nothing is owed for it."""

    kind: Literal["watch"]
    watched: str
    server: Optional[str]
    identity: StoredIdentity
    pids: list[int]
    in_children: bool
    held: int
    since: float
    looked: float


class LaterStep(TypedDict):
    """All that is asked of a step whose kind only a later release knows."""

    kind: str
    label: str


DaemonStep = Union[JobStep, HoldStep, RecorderStep]
StopStep = Union[UnitStep, ContainerStep, ProcessStep, CommandStep]
PauseStep = Union[StopStep, ModelsStep]
Step = Union[DaemonStep, PauseStep, WatchStep]
