# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that stays up, with its models unloaded through its own API."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._probe.devices import survey
from .._probe.snapshot import by_process
from .._record import returns
from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ModelsStep, StopStep
from .._servers import reach
from .._servers.api import Api, ServerError, checked_answers
from .._servers.drain import Traffic
from .._servers.sockets import in_our_network
from .._system import clock, processes
from .._system.errors import Failure
from .._system.quantities import show_duration
from . import comeback, command, container, inside, process, serving, unit

# For a shell loop or a supervisor, which do not say that they are about to start a server again.
_UNANNOUNCED_SECONDS = 5.0
_LOOK_EVERY = 0.5
# The keeper holds the lock while it unloads.
_TEND_SECONDS = 20.0
_DRAIN_SECONDS = 5.0
_STARTS: dict[str, Callable[[Lease, Any], Return]] = {
    "unit": unit.bring_back,
    "container": container.bring_back,
    "process": process.bring_back,
    "command": command.bring_back,
}


def locate(step: ModelsStep) -> tuple[Api | None, bool]:
    """The step's server as it runs now, and whether it is still the same process."""
    memo = step["servers"][0]
    who = processes.Identity.load(memo["identity"]) if memo["identity"] else None
    is_here = who is not None and processes.alive(who) and in_our_network(who.pid)  # then the engine need not be asked
    inspected = inside.current(step["container"]) if step["container"] and not (is_here and _has_port(step)) else None
    if who and processes.alive(who):
        return serving.connected(reach.adapter(memo["kind"], who.pid, memo["key"]), inspected, memo), True
    if step["container"]:
        found = serving.find(memo, inside.members(inspected))
    else:
        theirs = (pid for pid in processes.pids() if processes.uid(pid) == step["server_uid"])
        found = [api for api in serving.find(memo, theirs) if in_our_network(api.pid)]
    return (serving.connected(found[0], inspected, memo) if found else None), False


def tend(lease: Lease, step: ModelsStep) -> None:
    """Unload what a client has loaded again, once its request is answered or has had its time."""
    with suppress(ServerError, Failure), checked_answers():
        api, same = locate(step)
        if not step["reloads"]:  # a new process is the watch's to find
            if api and same:
                _tend_sleeper(lease, step, api)
            return
        loaded = api.models() if api else None
        if not api or not loaded:
            if step.pop("returned_at", None):
                lease.save_if_possible()
            return
        if "returned_at" not in step:
            step["returned_at"] = clock.now()
            lease.note(f"A client had {step['label']} load a model during the lease. The keeper unloaded it again.")
            lease.save_if_possible()
        if clock.now() >= step["returned_at"] + step["drain_timeout"] or not Traffic(api).busy():
            api.unload(loaded, step["unified"], _TEND_SECONDS)


def _tend_sleeper(lease: Lease, step: ModelsStep, api: Api) -> None:
    """No request wakes it, so whoever did meant to. Only `exclusive` overrules them, and only so often."""
    if step["state"] != "paused" or step.get("woken", 0) > returns.MOST_TIMES or not _is_awake(step, api):
        return
    step["woken"] = step.get("woken", 0) + 1
    again = step.get("exclusive") and step["woken"] <= returns.MOST_TIMES
    ending = "It is left awake." if step.get("exclusive") else "Set exclusive to keep it down."
    lease.note(
        f"{step['label']} came back during the lease: it was woken. {'It is paused again.' if again else ending}"
    )
    if not again:
        step["woken"] = returns.MOST_TIMES + 1
    lease.save_if_possible()
    if again:
        Traffic(api).drain(min(_DRAIN_SECONDS, step["drain_timeout"]))
        api.unload(api.models() or [], step["unified"], _TEND_SECONDS)


def _is_awake(step: ModelsStep, api: Api) -> bool:
    if api.SAYS_IF_UNLOADED:
        return bool(api.models())
    before, freed, family = (
        sum(step["held_before"].values()),
        sum(step["held_bytes"].values()),
        processes.family([api.pid]),
    )
    uses = by_process(survey(list(step["held_before"]), with_uses=True).reading.uses) if freed else []
    return sum(use.used_bytes or 0 for use in uses if use.pid in family) > before - freed / 2 > 0


