# SPDX-License-Identifier: GPL-3.0-or-later
"""A container that nothing else owns, stopped and started through its engine, together with its side-cars."""

from __future__ import annotations

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ContainerRef, ContainerStep
from .._system import clock, processes
from .._system.errors import Failure
from . import arrival, inside, remake, serving
from .inside import Inspected, current


def stop(step: ContainerStep) -> None:
    known = _reference(step)
    output = inside.engine_of(known).stop([one["id"] for one in (*step.get("sidecars", ()), known)], step["grace"])
    targets = serving.identities(step)
    if not clock.wait_for(lambda: not any(map(processes.alive, targets)), processes.KILL_WAIT if output.ok else 0):
        raise Failure("blocked", f"{known['engine']} did not stop {known['name']}: {output.complaint}")


def finish_pause(lease: Lease, step: ContainerStep) -> None:
    facts = current(_reference(step))
    if facts and facts["State"]["StartedAt"] == _reference(step)["started_at"] and lease.same_boot:
        stop(step)


def bring_back(lease: Lease, step: ContainerStep) -> Return:
    began = clock.now()
    ids: dict[str, str] = {}
    seen = _start(lease, step, _reference(step), ids)
    problems = []
    for sidecar in step.get("sidecars", ()):
        try:
            _start(lease, step, sidecar, ids)
        except Failure as failure:
            problems.append(f"Its side-car {sidecar['name']} is not back. {failure.msg}")

    def look() -> serving.ServiceProcesses:
        nonlocal seen
        if not processes.stat(seen["State"]["Pid"]):
            seen = _running(_reference(step), seen["Id"], None)
        return serving.ServiceProcesses(processes.family([seen["State"]["Pid"]]), seen)

    back = arrival.await_all(lease, step, look, began)
    if problems:
        raise Failure("restore_failed", " ".join(problems))
    return back


def _start(lease: Lease, step: ContainerStep, known: ContainerRef, ids: dict[str, str]) -> Inspected:
    """`ids` gathers the present id of each container by its earlier one, for those that share its namespaces."""
    engine, facts = inside.engine_of(known), current(known) or remake.remake(lease, known, ids, step["health_timeout"])
    ids[known["id"]] = ids[known["name"]] = facts["Id"]
    if facts["State"]["Running"] and _predates_its_host(step, known, facts):
        engine.stop([facts["Id"]], step["grace"])
    output = engine.run("start", "--", facts["Id"], timeout=step["health_timeout"])
    return _running(known, facts["Id"], None if output.ok else output.complaint)


def _predates_its_host(step: ContainerStep, known: ContainerRef, facts: Inspected) -> bool:
    """A side-car that has run since before the server's container started is in namespaces that are gone."""
    host = current(_reference(step)) if known != _reference(step) else None
    ours, theirs = (processes.stat(one["State"]["Pid"]) if one else None for one in (facts, host))
    return bool(ours and theirs and ours.start_ticks < theirs.start_ticks)


def _running(known: ContainerRef, container_id: str, complaint: str | None) -> Inspected:
    now = inside.inspect(inside.engine_of(known), container_id)
    if not now or not now["State"]["Running"] or now["State"].get("Restarting"):
        advice = complaint or f"See: {known['engine']} logs {known['name']}"
        raise Failure("restore_failed", f"It does not stay up. {advice}")
    return now


def _reference(step: ContainerStep) -> ContainerRef:
    if step["container"] is None:  # only other kinds of step can be without one
        raise Failure("bad_record", "The step names no container.")
    return step["container"]
