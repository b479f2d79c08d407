# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that stays up, with its models unloaded through its own API."""

from __future__ import annotations

from contextlib import suppress

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ModelsStep
from .._servers import reach
from .._servers.api import Api, ServerError, checked_answers
from .._servers.drain import Traffic
from .._servers.sockets import in_our_network
from .._system import clock, processes
from .._system.errors import Failure
from . import container, serving

# For a unit or an engine to bring back a server that has ended by itself.
_RESTART_SECONDS = 15.0
# The keeper holds the lock while it unloads.
_TEND_SECONDS = 20.0


def locate(step: ModelsStep) -> tuple[Api | None, bool]:
    """The step's server as it runs now, and whether it is still the same process."""
    memo = step["servers"][0]
    who = processes.Identity.load(memo["identity"]) if memo["identity"] else None
    inspected = container.current(step["container"]) if step["container"] else None
    if who and processes.alive(who):
        return serving.connected(reach.adapter(memo["kind"], who.pid, memo["key"]), inspected), True
    if step["container"]:
        found = serving.find(memo, container.members(inspected))
    else:
        theirs = (pid for pid in processes.pids() if processes.uid(pid) == step["server_uid"])
        found = [api for api in serving.find(memo, theirs) if in_our_network(api.pid)]
    return (serving.connected(found[0], inspected) if found else None), False


def tend(lease: Lease, step: ModelsStep) -> None:
    """Unload what a client has loaded again, once its request is answered or has had its time."""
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
    api, same = locate(step)
    if api is None and step["managed"]:
        api = clock.wait_for(lambda: locate(step)[0], min(_RESTART_SECONDS, step["health_timeout"]), slowest=0.5)
    if api is None:  # we did not stop it, so it is not ours to start
        lease.note(f"{step['label']} ended during the lease, so its models were not loaded again.")
        return {"healthy": False}
    if not same:
        return serving.await_return(lease, step, lambda: _processes(step), began)
    models = memo["models"] or []
    try:
        with checked_answers():
            if step["state"] == "paused":
                api.resume(models, step["unified"], step["health_timeout"])
            if memo["answered"]:
                serving.check_health(api, memo)
    except ServerError as error:
        raise Failure("restore_failed", f"Its models are not back: it {error}.") from None
    return {"healthy": True, "models": [model["name"] for model in models]}


def _processes(step: ModelsStep) -> serving.ServiceProcesses:
    api, _same = locate(step)
    if api is None:
        raise Failure("restore_failed", "It was started again during the lease, and has exited since.")
    return serving.ServiceProcesses({api.pid}, container.current(step["container"]) if step["container"] else None)
