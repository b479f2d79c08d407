# SPDX-License-Identifier: GPL-3.0-or-later
"""Wait until all that a stop took down is back: its launcher, and each server in its own container."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import cast

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ContainerRef, LauncherMemo, StopStep
from .._servers import sockets
from .._servers.model import ServerMemo
from .._system import clock, processes
from .._system.errors import Failure
from .._system.quantities import show_duration
from .._system.text import listed
from . import inside, serving
from .serving import ServiceProcesses

Look = Callable[[], ServiceProcesses]
# How long a program that loads on request is given to start a server unasked: once it listens, or if it never does.
_AFTER_LISTENING, _WITHOUT_A_PORT = 2.0, 30.0
_FOR_COMPANIONS = 60.0
_ASK_ENGINE_EVERY = 0.3


def await_all(lease: Lease, step: StopStep, look: Look, began: float) -> Return:
    """`look` gives the processes of what was started, and raises a Failure as soon as that has died."""
    deadline, launcher = began + step["health_timeout"], step.get("launcher")
    if launcher and launcher["on_request"] and (silent := _await_ports(lease, step, launcher, look, deadline)):
        waited = show_duration(step["health_timeout"])
        raise Failure("restore_failed", f"After {waited}, {launcher['name']} does not listen on port {listed(silent)}.")
    healthy: list[bool | None] = []
    models: list[str] = []
    for home, memos in _by_home(step):
        there = partial(_Home(home, memos).look, look) if home else look
        if launcher and launcher["on_request"]:
            started = _started_unasked(launcher, memos, there)
            for memo in (memo for memo in memos if memo not in started):
                healthy.append(None)
                it = memo["kind"] or "its server"
                unasked = f"{launcher['name']} had not started {it}, and may do so only on request"
                lease.note(f"{step['label']} runs again. {unasked}.")
            memos = started
        if memos:
            seen = serving.await_return(lease, cast(StopStep, {**step, "servers": memos}), there, began)
            healthy.append(seen["healthy"])
            models += seen.get("models", ())
    if launcher and not launcher["on_request"]:
        limit = min(deadline, clock.now() + _FOR_COMPANIONS)
        if silent := _await_ports(lease, step, launcher, look, limit):
            lease.note(f"What {launcher['name']} ran beside {step['label']} is not back on port {listed(silent)}.")
    return {"healthy": False if False in healthy else True if healthy and all(healthy) else None, "models": models}


def ports_of(pids: set[int]) -> set[int]:
    """The TCP ports on which these processes listen, each in its own network."""
    held, networks = sockets.inodes(pids), {sockets.network_of(pid): pid for pid in pids}
    found = (one for pid in networks.values() for one in sockets.listeners(pid)) if held else ()
    return {one.port for one in found if one.port and one.inode in held}


def homes(step: StopStep) -> list[ContainerRef | None]:
    """The container of each server, unless that is the very thing which the step starts."""
    if step["kind"] == "container":
        return [None] * len(step["servers"])
    return step.get("homes") or [step["container"]] * len(step["servers"])


def _by_home(step: StopStep) -> list[tuple[ContainerRef | None, list[ServerMemo]]]:
    groups: dict[str, tuple[ContainerRef | None, list[ServerMemo]]] = {}
    for home, memo in zip(homes(step), step["servers"]):
        groups.setdefault(home["id"] if home else "", (home, []))[1].append(memo)
    return list(groups.values())


def _await_ports(lease: Lease, step: StopStep, launcher: LauncherMemo, look: Look, deadline: float) -> list[int]:
    """Returns those on which nothing listens by then."""
    containers = [_Home(home, memos) for home, memos in _by_home(step) if home]

    def silent() -> set[int]:
        serving.require_owed(lease, step)
        return set(launcher["ports"]) - ports_of(look().pids.union(*(home.members() for home in containers)))

    if not launcher["ports"] or clock.wait_for(lambda: not silent(), deadline - clock.now(), slowest=0.25):
        return []
    return sorted(silent())


def _started_unasked(launcher: LauncherMemo, memos: list[ServerMemo], look: Look) -> list[ServerMemo]:
    def started() -> list[ServerMemo]:
        pids = look().pids
        # It may choose another port each time.
        return [memo for memo in memos if memo["kind"] and serving.find(memo, pids, anywhere=len(memos) == 1)]

    clock.wait_for(lambda: started() == memos, _AFTER_LISTENING if launcher["ports"] else _WITHOUT_A_PORT, slowest=0.25)
    return started()


class _Home:
    """The container that some servers are in, which the start may be making anew."""

    def __init__(self, known: ContainerRef, memos: list[ServerMemo]) -> None:
        self.known, self.memos = known, memos
        self.facts: inside.Inspected | None = None
        self.asked = 0.0

    def members(self) -> set[int]:
        is_up = self.facts is not None and processes.stat(self.facts["State"]["Pid"]) is not None
        if not is_up and clock.now() > self.asked + _ASK_ENGINE_EVERY:
            self.facts, self.asked = inside.successor(self.known), clock.now()
        return inside.members(self.facts)

    def look(self, outer: Look) -> ServiceProcesses:
        outer()
        pids = self.members()
        if self.known.get("entered") and all(memo["kind"] for memo in self.memos):  # it can have others like them
            found = [api.pid for memo in self.memos for api in serving.find(memo, pids)]
            pids = processes.family(found)
        return ServiceProcesses(pids, self.facts)
