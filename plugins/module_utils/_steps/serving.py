# SPDX-License-Identifier: GPL-3.0-or-later
"""What every paused service shares: a memo of each server in it, and the wait until they answer as before."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from .._record.lease import Lease, load, same_step
from .._record.record_types import Return
from .._record.step_types import PauseStep, StopStep
from .._servers import reach, recognise, sockets
from .._servers.api import ASK_TIMEOUT, Api, Outcome, ServerError, checked_answers
from .._servers.drain import Traffic
from .._servers.model import Model, ServerMemo
from .._servers.sockets import Listener
from .._system import clock, http, processes
from .._system.errors import Failure
from .._system.quantities import show_duration
from .._system.text import printable

# How long one that cannot be asked must have lived, to count as started.
_SETTLED_SECONDS = 0.5
_CHECK_OWED_EVERY = 0.5


class Late(Failure):
    """What was started still runs, and a server of it has not come back in time."""


class ServiceProcesses(NamedTuple):
    """Where a service's processes are now."""

    pids: set[int]
    container: dict[str, Any] | None = None


def remember(kind: str | None, api: Api, health_url: list[Any] | None) -> ServerMemo:
    """Without a request. The caller adds `answered`, `models` and `settings` once it has asked."""
    memo: ServerMemo = {
        "kind": kind,
        "identity": processes.identify(api.pid),
        "place": place(api),
        "listened": api.listener is not None,
        "key": api.given_key,
        "health_url": health_url,
        "answered": False,
        "models": None,
    }
    # Of an unknown program, a child's socket may be one that only a request brings back.
    if api.listener and (kind or api.listener.inode in sockets.inodes([api.pid])):
        memo["listener"] = [api.listener.host, api.listener.port]
    return memo


def place(api: Api) -> list[Any]:
    """Where it was told to listen. This tells two servers of a kind apart, even before they do."""
    host = (api.setting(*api.HOST_FROM) or "").removeprefix("http://").removesuffix(f":{api.expected_port()}")
    return ["" if host in ("localhost", "127.0.0.1", "0.0.0.0", "::", "[::]") else host, api.expected_port()]


def port_of(memo: ServerMemo) -> int | None:
    port: int | None = memo["listener"][1] if "listener" in memo else memo["place"][1]
    return port


def port_taken(step: PauseStep) -> str:
    """A sentence on another program that now has the port of one of its servers, or nothing."""
    in_container = step["kind"] == "container" or step["container"] or step.get("homes")  # a proxy has its port
    for memo in (memo for memo in step["servers"] if memo["kind"] and not in_container):
        held = {one.inode for one in sockets.listeners(os.getpid()) if one.port and one.port == port_of(memo)}
        holder = next((pid for pid in processes.pids() if held & sockets.inodes([pid])), None) if held else None
        process = processes.stat(holder) if holder and holder != 1 else None
        family = [process, *processes.ancestors(process.pid)] if process else []
        if process and process.name != "systemd" and not any(recognise.kind_of(one.pid) for one in family):
            return f"{printable(process.name)} (pid {process.pid}) now has its port, {port_of(memo)}. "
    return ""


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
        with checked_answers():
            api.check_health()


def find(memo: ServerMemo, pids: Iterable[int], *, anywhere: bool = False) -> list[Api]:
    """Its like among these processes, oldest first. With `anywhere`, it may have moved to another port."""
    alive = sorted(filter(None, map(processes.stat, pids)), key=lambda process: (process.start_ticks, process.pid))
    matching = [process.pid for process in alive if not process.exited]
    if kind := memo["kind"]:
        matching = [pid for pid in matching if recognise.kind_of(pid) == kind and recognise.top_of(pid) == (pid, kind)]
    found = [reach.adapter(kind, pid, memo["key"]) for pid in matching]
    return [api for api in found if not kind or place(api) == memo["place"]] or (found if anywhere else [])


def find_healthy(api: Api, memo: ServerMemo, listeners: list[Listener], container: dict[str, Any] | None) -> None:
    """Connect it to the first of these that gives a healthy answer. If none does, to the first, and raise."""
    errors = []
    tried: list[Listener | None] = [*listeners[: 1 if memo["health_url"] else None]]
    for listener in tried or [None]:
        try:
            return check_health(reach.attach(api, listener, container), memo)
        except ServerError as error:
            errors.append(error)
    reach.attach(api, next(iter(listeners), None), container)
    raise errors[0]


def connected(api: Api, container: dict[str, Any] | None = None, memo: ServerMemo | None = None) -> Api:
    family = processes.family([api.pid])
    return reach.connect(api, family, container, _socket_before(api, memo) if memo else None)


def _socket_before(api: Api, memo: ServerMemo) -> Sequence[Any] | None:
    """Where it was found, unless it has been told to listen elsewhere since."""
    return memo.get("listener") if not memo["kind"] or place(api) == memo["place"] else None


def await_return(lease: Lease, step: PauseStep, look: Callable[[], ServiceProcesses], began: float) -> Return:
    """Wait for a started service, and load its models. `look` raises a Failure as soon as the service has died."""
    deadline = began + step["health_timeout"]
    healthy, models = [], []
    for memo in step["servers"]:
        api, answers = _await(lease, step, memo, look, deadline)
        healthy.append(answers)
        if "settings" in memo:  # first: they can decide what a model's name means
            _apply_settings(lease, step, api, memo["settings"], began)
        if memo["models"] is not None:
            # However late it came, its models get some time: one that fails is not tried again.
            timeout = max(ASK_TIMEOUT, step["health_timeout"] / 2, deadline - clock.now())
            models += load_models(lease, step, api, memo, partial(api.reload, memo["models"], timeout))
            _shed_preloads(api, memo["models"], step, began)
        if not answers and memo["kind"]:
            lease.note(f"{step['label']} runs again, but it gave no healthy answer before the pause or after it.")
    return {"healthy": True if healthy and all(healthy) else None, "models": models}


