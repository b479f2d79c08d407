# SPDX-License-Identifier: GPL-3.0-or-later
"""The calls that the train role would make, kept for the starter to make later."""

from __future__ import annotations

import os
import resource
from contextlib import suppress
from typing import Any

from ..._record import runs, tickets
from ..._record.jobs import about
from ..._record.record_types import FORMAT
from ..._record.store import Store
from ..._record.tickets import Ticket
from ..._system import commands
from ..._system.errors import Failure, bad_argument
from .. import lease, options
from ..call import Call, Options
from ..clear import flow as clear
from ..hold import flow as hold
from ..job import container, launching, process, terms
from ..job.terms import Job, Runtime
from ..pause import flow as pause

_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_OF_A_JOB = "command chdir work upload setup fetch env max_time grace"
# For each option of gpu_queue: the flow that it is for, and those of the flow's options that it may have.
PARTS: dict[str, tuple[Options, list[str]]] = {
    "acquire": (lease.OPTIONS, ["pick", "need", "wait_timeout", "idle_timeout", "ttl", "record"]),
    "clear": (clear.OPTIONS, list(clear.OPTIONS)),
    "pause": (pause.OPTIONS, [name for name in pause.OPTIONS if name not in ("state", "servers")]),
    "hold": (hold.OPTIONS, [name for name in hold.OPTIONS if name != "state"]),
    "job": (terms.OPTIONS, _OF_A_JOB.split()),
    "container": (container.OPTIONS, [name for name in container.OPTIONS if name not in terms.OPTIONS]),
}
_OPTIONAL = ("clear", "pause", "hold", "container")


class Orders:
    def __init__(self, store: Store, name: str, stored: dict[str, Any]) -> None:
        self.store, self.name, self.stored = store, name, stored

    @classmethod
    def given(cls, store: Store, params: dict[str, Any]) -> Orders:
        parts = {part: _checked(part, params[part]) for part in PARTS}
        for part, option in (("job", "secret_env"), ("pause", "servers")):
            if (wanted := parts[part]) is not None and params[option]:
                wanted[option] = params[option]
        caller = {"env": commands.clean_environment(), "umask": launching.umask(), "limits": launching.limits()}
        return cls(store, options.name(params["lease"], "lease"), {"format": FORMAT, **caller, **parts})

    @classmethod
    def of(cls, ticket: Ticket) -> Orders:
        if not (stored := tickets.secret(ticket, tickets.CALLS)):
            raise Failure("bad_record", f"{ticket.path(tickets.CALLS)} has gone, so it is not known what to run.")
        if Store.locate(os.path.dirname(ticket.store.folder)).folder != ticket.store.folder:
            raise Failure("bad_record", "The host's name has changed since the run was submitted. Submit it again.")
        return cls(ticket.store, ticket.name, stored)

    def become_the_caller(self) -> None:
        """So that the job finds the same programs, and has the same limits, as if it had been started at once."""
        os.environ.clear()
        os.environ.update(self.stored["env"])
        os.umask(self.stored["umask"])
        for limit, (soft, hard) in self.stored["limits"].items():
            with suppress(OSError, ValueError):
                resource.setrlimit(getattr(resource, limit), (soft, hard))

    def has(self, part: str) -> bool:
        return self.stored[part] is not None

    def call(self, part: str, *, check_mode: bool = False, **more: object) -> Call:
        spec, given = PARTS[part][0], self.stored[part]
        if part == "job" and self.has("container"):
            spec, given = container.OPTIONS, {**given, **self.stored["container"]}
        return self.call_of(spec, check_mode=check_mode, **{**given, **more})

    def call_of(self, spec: Options, *, check_mode: bool = False, **given: object) -> Call:
        where = {"lease": self.name, "state_dir": os.path.dirname(self.store.folder)}
        return Call.with_defaults(spec, {**where, **given}, check_mode)

    def runtime(self, call: Call, job: Job) -> Runtime:
        return container.Container(call, job) if self.has("container") else process.Process(call, job)

    def is_set_up(self) -> bool:
        """Whether it has no setup, or the last one that ran in its folder was this one, on its upload."""
        if options.blank(self.stored["job"].get("setup")) or self.stored["job"]["setup"] == []:
            return True
        last = next((run for run in runs.of(self.store) if run.is_setup and run.name == self.name), None)
        if last is None or last.outcome != "succeeded":
            return False
        call, told = self.call("job", state="set_up"), about(last.folder, last.job_id)
        job = terms.parse(call)
        return told.get("setup") == terms.setup_key(job, self.runtime(call, job))


def _checked(part: str, given: dict[str, Any] | None) -> dict[str, Any] | None:
    """As Ansible would check the flow's own module. None for a part that is not wanted."""
    if given is None:
        return None if part in _OPTIONAL else {}
    spec, allowed = PARTS[part]
    given = {name: value for name, value in given.items() if value is not None}
    if part in _OPTIONAL and not _truth(given.pop("enabled", True), f"{part}.enabled"):
        return None
    for name, value in given.items():
        if name not in allowed:
            raise bad_argument(part, f"it has no option {name!r}. It has {', '.join(allowed)}.")
        if spec[name]["type"] != "raw":
            given[name] = _truth(value, name) if spec[name]["type"] == "bool" else options.text(value, name)
        if given[name] not in spec[name].get("choices", [given[name]]):
            raise bad_argument(name, f"{value!r} is not one of {', '.join(spec[name]['choices'])}.")
    return given


def _truth(value: object, option: str) -> bool:
    if str(value).lower() not in _TRUTH:
        raise bad_argument(option, f"{value!r} is neither true nor false.")
    return _TRUTH[str(value).lower()]
