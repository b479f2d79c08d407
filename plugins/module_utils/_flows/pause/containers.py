# SPDX-License-Identifier: GPL-3.0-or-later
"""Whose is a server in a container: a unit's, its client's, the engine's alone, or that of whoever entered it."""

from __future__ import annotations

import os
from typing import Any

from ..._probe.model import Owner
from ..._probe.owners import owner_of
from ..._record.step_types import ContainerRef
from ..._steps import inside, unit_graph
from ..._system import engines, processes
from ..._system.engines import Engine
from ..._system.errors import Failure
from ..._system.text import printable
from . import launchers
from .group import Group, server_at
from .launchers import Line
from .names import process_name
from .owners import Owners
from .target import Server
from .tree import Tree

_INITS = ("s6-supervise", "runsv", "supervisord", "systemd")


def locate(tree: Tree, server: Server, owner: Owner) -> Server:
    """The server, with its container."""
    if owner.engine is None or (owner.uid is not None and os.geteuid() not in (0, owner.uid)):
        raise Failure("blocked", "it runs in a container that this account cannot manage")
    if owner.engine == "podman" and owner.uid is None and os.geteuid():
        raise Failure("blocked", "it runs in one of root's containers (use become)")
    engine = Engine(owner.engine, owner.uid)
    try:
        facts = inside.inspect(engine, owner.name or "")
    except Failure as failure:
        if "permission denied" in failure.msg:
            raise Failure("blocked", f"it runs in a container, and this account may not use {engine.name}") from None
        raise
    if facts is None:
        raise Failure("blocked", f"it runs in a container that {engine.name} does not know")
    home = inside.reference(engine, facts)
    if not _from_entrypoint(tree, server.pid, facts["State"]["Pid"]):
        home["entered"] = True
    return server._replace(container=facts, home=home)


def place(owners: Owners, server: Server, home: ContainerRef, facts: dict[str, Any]) -> Group:
    is_own_work = engines.LABEL in (facts["Config"].get("Labels") or {})
    if home.get("entered"):
        line = launchers.line_of(owners.tree, server.pid)
        group = owners.unit_of(server, line) or owners.process(server, line)
        group.add_container(home, set(), is_own_work)
        return group
    line = launchers.line_of(owners.tree, server.pid, through=facts["State"]["Pid"])
    group = _owner(owners, server, line, home, facts) or _by_itself(owners, home, facts)
    if not any(known.pids[0] == server.pid for known in group.lines):
        within = Line(line.pids[: line.pids.index(facts["State"]["Pid"]) + 1], None)
        group.add_line(within, set())
    group.add_container(home, inside.members(facts), is_own_work)
    return group


def named(owners: Owners, name: str, uid: int | None) -> Group | bool:
    """The running container of that name; else whether a stopped one exists."""
    exists = False
    for installed in engines.installed():
        rootless = installed.name == "podman" and (uid or os.geteuid())
        engine = Engine(installed.name, rootless or None)
        try:
            facts = inside.inspect(engine, name)
        except Failure:  # an engine that this account may not use
            continue
        if facts and facts["State"]["Running"]:
            home, first = inside.reference(engine, facts), facts["State"]["Pid"]
            if taken := next((one for one in owners.groups.values() if f"container:{home['id']}" in one.names), None):
                return taken
            server = server_at(first, None, inside.members(facts), facts)._replace(home=home)
            try:
                group = place(owners, server, home, facts)
            except Failure as failure:
                group = _by_itself(owners, home, facts)
                group.forbid_stop(failure.msg, failure.details.get("allow"))
            group.add_server(server)
            return group
        exists |= facts is not None
    return exists


def _owner(owners: Owners, server: Server, line: Line, home: ContainerRef, facts: dict[str, Any]) -> Group | None:
    """A quadlet; or what runs the client that waits for it. Either can make a new container at its start."""
    first, labelled = facts["State"]["Pid"], (facts["Config"].get("Labels") or {}).get("PODMAN_SYSTEMD_UNIT")
    for name in dict.fromkeys(filter(None, (labelled, owner_of(first).unit))):
        unit = owners.facts(home["uid"], name)
        # podman-compose sets the label whether or not its unit is in use.
        if unit_graph.running(unit) and (unit["MainPID"] == str(facts["State"].get("ConmonPid")) or name == labelled):
            return owners.unit(home["uid"], unit)
    client = owners.tree.client_of(first)
    if client is None or client not in line.pids:
        return None
    # What goes on inside a container is its own affair: its start runs that again.
    outer = Line(line.pids[line.pids.index(first) :], line.door)
    whole = server._replace(pids=frozenset(inside.members(facts)))
    group = owners.unit_of(whole, outer)
    in_script = any(map(launchers.is_shell, outer.launchers)) and owners.tree.clients[client].verb != "run"
    if group is None and (facts["HostConfig"].get("AutoRemove") or in_script):
        group = owners.process(whole, outer)
    return group


def _by_itself(owners: Owners, home: ContainerRef, facts: dict[str, Any]) -> Group:
    key = f"container:{home['engine']}:{home['uid']}:{home['id']}"
    if key not in owners.groups:
        owner = Owner("container", home["id"], home["uid"], home["engine"])
        group = owners.groups[key] = Group("container", key, printable(f"container {home['name']}"), owner)
        if facts["HostConfig"].get("AutoRemove"):
            group.forbid_stop("its container was run with --rm, so a stop would delete it")
        elif "com.docker.swarm.service.id" in (facts["Config"].get("Labels") or {}):
            group.forbid_stop("Swarm would replace its container")
        elif owner_of(os.getpid()).name == home["id"]:
            group.forbid_stop("this task runs inside it")
    return owners.groups[key]


def _from_entrypoint(tree: Tree, pid: int, first_pid: int) -> bool:
    """What exec starts is no child of the container's first process; or, if it was left to it, has its own session."""
    above = [parent.pid for parent in processes.ancestors(pid)]
    if pid == first_pid or first_pid not in above:
        return pid == first_pid
    within = [pid, *above[: above.index(first_pid) + 1]]
    child, first = tree.table.get(within[-2]), tree.table.get(first_pid)
    if not child or not first or any(map(launchers.is_prompt, within[1:])):
        return False
    if child.session == first.session or any(process_name(parent) in _INITS for parent in within):
        return True
    takes_no_interest = launchers.is_shell(first_pid) or launchers.PLACEHOLDERS.fullmatch(process_name(first_pid))
    return child.session == child.pid and not takes_no_interest