def _has_port(step: ModelsStep) -> bool:
    return step["servers"][0].get("listener", [None, None])[1] is not None


def finish_pause(lease: Lease, step: ModelsStep) -> None:
    """An unload that is still under way would undo our load. The step stays `stopping` if the server never took it."""
    api, same = locate(step)
    if api is None or not same:
        return
    try:
        with checked_answers():
            if loaded := api.models():
                api.unload(loaded, step["unified"], step["drain_timeout"] + step["grace"])
    except ServerError as error:
        if error.refused:
            return
    lease.mark_paused(step)


def bring_back(lease: Lease, step: ModelsStep) -> Return:
    memo, began = step["servers"][0], clock.now()
    api, same = _await_server(lease, step)
    if api is None:
        return _bring_back_dead(lease, step)
    if not same:
        return serving.await_return(lease, step, lambda: _processes(step), began)
    # Without `exclusive`, the first waking ends the watch.
    woken = step.get("woken", 0) if step.get("exclusive") else int("woken" in step)
    with suppress(ServerError, Failure), checked_answers():  # since the keeper's last look
        if (
            step["state"] == "paused"
            and not (step["reloads"] or "woken" in step or "error" in step)
            and _is_awake(step, api)
        ):
            woken = 1
            lease.note(f"{step['label']} came back during the lease: it was found awake at the restore.")
    load = partial(api.resume, memo["models"] or [], step["unified"], step["health_timeout"])
    # A step that is still `stopping` took nothing away. `load_models` asks for health, if it ever answered.
    models = serving.load_models(lease, step, api, memo, load if step["state"] == "paused" else dict)
    seen: Return = {"healthy": memo["answered"] or None, "models": models}
    return {**seen, "came_back": woken} if woken else seen


def _bring_back_dead(lease: Lease, step: ModelsStep) -> Return:
    """It ended during the lease, and nothing is about to start it. So it is started as if we had stopped it."""
    restart = step.get("restart")
    if restart is None or step["no_stop"] or _launcher_lives(restart):
        raise Failure("restore_failed", "It ended during the lease. Start it, and its models are loaded again.")
    lease.note(f"{step['label']} ended during the lease, and is started again.")
    return _STARTS[restart["kind"]](lease, {**restart, "servers": step["servers"], "stayed_up": False})


def _launcher_lives(restart: StopStep) -> bool:
    """Then a start of ours would make a second one."""
    if restart["kind"] != "process" or "launcher" not in restart:
        return False
    alive = (who.pid for who in serving.identities(restart) if processes.alive(who))
    return any(process.signature(pid) == restart["signature"] for pid in alive)


def _await_server(lease: Lease, step: ModelsStep) -> tuple[Api | None, bool]:
    """As `locate`, after waiting for as long as something is about to start it."""
    deadline = clock.now() + step["health_timeout"]
    given_up = min(deadline, clock.now() + _UNANNOUNCED_SECONDS)
    while True:
        try:
            api, same = locate(step)
            if api:
                return api, same
            expected = comeback.is_expected(step, rebooted=not lease.same_boot)
        except Failure:  # after a boot, its engine or its user's manager may be late too
            if lease.same_boot or clock.now() >= deadline:
                raise
            expected = True
        if expected and clock.now() >= deadline:
            raise Failure("restore_failed", f"After {show_duration(step['health_timeout'])} it has not started.")
        if expected:
            given_up = clock.now() + _UNANNOUNCED_SECONDS
        elif clock.now() >= min(given_up, deadline):
            return None, False
        serving.require_owed(lease, step)
        time.sleep(_LOOK_EVERY)


def _processes(step: ModelsStep) -> serving.ServiceProcesses:
    api, _same = locate(step)
    if api is None:
        raise Failure("restore_failed", "It was started again during the lease, and has exited since.")
    return serving.ServiceProcesses({api.pid}, inside.current(step["container"]) if step["container"] else None)
