# SPDX-License-Identifier: GPL-3.0-or-later
"""A container as a step knows it, and the processes inside it."""

from __future__ import annotations

import re
from typing import Any

from .._record.step_types import ContainerRef
from .._system import files, processes
from .._system.engines import Engine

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


def engine_of(known: ContainerRef) -> Engine:
    return Engine(known["engine"], known["uid"])


def members(facts: Inspected | None) -> set[int]:
    """Its first process, all below that, and what `exec` has started, whose parents are outside."""
    first = facts["State"]["Pid"] if facts else 0
    if not facts or not first:
        return set()
    table, mounts = processes.table(), files.read_link(f"/proc/{first}/ns/mnt")
    group = re.compile(rf"(docker[-/:]|libpod-(payload-)?){re.escape(facts['Id'])}")

    def has(pid: int) -> bool:
        # A rootless container need not have a control group of its own.
        if mounts and (theirs := files.read_link(f"/proc/{pid}/ns/mnt")):
            return theirs == mounts
        return bool(group.search(files.read_text(f"/proc/{pid}/cgroup") or ""))

    later = (pid for pid in table if first in table and table[pid].start_ticks >= table[first].start_ticks)
    return processes.descendants([first, *filter(has, later)], table)


def current(known: ContainerRef) -> Inspected | None:
    """That container, or the one that its owner has put in its place."""
    return inspect(engine_of(known), known["id"]) or inspect(engine_of(known), known["name"])


def successor(known: ContainerRef) -> Inspected | None:
    """A unit makes a new container at each start, and need not name it."""
    engine = engine_of(known)
    named = inspect(engine, known["name"])
    if named or "_" not in known["name"]:  # the engines invent names like brave_turing
        return named
    return next((inspect(engine, newest) for newest in engine.containers(f"ancestor={known['image']}")), None)
