# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that is paused and restored by the `stop` and `start` commands of its item in `servers`."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any, cast

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import CommandStep
from .._servers import sockets
from .._servers.api import Api, ServerError
from .._system import clock, commands, files, processes
from .._system.errors import Failure
from .._system.quantities import show_duration
from . import arrival, inside, relaunch, serving

# A stop command can have a grace of its own, and can only ask the server to end.
_BEYOND_GRACE, _TO_GO = 60.0, 2.0
# A start command that has run for this long, with no port or URL to tell by, is itself the server.
_FOREGROUND_SECONDS = 5.0


def stop(step: CommandStep) -> None:
    output = commands.run(step["stop"], timeout=step["grace"] + _BEYOND_GRACE, uid=step["launch"]["uid"], tied=True)
    gone = clock.wait_for(lambda: not is_up(step), min(_TO_GO, step["grace"]), slowest=0.25)
    if not output.ok and not (gone and can_tell(step)):
        raise Failure("blocked", f"The stop command of {step['label']} failed: {output.complaint}")
    step["stayed_up"] = not gone


def finish_pause(lease: Lease, step: CommandStep) -> None:
    """If the command fails again, the step stays `stopping`, and a server that is up is left as it is."""
    if lease.same_boot and not relaunch.last_started(lease, step) and (is_up(step) or not can_tell(step)):
        with suppress(Failure):
            stop(step)
            lease.mark_paused(step)


def bring_back(lease: Lease, step: CommandStep) -> Return:
    began, last = clock.now(), relaunch.last_started(lease, step)
    started = last is not None and last.boot_id == processes.boot_id()
    if not started and (step["stayed_up"] or not is_up(step)):
        if not relaunch.start(lease, step):
            raise Failure("restore_failed", "Its start command did not begin in time.")
        started = True
    try:
        return _await(lease, step, began, started)
    except Failure:
        if not relaunch.running(lease, step):  # so that the next try runs it again
            relaunch.reserve(lease, step)
        raise


def _await(lease: Lease, step: CommandStep, began: float, started: bool) -> Return:
    def exit_code() -> Any:
        code = files.read_slot(relaunch.slot(lease, step)).get("exit_code") if started else 0
        if code and _was_never_paused(step):  # as when its port is in use, by itself
            lease.note(f"The start command of {step['label']} exited with {code}, but it has been up all along.")
        elif code and (step["stayed_up"] or not is_up(step)):
            raise Failure("restore_failed", f"Its start command exited with {code}. See: {relaunch.log(lease, step)}")
        return code

    def is_back() -> bool:
        serving.require_owed(lease, step)
        ended = exit_code() is not None
        if can_tell(step) and not step["stayed_up"]:
            return _answers(step) and set(step["ports"]) <= _open_ports()
        return (ended or clock.now() > began + _FOREGROUND_SECONDS) and _answers(step)

    def look() -> serving.ServiceProcesses:
        exit_code()
        return serving.ServiceProcesses(_candidates(step))

    if not clock.wait_for(is_back, step["health_timeout"], slowest=0.25):
        waited = show_duration(step["health_timeout"])
        raise Failure("restore_failed", f"After {waited} it does not answer. See: {relaunch.log(lease, step)}")
    if not any(memo["kind"] for memo in step["servers"]):
        return {"healthy": any(memo["health_url"] for memo in step["servers"]) or None, "models": []}
    known = [(memo, home) for memo, home in zip(step["servers"], arrival.homes(step)) if memo["kind"]]
    recognised = {**step, "servers": [memo for memo, _home in known], "homes": [home for _memo, home in known]}
    return arrival.await_all(lease, cast(CommandStep, recognised), look, began)


def _was_never_paused(step: CommandStep) -> bool:
    return step["stayed_up"] and not any(step["held_bytes"].values()) and is_up(step)


def can_tell(step: CommandStep) -> bool:
    """Whether we would see it come back."""
    return bool(step["ports"]) or any(memo["kind"] or memo["health_url"] for memo in step["servers"])


def is_up(step: CommandStep) -> bool:
    for memo, home in zip(step["servers"], arrival.homes(step)):
        if memo["identity"] and processes.alive(processes.Identity.load(memo["identity"])):
            return True
        if memo["kind"] and serving.find(memo, inside.members(inside.current(home)) if home else _candidates(step)):
            return True
    if any(memo["health_url"] and not memo["kind"] for memo in step["servers"]):
        return _answers(step)
    return not _open_ports().isdisjoint(step["ports"])


def _candidates(step: CommandStep) -> set[int]:
    """The servers of its kinds at its ports, whoever has started them."""
    pids = [pid for pid in processes.pids() if sockets.in_our_network(pid)]
    found = [api.pid for memo in step["servers"] if memo["kind"] for api in serving.find(memo, pids)]
    return processes.family(found)


def _answers(step: CommandStep) -> bool:
    """Of the servers that are not recognised. The others have their own wait."""
    try:
        for memo in step["servers"]:
            if memo["health_url"] and not memo["kind"]:
                serving.check_health(Api(0), memo)
    except ServerError:
        return False
    return True


def _open_ports() -> set[int | None]:
    return {one.port for one in sockets.listeners(os.getpid())}
