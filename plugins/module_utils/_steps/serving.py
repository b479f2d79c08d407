# SPDX-License-Identifier: GPL-3.0-or-later
"""What every paused service shares: a memo of each server in it, and the wait until they answer as before."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any, NamedTuple

from .._record.lease import Lease, load
from .._record.record_types import Return
from .._record.step_types import PauseStep, StopStep
from .._servers import reach, recognise
from .._servers.api import ASK_TIMEOUT, Api, ServerError, checked_answers
from .._servers.drain import Traffic
from .._servers.model import Model, ServerMemo
from .._system import clock, http, processes
from .._system.errors import Failure
from .._system.quantities import show_duration

# How long one that cannot be asked must have lived, to count as started.
_SETTLED_SECONDS = 0.5
_CHECK_OWED_EVERY = 0.5


class ServiceProcesses(NamedTuple):
    """Where a service's processes are now."""

    pids: set[int]
    container: dict[str, Any] | None = None


def remember(kind: str | None, api: Api, health_url: list[Any] | None) -> ServerMemo:
    """Without a request. The caller adds `answered` and `models` once it has asked."""
    return {
        "kind": kind,
        "identity": processes.identify(api.pid),
        "place": place(api),
        "listened": api.listener is not None,
        "key": api.given_key,
        "health_url": health_url,
        "answered": False,
        "models": None,
    }


def place(api: Api) -> list[Any]:
    """Where it was told to listen. This tells two servers of a kind apart, even before they do."""
    host = (api.setting(*api.HOST_FROM) or "").removeprefix("http://").removesuffix(f":{api.expected_port()}")
    return ["" if host in ("localhost", "127.0.0.1", "0.0.0.0", "::", "[::]") else host, api.expected_port()]


def check_health(api: Api, memo: ServerMemo) -> None:
    if memo["health_url"]:
        *address, path = memo["health_url"]
        headers = {"Authorization": f"Bearer {memo['key']}"} if memo["key"] else {}
        try:
            status = http.request(http.Address(*address), "GET", path, headers=headers, timeout=ASK_TIMEOUT).status
        except http.NoAnswer as error:
            raise ServerError(f"{error} at its health_url") from None
        if status >= 400:
            raise ServerError(f"answered its health_url with status {status}", status)
    elif memo["kind"]:
        api.check_health()


def find(memo: ServerMemo, pids: Iterable[int], *, anywhere: bool = False) -> list[Api]:
    """Its like among these processes, oldest first. With `anywhere`, it may have moved to another port."""
    alive = sorted(filter(None, map(processes.stat, pids)), key=lambda process: (process.start_ticks, process.pid))
    matching = [process.pid for process in alive if not process.exited]
    if kind := memo["kind"]:
        matching = [pid for pid in matching if recognise.kind_of(pid) == kind and recognise.top_of(pid) == (pid, kind)]
    found = [reach.adapter(kind, pid, memo["key"]) for pid in matching]
    return [api for api in found if not kind or place(api) == memo["place"]] or (found if anywhere else [])


def connected(api: Api, container: dict[str, Any] | None = None) -> Api:
    return reach.connect(api, processes.descendants([api.pid], processes.table()), container)


def await_return(lease: Lease, step: PauseStep, look: Callable[[], ServiceProcesses], began: float) -> Return:
    """Wait for a started service, and load its models. `look` raises a Failure as soon as the service has died."""
    deadline = began + step["health_timeout"]
    healthy, models = [], []
    for memo in step["servers"]:
        api, answers = _await(lease, step, memo, look, deadline)
        healthy.append(answers)
        if memo["models"] is not None:
            try:
                with checked_answers():
                    api.reload(memo["models"], max(ASK_TIMEOUT, deadline - clock.now()))
            except ServerError as error:
                raise Failure("restore_failed", f"It runs, but its models are not back: it {error}.") from None
            _shed_preloads(api, memo["models"], step, began)
            models += [model["name"] for model in memo["models"]]
        if not answers and memo["kind"]:
            lease.note(f"{step['label']} runs again, but it gave no healthy answer before the pause or after it.")
    return {"healthy": True if healthy and all(healthy) else None, "models": models}


def _await(
    lease: Lease, step: PauseStep, memo: ServerMemo, look: Callable[[], ServiceProcesses], deadline: float
) -> tuple[Api, bool]:
    pause, next_check = 0.005, clock.now() + _CHECK_OWED_EVERY
    api: Api | None = None
    while True:
        service = look()
        if api is None or api.listener is None or api.pid not in service.pids:
            api = next(iter(find(memo, service.pids, anywhere=len(step["servers"]) == 1)), None)
            if api:
                family = processes.descendants([api.pid], processes.table()) if memo["kind"] else service.pids
                reach.connect(api, family, service.container)
        problem = "has not started" if api is None else "does not listen"
        if api and (api.listener or not memo["listened"]):
            try:
                if memo["kind"] or memo["health_url"]:
                    check_health(api, memo)
                    return api, True
            except ServerError as error:
                problem = str(error)
            # No more can be asked of it than it did before.
            process = processes.stat(api.pid)
            if not memo["answered"] and process and clock.now() > process.started + _SETTLED_SECONDS:
                return api, False
        if clock.now() >= deadline:
            raise Failure("restore_failed", f"After {show_duration(step['health_timeout'])} it {problem}.")
        if clock.now() >= next_check:
            next_check = clock.now() + _CHECK_OWED_EVERY
            require_owed(lease, step)
        time.sleep(pause)
        pause = min(pause * 1.1, 0.25)


def require_owed(lease: Lease, step: PauseStep) -> None:
    """We wait without the lock, so the step can be forgotten meanwhile."""
    current = load(lease.folder)
    if current is None or current.find(step) is None:
        raise Failure("restore_failed", "It was forgotten.")


def _shed_preloads(api: Api, models: list[Model], step: PauseStep, began: float) -> None:
    """A start can load what was not loaded before. What the owner's own start or a client loaded stays."""
    process = processes.stat(api.pid)
    if process and process.started >= began - 0.02 and not api.cannot_unload(step["unified"]):
        with suppress(ServerError), checked_answers():
            names = {model["name"] for model in models}
            extra = [model for model in api.models() or [] if model["name"] not in names]
            if extra and not Traffic(api).connected():
                api.unload(extra, step["unified"], step["health_timeout"])


def identities(step: StopStep) -> list[processes.Identity]:
    """The processes that the step set out to end."""
    return [processes.Identity.load(stored) for stored in step["processes"]]
