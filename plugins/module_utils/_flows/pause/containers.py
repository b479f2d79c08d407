# SPDX-License-Identifier: GPL-3.0-or-later
"""Whose is a server in a container: a unit's, another server's, or the engine's alone."""

from __future__ import annotations

import os
from typing import Any

from ..._probe.model import Owner
from ..._probe.owners import owner_of
from ..._steps import container, unit_graph
from ..._system import engines, processes
from ..._system.engines import Engine
from ..._system.errors import Failure
from ..._system.text import printable
from .group import Group, server_at
from .names import process_name
from .owners import Owners, is_shell
from .target import Server

_INITS = ("s6-supervise", "runsv", "supervisord", "systemd")


def place(owners: Owners, server: Server, owner: Owner) -> Group:
    if owner.engine is None or (owner.uid is not None and os.geteuid() not in (0, owner.uid)):
        raise Failure("blocked", "it runs in a container that this account cannot manage")
    if owner.engine == "podman" and owner.uid is None and os.geteuid():
        raise Failure("blocked", "it runs in one of root's containers (use become)")
    engine = Engine(owner.engine, owner.uid)
    facts = container.inspect(engine, owner.name or "")
    if facts is None:
        raise Failure("blocked", f"it runs in a container that {engine.name} does not know")
    group = whole(owners, engine, facts, owner.unit)
    if not _from_entrypoint(server.pid, facts["State"]["Pid"]):
        group.forbid_stop("it was started in its container by exec, so a stop would lose it")
    group.add_server(server._replace(container=facts))
    return group


def whole(owners: Owners, engine: Engine, facts: dict[str, Any], around: str | None) -> Group:
    """The group that a container is part of."""
    known, labels = container.reference(engine, facts), facts["Config"].get("Labels") or {}
    key = f"container:{engine.name}:{engine.uid}:{known['id']}"
    group = owners.groups.get(key) or _unit_around(owners, engine, facts, around)
    if group is None:
        owner = Owner("container", known["id"], engine.uid, engine.name)
        group = owners.groups[key] = Group("container", key, printable(f"container {known['name']}"), owner)
        if facts["HostConfig"].get("AutoRemove"):
            group.forbid_stop("its container was run with --rm, so a stop would delete it")
        elif "com.docker.swarm.service.id" in labels:
            group.forbid_stop("Swarm would replace its container")
        elif owner_of(os.getpid()).name == known["id"]:
            group.forbid_stop("this task runs inside it")
    group.add_container(known, container.members(facts), is_own_work=engines.LABEL in labels)
    return group


def named(owners: Owners, name: str, uid: int | None) -> Group | bool:
    """The running container of that name; else whether a stopped one exists."""
    exists = False
    for installed in engines.installed():
        rootless = installed.name == "podman" and (uid or os.geteuid())
        engine = Engine(installed.name, rootless or None)
        try:
            facts = container.inspect(engine, name)
        except Failure:  # an engine that this account may not use
            continue
        if facts and facts["State"]["Running"]:
            group = whole(owners, engine, facts, owner_of(facts["State"]["Pid"]).unit)
            if not group.servers:
                group.add_server(server_at(facts["State"]["Pid"], None, group.pids, facts))
            return group
        exists |= facts is not None
    return exists


def started_by(pids: set[int]) -> set[int]:
    """The processes of the containers that these processes run and wait for, as llama-swap can."""
    found: set[int] = set()
    for pid in pids:
        argv = processes.argv(pid)
        name = _name_given(argv)
        if name and _is_client(argv) and os.geteuid() in (0, processes.uid(pid)):
            program = os.path.basename(argv[0])
            try:
                engine = Engine(program, (processes.uid(pid) or None) if program == "podman" else None)
                found |= container.members(container.inspect(engine, name))
            except Failure:
                continue
    return found


def _unit_around(owners: Owners, engine: Engine, facts: dict[str, Any], around: str | None) -> Group | None:
    """A quadlet, or a unit that runs the engine's command and waits. Either makes a new container at its start."""
    labelled = (facts["Config"].get("Labels") or {}).get("PODMAN_SYSTEMD_UNIT")
    for name in dict.fromkeys(filter(None, (labelled, around))):
        unit = owners.facts(engine.uid, name)
        monitor = str(facts["State"].get("ConmonPid"))
        # podman-compose sets the label whether or not its unit is in use.
        if unit_graph.running(unit) and (unit["MainPID"] == monitor or name == labelled):
            return owners.unit(engine.uid, unit)
    name = facts["Name"].lstrip("/")
    for pid in processes.pids():
        argv = processes.argv(pid)
        mine = {name, f"--name={name}", facts["Id"]}.intersection(argv)
        unnamed = facts["Config"].get("Image") in argv and not any(word.startswith("--name") for word in argv)
        if _is_client(argv) and (mine or (unnamed and "_" in name)) and (group := owners.unit_of(pid, owner_of(pid))):
            return group
    return None


def _name_given(argv: list[str]) -> str | None:
    for word, following in zip(argv, argv[1:]):
        option, equals, value = word.partition("=")
        if option == "--name":
            return value if equals else following
    return None


def _is_client(argv: list[str]) -> bool:
    return bool(argv) and os.path.basename(argv[0]) in engines.NAMES and not {"run", "start"}.isdisjoint(argv[1:4])


def _from_entrypoint(pid: int, init_pid: int) -> bool:
    """What exec starts is no child of the container's first process; or, if it was left to it, has its own session."""
    process, init = processes.stat(pid), processes.stat(init_pid)
    above = [parent.pid for parent in processes.ancestors(pid)]
    if pid == init_pid or not process or not init or init_pid not in above:
        return pid == init_pid
    inside = above[: above.index(init_pid) + 1]
    if any(is_shell(parent) and all(w in ("-i", "-l") for w in processes.argv(parent)[1:]) for parent in inside):
        return False  # typed at a prompt
    return process.session == init.session or any(process_name(parent) in _INITS for parent in inside)
