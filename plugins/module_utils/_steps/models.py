# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that stays up, with its models unloaded through its own API."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from .._record.lease import Lease, Step
from .._servers import reach
from .._servers.api import Api, ServerError, checked_answers
from .._servers.drain import Traffic
from .._servers.sockets import in_our_network
from .._system import clock, processes
from .._system.errors import Failure
from . import serving

# For a unit or an engine to bring back a server that has ended by itself.
_RESTART_SECONDS = 15.0
# The keeper holds the lock while it unloads.
_TEND_SECONDS = 20.0


def locate(step: Step) -> tuple[Api | None, bool]:
    """The step's server as it runs now, and whether it is still the same process."""
    memo = step["servers"][0]
    who = processes.Identity.load(memo["identity"])
    same, inspected = processes.alive(who), None
    if step["container"]:
        from . import container

        inspected = container.current(step["container"])
    if same:
        found = [reach.adapter(memo["kind"], who.pid, memo["key"])]
    elif step["container"]:
        found = serving.find(memo, container.members(inspected))
    else:
        theirs = (pid for pid in processes.pids() if processes.uid(pid) == step["server_uid"])
        found = [api for api in serving.find(memo, theirs) if in_our_network(api.pid)]
    return (serving.connected(found[0], inspected) if found else None), same


def tend(lease: Lease, step: Step) -> None:
    """Unload what a client has loaded again, once its request is answered or has had its time."""
    if not step["reloads"]:
        return
    with suppress(ServerError, Failure), checked_answers():
        api, _same = locate(step)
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


def undo(lease: Lease, step: Step) -> dict[str, Any]:
    memo, began = step["servers"][0], clock.now()
    api, same = locate(step)
    if api is None and step["managed"]:
        api = clock.wait_for(lambda: locate(step)[0], min(_RESTART_SECONDS, step["health_timeout"]), slowest=0.5)
    if api is None:  # we did not stop it, so it is not ours to start
        lease.note(f"{step['label']} ended during the lease, so its models were not loaded again.")
        return {"healthy": False}
    if not same:
        return serving.bring_back(lease, step, lambda: _sight(step), began)
    try:
        with checked_answers():
            if step["state"] == "paused" or _finish_unloading(lease, step, api):
                api.resume(memo["models"], step["unified"], step["health_timeout"])
            if memo["answered"]:
                serving.check_health(api, memo)
    except ServerError as trouble:
        raise Failure("restore_failed", f"Its models are not back: it {trouble}.") from None
    return {"models": [model["name"] for model in memo["models"]]}


def _finish_unloading(lease: Lease, step: Step, api: Api) -> bool:
    """An unload that is still under way would undo our load. False if the server never took it."""
    try:
        with checked_answers():
            if loaded := api.models():
                api.unload(loaded, step["unified"], step["drain_timeout"] + step["grace"])
    except ServerError as trouble:
        if trouble.refused:
            return False
    step["state"] = "paused"
    lease.save_if_possible()
    return True


def _sight(step: Step) -> serving.ServiceProcesses:
    api, _same = locate(step)
    if api is None:
        raise Failure("restore_failed", "It was started again during the lease, and has exited since.")
    from . import container

    return serving.ServiceProcesses({api.pid}, container.current(step["container"]) if step["container"] else None)
