# SPDX-License-Identifier: GPL-3.0-or-later
"""What gpu_process and gpu_container have in common: their options, and what a job is."""

from __future__ import annotations

import hashlib
import json
import math
import re
import shlex
from typing import Any, NamedTuple, Protocol

from ..._probe.model import Device
from ..._record import work_folder
from ..._record.jobs import Lending, Resuming
from ..._record.marker import MARKER
from ..._system.errors import bad_argument
from ..._system.masking import masked
from ..._system.text import printable
from .. import options
from ..call import Call, Options
from . import place
from .place import Place

OPTIONS: Options = {
    "state": {"type": "str", "default": "finished", "choices": ["set_up", "prepared", "started", "finished", "absent"]},
    "name": {"type": "str"},
    "command": {"type": "raw"},
    "chdir": {"type": "str"},
    "work": {"type": "bool", "default": False},
    "upload": {"type": "str"},
    "setup": {"type": "raw"},
    "fetch": {"type": "raw"},
    "env": {"type": "raw"},
    "secret_env": {"type": "raw", "no_log": True},
    "ready": {"type": "raw"},
    "ready_timeout": {"type": "raw", "default": "10m"},
    "recreate": {"type": "bool", "default": False},
    "max_time": {"type": "raw"},
    "grace": {"type": "raw", "default": "60s"},
    "on_disconnect": {"type": "str", "default": "continue", "choices": ["continue", "stop"]},
    "disconnect_timeout": {"type": "raw", "default": "60s"},
    "release_on_exit": {"type": "bool", "default": False},
    "job_id": {"type": "str"},
    "wait": {"type": "raw"},
    "together": {"type": "bool", "default": False},
    "rendezvous": {
        "type": "dict",
        "options": {
            "master_addr": {"type": "str", "required": True},
            "master_port": {"type": "int", "default": 29500},
            "nnodes": {"type": "int", "required": True},
            "node_rank": {"type": "int", "required": True},
        },
    },
    "log_cursor": {"type": "str"},
}
_SHELL = ["sh", "-ec"]
# Without it, torchrun kills its workers 30 s after SIGTERM.
_TORCHRUN_GRACE = "TORCH_ELASTIC_SHUTDOWN_TIMEOUT"


class Job(NamedTuple):
    name: str | None
    command: list[str]
    chdir: str | None
    env: dict[str, str]
    secret_env: dict[str, str]
    grace: float
    max_time: float | None
    disconnect_timeout: float | None  # None: it goes on without a controller
    place: Place | None
    fetch: list[str]
    is_setup: bool
    run_id: str | None = None  # given, for a run that the host starts
    resuming: Resuming | None = None

    @property
    def shown_command(self) -> str:
        words = [masked(word, self.secret_env.values()) for word in self.command]
        as_typed = self.is_setup and len(words) == 3 and words[:2] == _SHELL
        return printable("; ".join(words[2].strip().splitlines()) if as_typed else shlex.join(words), 200)

    def variables(self, job_id: str, work_path: str | None) -> dict[str, str]:
        """Ours, which every job gets."""
        ours = {MARKER: job_id}
        if not self.is_setup:
            ours.update(GPULEASE_RUN=job_id, GPULEASE_RESTARTS=str(self.resuming["restarts"] if self.resuming else 0))
            if _TORCHRUN_GRACE not in (*self.env, *self.secret_env):
                ours[_TORCHRUN_GRACE] = str(math.ceil(self.grace))
        return {**ours, "GPULEASE_WORK": work_path} if work_path else ours


class Launch(NamedTuple):
    """What the runner starts."""

    argv: list[str]
    env: dict[str, str]
    chdir: str
    results: str | None  # the job's folder, as a path on the host
    lending: Lending | None = None


class Runtime(Protocol):
    """A way to run a job: as a process, or in a container."""

    engine: str | None
    identity: dict[str, Any]  # what else makes it this job, from the options alone
    version: str | None  # known after `prepare`: the image's id

    def prepare(self, devices: list[Device], our_jobs: list[str]) -> None:
        """Check all that can be checked, and fetch what is needed. Called outside the lock."""

    def launch(self, job_id: str, devices: list[Device]) -> Launch:
        """What the runner is to start."""

    def describe(self) -> str:
        """For a summary."""

    def is_up(self, job_id: str) -> bool:
        """Whether the job itself has started, and not only its engine's client."""

    def succeeds(self, command: list[str], timeout: float) -> bool:
        """Run a readiness check beside the job."""


def parse(call: Call) -> Job:
    params = call.params
    patience = options.limit(params, "disconnect_timeout")
    job = Job(
        name=options.name(params["name"], "name") if params["name"] else None,
        command=options.words(params["command"], "command"),
        chdir=params["chdir"] or None,
        env={**_rendezvous(params["rendezvous"]), **options.variables(params["env"], "env")},
        secret_env=options.variables(params["secret_env"], "secret_env"),
        grace=options.duration(params, "grace"),
        max_time=options.limit(params, "max_time"),
        disconnect_timeout=patience if params["on_disconnect"] == "stop" else None,
        place=place.parse(call),
        fetch=work_folder.fetch_patterns(options.texts(params["fetch"], "fetch"), "fetch"),
        is_setup=False,
    )
    if both := set(job.env) & set(job.secret_env):
        raise bad_argument("secret_env", f"{min(both)} is in env too.")
    if job.chdir and not job.place and not job.chdir.startswith(("/", "~")):
        raise bad_argument(
            "chdir", f"{job.chdir!r} is not an absolute path. Begin it with / or ~/ ($ is not expanded)."
        )
    return _setup_of(job, params["setup"]) if params["state"] == "set_up" else job


def _setup_of(job: Job, setup: object) -> Job:
    """The job's own command has been checked by now, so a slip in it costs no setup."""
    # People chain steps with && or on lines, so text goes to a shell, which stops at the first that fails.
    is_script = isinstance(setup, str) and not re.fullmatch(r'\s*\[".*"\s*\]\s*', setup, re.DOTALL)  # a list as JSON
    command = [*_SHELL, options.text(setup, "setup")] if is_script else options.words(setup, "setup")
    return job._replace(name=None, command=command, max_time=None, disconnect_timeout=None, fetch=[], is_setup=True)


def _rendezvous(settings: dict[str, Any] | None) -> dict[str, str]:
    """torchrun reads each of its options from PET_<OPTION>. The plain names are for scripts."""
    env = {prefix + name.upper(): str(value) for name, value in (settings or {}).items() for prefix in ("", "PET_")}
    return {**env, "PET_NPROC_PER_NODE": "auto"} if env else {}


def key(job: Job, runtime: Runtime) -> str:
    """The same for every run of the same job. It appears in results, so no secret's value goes into it."""
    folder = [job.place.upload] if job.place else []  # without one, it is the key that release 0.1.0 gave
    return _hash([job.command, job.chdir, job.env, sorted(job.secret_env), runtime.identity, *folder])


def setup_key(job: Job, runtime: Runtime) -> str:
    """Without the variables, in which the runs of a sweep differ."""
    return key(job._replace(env={}, secret_env={}), runtime)


def digest(job_id: str, job: Job, runtime: Runtime, device_ids: list[str]) -> str:
    """Tells whether the job `job_id` has exactly this spec. It stays in owner-only files."""
    return _hash([job_id, key(job, runtime), job.secret_env, runtime.version, sorted(device_ids)])


def _hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]
