# SPDX-License-Identifier: GPL-3.0-or-later
"""What else goes down with a container: those that share its namespaces, and what was started in it later."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._probe.owners import owner_of
from ..._record.step_types import ContainerRef
from ..._steps import inside
from ..._steps.arrival import ports_of
from ..._system import clock, engines, processes
from ..._system.errors import Failure
from ..._system.text import printable
from . import recipes
from .arguments import Entry
from .launchers import is_shell
from .names import process_name
from .target import Target
from .tree import Tree

# Younger than this, it is taken for a health check.
_IN_PASSING = 5.0


def of_container(home: ContainerRef, protect: Sequence[Entry]) -> tuple[ContainerRef, ...]:
    """The side-cars to stop and start with it. Raises a Failure that says why, if one could not be brought back."""
    found = _sharing(home)
    for facts in found:
        name, tree = printable(facts["Name"].lstrip("/")), Tree()
        if facts["HostConfig"].get("AutoRemove"):
            raise _cut_off(name, "was run with --rm, so a stop would delete it")
        if engines.LABEL in (facts["Config"].get("Labels") or {}):
            raise _cut_off(name, "is a lease's own work")
        if unit := _unit_of(tree, facts):
            raise _cut_off(name, f"belongs to {unit}")
        names = {f"container:{name}", f"container:{facts['Id']}", f"uid:{home['uid'] or 0}"}
        if any(entry.matches(names) for entry in protect):
            raise _cut_off(name, "is protected")
    engine = inside.engine_of(home)
    return tuple(recipes.remembered(inside.reference(engine, facts), facts) for facts in found)


def require_none(target: Target, units: Sequence[str]) -> None:
    """For a container that its owner makes anew. A side-car returns only if that owner, or these units, run it too."""
    for home in {server.home["id"]: server.home for server in target.servers if server.home}.values():
        for facts in () if home.get("entered") else _sharing(home):
            if facts["State"]["Pid"] not in target.pids and _unit_of(Tree(), facts) not in units:
                raise _cut_off(printable(facts["Name"].lstrip("/")), "could not join the one that replaces it")


def require_no_visitor(target: Target) -> None:
    """What `exec` has started does not return with the container. An idle shell or a health check is no loss."""
    for server in target.servers:
        if server.container and server.home and not server.home.get("entered"):
            own = processes.descendants([server.container["State"]["Pid"]], processes.table())
            visitors = inside.members(server.container) - own - set().union(*(one.pids for one in target.servers))
            if pid := next(filter(_matters, sorted(visitors)), None):
                what = f"{process_name(pid)} (pid {pid})"
                raise Failure("blocked", f"stopping its container would end {what}, which was started in it by exec")


def _matters(pid: int) -> bool:
    process = processes.stat(pid)
    if process is None or process.exited or is_shell(pid):
        return False
    return clock.now() > process.started + _IN_PASSING or bool(ports_of({pid}))


def _sharing(home: ContainerRef) -> list[dict[str, Any]]:
    """Those that run in one of its namespaces, or in one of theirs, each after the one that it joins."""
    engine = inside.engine_of(home)
    others = engine.inspect(*(one for one in engine.containers() if one != home["id"]))
    hosts, found = [(home["id"], home["name"])], []
    while hosts:
        container_id, name = hosts.pop(0)
        for facts in others:
            modes = (facts["HostConfig"].get(mode) or "" for mode in ("NetworkMode", "PidMode", "IpcMode"))
            joined = [mode.removeprefix("container:") for mode in modes if mode.startswith("container:")]
            if facts not in found and any(
                one == name or (len(one) >= 12 and container_id.startswith(one)) for one in joined
            ):
                found.append(facts)
                hosts.append((facts["Id"], facts["Name"].lstrip("/")))
    return found


def _unit_of(tree: Tree, facts: dict[str, Any]) -> str | None:
    first = facts["State"]["Pid"]
    service = owner_of(tree.client_of(first) or first).service
    return None if service is None or service.startswith("gpulease-server-") else service


def _cut_off(name: str, why: str) -> Failure:
    return Failure("blocked", f"stopping it would cut off the container {name}, which shares its namespaces and {why}")