def load_models(lease: Lease, step: PauseStep, api: Api, memo: ServerMemo, load: Callable[[], Outcome]) -> list[str]:
    """Returns those that are back. Each of the others is a warning, as long as the server itself is well."""
    try:
        with checked_answers():
            outcome = load()
            if memo["answered"]:
                check_health(api, memo)
    except ServerError as error:
        raise Failure("restore_failed", f"It is not back as it was: it {error}.") from None
    for name, why in outcome.items():
        if why:
            lease.note(f"The model {printable(name)} of {step['label']} is not back: the server {why}.")
    return [name for name, why in outcome.items() if not why]


def _apply_settings(lease: Lease, step: PauseStep, api: Api, settings: dict[str, Any], began: float) -> None:
    try:
        with checked_answers():
            api.apply(settings, _started_since(api, began))
    except ServerError as error:
        if error.status is None or error.status >= 500:  # another try may do better
            raise Failure("restore_failed", f"It runs, but its settings are not back: it {error}.") from None
        lease.note(printable(f"The settings of {step['label']} are not back: it {error}."))


def _await(
    lease: Lease, step: PauseStep, memo: ServerMemo, look: Callable[[], ServiceProcesses], deadline: float
) -> tuple[Api, bool]:
    pause, next_check = 0.005, clock.now() + _CHECK_OWED_EVERY
    api: Api | None = None
    while True:
        service, is_last = look(), clock.now() >= deadline
        if api is None or api.listener is None or api.pid not in service.pids:
            api = next(iter(find(memo, service.pids, anywhere=len(step["servers"]) == 1)), None)
        problem = "has not started"
        if api:
            listeners = _sockets(api, memo, service, is_last)
            problem, answers = _ask(api, memo, listeners, service)
            # No more can be asked of it than it did before.
            may_stay_silent = not memo["answered"] and (listeners or not memo["listened"])
            if answers or (may_stay_silent and not _started_since(api, clock.now() - _SETTLED_SECONDS)):
                if is_last:
                    _note_move(lease, step, memo, api)
                return api, answers
        if is_last:
            port = port_of(memo)
            it = f"its {memo['kind'] or 'server'} on port {port}" if port and len(step["servers"]) > 1 else "it"
            raise Late("restore_failed", f"After {show_duration(step['health_timeout'])} {it} {problem}.")
        if clock.now() >= next_check:
            next_check = clock.now() + _CHECK_OWED_EVERY
            require_owed(lease, step)
        time.sleep(pause)
        pause = min(pause * 1.1, 0.25)


def _sockets(api: Api, memo: ServerMemo, service: ServiceProcesses, is_last: bool) -> list[Listener]:
    """Looked up anew each time: a starting server opens others first. At the very end, any of its own will do."""
    family = processes.family([api.pid]) if memo["kind"] else service.pids
    found = reach.candidates(api, family, _socket_before(api, memo))
    return found or (reach.candidates(api, family) if is_last else [])


def _ask(api: Api, memo: ServerMemo, listeners: list[Listener], service: ServiceProcesses) -> tuple[str, bool]:
    """What is wrong, and whether it gave a healthy answer."""
    if memo["listened"] and not listeners:
        reach.attach(api, None, None)
        return "does not listen", False
    try:
        find_healthy(api, memo, listeners, service.container)
    except ServerError as error:
        return str(error), False
    return "has only just started", bool(memo["kind"] or memo["health_url"])


def _note_move(lease: Lease, step: PauseStep, memo: ServerMemo, api: Api) -> None:
    port = memo["listener"][1] if "listener" in memo else None
    if port and api.listener and api.listener.port != port:
        lease.note(f"{step['label']} no longer listens on port {port}, but on {api.listener.port or 'a Unix socket'}.")


def _started_since(api: Api, moment: float) -> bool:
    """Also if it has gone. A start is counted in clock ticks, so it can seem a little early."""
    process = processes.stat(api.pid)
    return process is None or process.started >= moment - 0.02


def require_owed(lease: Lease, step: PauseStep) -> None:
    """We wait without the lock, so the step can be forgotten meanwhile."""
    current = load(lease.folder)
    pauses = current.pauses if current else []
    restarts = [one["restart"] for one in pauses if one["kind"] == "models" and "restart" in one]
    if not any(same_step(step, owed) for owed in (*pauses, *restarts)):
        raise Failure("restore_failed", "It was forgotten.")


def _shed_preloads(api: Api, models: list[Model], step: PauseStep, began: float) -> None:
    """A start can load what was not loaded before. What the owner's own start or a client loaded stays."""
    if _started_since(api, began) and not api.cannot_unload(step["unified"]):
        with suppress(ServerError), checked_answers():
            names = {model["name"] for model in models}
            extra = [model for model in api.models() or [] if model["name"] not in names]
            if extra and not Traffic(api).connected():
                api.unload(extra, step["unified"], step["health_timeout"])


def identities(step: StopStep) -> list[processes.Identity]:
    """The processes that the step set out to end."""
    return [processes.Identity.load(stored) for stored in step["processes"]]
