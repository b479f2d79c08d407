# SPDX-License-Identifier: GPL-3.0-or-later
"""End a server's processes, wherever they are. One in a container outlives the client that started it."""

from __future__ import annotations

import signal
from collections.abc import Iterable, Sequence
from contextlib import suppress

from .._probe.owners import owner_of
from .._record.step_types import ContainerRef
from .._system import clock, processes
from .._system.engines import Engine
from .._system.errors import Failure
from .._system.processes import Identity
from . import inside

_REMOVAL_SECONDS = 10.0


def end(targets: Sequence[Identity], grace: float) -> list[Identity]:
    """TERM, and KILL after `grace`. Returns the survivors.

    A container whose first process is among them is stopped. Any other container stays up.
    """
    deadline = clock.now() + grace
    by_container: dict[tuple[Engine, str], list[Identity]] = {}
    for who in filter(processes.alive, targets):
        owner = owner_of(who.pid)
        if owner.kind == "container" and owner.engine and owner.name:
            by_container.setdefault((Engine(owner.engine, owner.uid), owner.name), []).append(who)
    for (engine, container_id), theirs in by_container.items():
        with suppress(Failure):  # a signal may still reach them
            _end_inside(engine, container_id, theirs, grace)
    return processes.terminate(targets, max(0, deadline - clock.now()))


def finish_removal(homes: Iterable[ContainerRef | None]) -> None:
    """Of the stopped containers that were run with `--rm`, whose names must be free for the next ones.

    A unit's stop can kill podman's helper before it has removed them.
    """
    for home in {home["id"]: home for home in homes if home and not home.get("entered")}.values():
        with suppress(Failure):  # the restore tells, if it matters
            facts = inside.current(home)
            if facts and facts["HostConfig"].get("AutoRemove") and not facts["State"]["Running"]:
                _remove(inside.engine_of(home), facts["Id"])


def _remove(engine: Engine, container_id: str) -> None:
    engine.run("rm", "--force", "--volumes", "--", container_id)  # which fails if the engine is at it already
    clock.wait_for(lambda: not inside.inspect(engine, container_id), _REMOVAL_SECONDS)


def tell(targets: Sequence[Identity]) -> None:
    """TERM, with no wait."""
    for who in targets:
        with suppress(PermissionError):
            processes.send(who, signal.SIGTERM)


def _end_inside(engine: Engine, container_id: str, theirs: list[Identity], grace: float) -> None:
    facts = inside.inspect(engine, container_id)
    if facts is None:
        return
    if any(who.pid == facts["State"]["Pid"] for who in theirs):
        engine.stop([container_id], grace)
        return
    # Under docker they can be root's, and then only the engine reaches them.
    foreign = list(filter(_out_of_reach, theirs))
    for name, patience in (("TERM", grace), ("KILL", processes.KILL_WAIT)):
        seen = [(who, processes.status(who.pid).get("NSpid", "")) for who in foreign]
        if pids := [numbers.split()[-1] for who, numbers in seen if numbers and processes.alive(who)]:
            engine.run("exec", "--user=0", container_id, "sh", "-c", f'kill -s {name} "$@"', "sh", *pids)
            clock.wait_for(lambda: not any(map(processes.alive, foreign)), patience)


def _out_of_reach(who: Identity) -> bool:
    try:
        processes.send(who, 0)
    except PermissionError:
        return True
    return False
