# SPDX-License-Identifier: GPL-3.0-or-later
"""A container that no unit manages, stopped and started through its engine."""

from __future__ import annotations

from typing import Any

from .._record.lease import Lease, Step
from .._system import clock, processes
from .._system.engines import Engine
from .._system.errors import Failure

Inspected = dict[str, Any]


def inspect(engine: Engine, name: str) -> Inspected | None:
    return next(({**facts, "rootless": engine.uid is not None} for facts in engine.inspect(name)), None)


def reference(engine: Engine, facts: Inspected) -> dict[str, Any]:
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


def current(known: dict[str, Any]) -> Inspected | None:
    """That container, or the one that its owner has put in its place."""
    return inspect(_engine(known), known["id"]) or inspect(_engine(known), known["name"])


def successor(known: dict[str, Any]) -> Inspected | None:
    """A unit makes a new container at each start, and need not name it."""
    engine = _engine(known)
    named = inspect(engine, known["name"])
    if named or "_" not in known["name"]:  # the engines invent names like brave_turing
        return named
    return next((inspect(engine, newest) for newest in engine.containers(f"ancestor={known['image']}")), None)


def stop(step: Step) -> None:
    known = step["container"]
    output = _engine(known).stop([known["id"]], step["grace"])
    targets = [processes.Identity.load(stored) for stored in step["processes"]]
    if not clock.wait_for(lambda: not any(map(processes.alive, targets)), processes.KILL_WAIT if output.ok else 0):
        raise Failure("blocked", f"{known['engine']} did not stop {known['name']}: {output.complaint}")


def undo(lease: Lease, step: Step) -> dict[str, Any]:
    known, engine = step["container"], _engine(step["container"])
    facts = current(known)
    if facts is None:
        raise Failure("restore_failed", f"The container has been removed from {engine.name}.")
    container_id = facts["Id"]
    if step["state"] == "stopping" and facts["State"]["StartedAt"] == known["started_at"] and lease.same_boot:
        stop(step)
    began = clock.now()
    output = engine.run("start", "--", container_id, timeout=step["health_timeout"])
    from . import serving  # only now: the start comes first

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

    return serving.bring_back(lease, step, look, began)


def _engine(known: dict[str, Any]) -> Engine:
    return Engine(known["engine"], known["uid"])
