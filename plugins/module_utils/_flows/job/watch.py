# SPDX-License-Identifier: GPL-3.0-or-later
"""Wait for a job to end or to become ready, without the lock."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import urlsplit

from ..._lease import release
from ..._record import code, daemons, joblog, jobs, views, waiting
from ..._record.lease import load
from ..._record.record_types import JobState
from ..._record.store import Store
from ..._system import clock, http
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import show_duration
from .. import leasing, options
from ..call import Call
from .terms import Runtime

# A chatty job is reported this often, and no more.
_GATHER_LINES_FOR = 0.7
_BEAT_EVERY = 0.5
_CHECK_TIMEOUT = 10.0
_MUST_STAY = (
    "A service lasts only as long as its command, and a shell with nothing to read ends at once. "
    "Run the server in the foreground; to keep a container idle, use `sleep infinity`."
)


class Ready(NamedTuple):
    url: str | None
    command: list[str]
    timeout: float


def parse_ready(call: Call) -> Ready:
    value, timeout = call.params["ready"], options.duration(call.params, "ready_timeout")
    if isinstance(value, dict):
        if len(value) != 1 or not set(value) <= {"url", "command"}:
            raise bad_argument("ready", "give a URL or a command.")
        (value,) = value.values()
    if isinstance(value, str) and re.match(r"\s*\w+://", value):
        try:
            parts = urlsplit(value.strip())
            usable = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise bad_argument("ready", f"{value!r} is not an HTTP URL.")
        return Ready(value.strip(), [], timeout)
    return Ready(None, options.words(value, "ready"), timeout)


def follow(call: Call, job_id: str, wait: float | None) -> None:
    """Until the job ends or `wait` has passed; for a caller with a `log_cursor`, also until there are new lines."""
    trail, cursor = _trail(call, job_id), call.params["log_cursor"]
    began, beaten = clock.now(), 0.0

    def worth_returning() -> bool:
        nonlocal beaten
        if clock.now() - beaten >= _BEAT_EVERY:
            beaten = clock.now()
            jobs.beat(trail.folder, job_id)
        if not waiting.goes_on(trail.look()):
            return True
        is_time = cursor is not None and clock.now() - began >= _GATHER_LINES_FOR
        return is_time and bool(joblog.read(trail.log, cursor)[0])

    if not call.check_mode and call.params["state"] in ("finished", "set_up"):
        clock.wait_for(worth_returning, float("inf") if wait is None else wait)
    state = report(call, trail.look())
    goes_on = waiting.goes_on(state)
    if cursor is not None:
        call.result["log_lines"], call.result["log_cursor"] = joblog.read(trail.log, cursor, to_the_end=not goes_on)
        if goes_on and not call.check_mode:
            _offer_follower(call, trail.folder, job_id)
    if not goes_on:
        _conclude(call, trail.folder, state, failed=state["exit_code"] != 0 or bool(state["stopped_by"]))


def _offer_follower(call: Call, folder: str, job_id: str) -> None:
    """The action plugin takes this out of the result, and goes on with it in place of a module."""
    with suppress(Failure):  # on a full disk it goes on with the module
        copy = code.install(Store.around(folder).folder)
        call.result["follower"] = [*daemons.python(copy), "follower", folder, job_id]


def await_ready(call: Call, job_id: str, runtime: Runtime, ready: Ready) -> None:
    """For `started`. Without a check, a job that has already succeeded is fine too."""
    folder = _trail(call, job_id).folder
    checked = bool(ready.url or ready.command)

    def answers() -> bool:
        if ready.url:
            return _answers(ready.url)
        return runtime.succeeds(ready.command, _CHECK_TIMEOUT) if ready.command else True

    def settled() -> bool:
        jobs.beat(folder, job_id)
        return not jobs.state(folder, job_id)["running"] or (runtime.is_up(job_id) and answers())

    in_time = clock.wait_for(settled, ready.timeout, slowest=0.5)
    state = report(call, jobs.state(folder, job_id))
    if not state["running"] and (checked or state["exit_code"] != 0):
        if state["exit_code"] == 0 and not state["stopped_by"]:
            call.summary[-1] = f"Job {state['name']} exited before it was ready. {_MUST_STAY} Log: {state['log_path']}"
        _conclude(call, folder, state, failed=True)
    if not in_time:
        problem = f"Job {state['name']} runs, but was not ready within {show_duration(ready.timeout)}."
        raise Failure("not_ready", _with_log(f"{problem} It is left running; state: absent ends it.", call))


def report(call: Call, state: JobState) -> JobState:
    call.result.update(state, log_tail=joblog.tail(state["log_path"]))
    call.summary.append(views.job_line(state))
    return state


def _conclude(call: Call, folder: str, state: JobState, failed: bool) -> None:
    if not call.check_mode:
        jobs.collect(folder, state["job_id"])
        lease = load(folder)
        if lease and not lease.closing and not lease.record["release_when_done"]:
            _clean_up(call)
    if failed and jobs.about(folder, state["job_id"]).get("is_setup"):
        raise Failure("setup_failed", _with_log(f"The setup failed, so no job was started. {call.summary.pop()}", call))
    if failed:
        raise Failure(jobs.reason_of(state), _with_log(call.summary.pop(), call))


def _clean_up(call: Call) -> None:
    """The keeper does this too; doing it here means that the next task finds the container gone."""
    with leasing.enter(call) as account:
        if account.open_lease:
            release.clean_up(account.open_lease)


def _with_log(message: str, call: Call) -> str:
    return "\n".join([message, *(f"| {line}" for line in call.result["log_tail"])])


def _trail(call: Call, job_id: str) -> waiting.Trail:
    if not re.fullmatch(r"[0-9a-f]{1,32}", job_id):
        raise bad_argument("job_id", f"{job_id!r} is not an id that this module returned.")
    trail = waiting.Trail(Store.locate(call.params["state_dir"]), job_id)
    trail.look()
    return trail


def _answers(url: str) -> bool:
    parts = urlsplit(url)
    tls = parts.scheme == "https"
    address = http.Address(parts.hostname or "", parts.port or (443 if tls else 80), tls)
    target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    try:
        return 200 <= http.request(address, "GET", target, timeout=_CHECK_TIMEOUT).status < 400
    except http.NoAnswer:
        return False
