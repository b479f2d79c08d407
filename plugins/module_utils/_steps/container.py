# SPDX-License-Identifier: GPL-3.0-or-later
"""A container that no unit manages, stopped and started through its engine."""

from __future__ import annotations

from typing import Any

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ContainerRef, ContainerStep
from .._system import clock, processes
from .._system.engines import Engine
from .._system.errors import Failure
from . import serving

Inspected = dict[str, Any]


def inspect(engine: Engine, name: str) -> Inspected | None:
    return next(({**facts, "rootless": engine.uid is not None} for facts in engine.inspect(name)), None)


def reference(engine: Engine, facts: Inspected) -> ContainerRef:
    """What a step keeps of a container."""
    return {
        "engine": engine.name,
        "uid": engine.uid,
        "id": facts["Id"],
        "name": facts["Name"].lstrip("/"),
        "image": facts["Image"],
        "started_at": facts["State"]["StartedAt"],
    }


def members(facts: Inspected | None) -> set[int]:
    pid = facts["State"]["Pid"] if facts else 0
    return processes.descendants([pid], processes.table()) if pid else set()


def current(known: ContainerRef) -> Inspected | None:
    """That container, or the one that its owner has put in its place."""
    return inspect(_engine(known), known["id"]) or inspect(_engine(known), known["name"])


def successor(known: ContainerRef) -> Inspected | None:
    """A unit makes a new container at each start, and need not name it."""
    engine = _engine(known)
    named = inspect(engine, known["name"])
    if named or "_" not in known["name"]:  # the engines invent names like brave_turing
        return named
    return next((inspect(engine, newest) for newest in engine.containers(f"ancestor={known['image']}")), None)


def stop(step: ContainerStep) -> None:
    known = _reference(step)
    output = _engine(known).stop([known["id"]], step["grace"])
    targets = serving.identities(step)
    if not clock.wait_for(lambda: not any(map(processes.alive, targets)), processes.KILL_WAIT if output.ok else 0):
        raise Failure("blocked", f"{known['engine']} did not stop {known['name']}: {output.complaint}")


def finish_pause(lease: Lease, step: ContainerStep) -> None:
    facts = current(_reference(step))
    if facts and facts["State"]["StartedAt"] == _reference(step)["started_at"] and lease.same_boot:
        stop(step)


def bring_back(lease: Lease, step: ContainerStep) -> Return:
    known = _reference(step)
    engine, facts = _engine(known), current(known)
    if facts is None:
        raise Failure("restore_failed", f"The container has been removed from {engine.name}.")
    container_id, began = facts["Id"], clock.now()
    output = engine.run("start", "--", container_id, timeout=step["health_timeout"])

    def started() -> Inspected:
        now = inspect(engine, container_id)
        if not now or not now["State"]["Running"] or now["State"].get("Restarting"):
            advice = f"See: {engine.name} logs {known['name']}" if output.ok else output.complaint
            raise Failure("restore_failed", f"It does not stay up. {advice}")
        return now

    seen = started()

    def look() -> serving.ServiceProcesses:
        nonlocal seen
        if not processes.stat(seen["State"]["Pid"]):
            seen = started()
        return serving.ServiceProcesses(members(seen), seen)

    return serving.await_return(lease, step, look, began)


def _reference(step: ContainerStep) -> ContainerRef:
    if step["container"] is None:  # only other kinds of step can be without one
        raise Failure("bad_record", "The step names no container.")
    return step["container"]


def _engine(known: ContainerRef) -> Engine:
    return Engine(known["engine"], known["uid"])
