# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that was started by hand: ended with a signal, and started again just as it was, by its launcher if any."""

from __future__ import annotations

import re
from typing import Any, cast

from .._record import daemons
from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ContainerRef, ProcessStep
from .._servers.model import ServerMemo
from .._servers.sockets import in_our_network
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.processes import Identity
from . import arrival, ending, inside, relaunch, serving
from .relaunch import reserve

__all__ = ["bring_back", "finish_pause", "lookalikes", "reserve", "signature", "stop"]

# What tells two servers with one command line apart.
_TELLING = re.compile(r"PORT$|HOST$|_VISIBLE_DEVICES$")
_LONGEST_LOOP = 120.0
# A loop that sleeps more often than this, with no server in between, is about something else.
_MOST_ROUNDS = 2


class _Exited(Failure):
    """What we started has ended, and no server is left."""


def signature(pid: int) -> list[Any]:
    settings = sorted(f"{k}={v}" for k, v in (processes.environment(pid) or {}).items() if _TELLING.search(k))
    return [processes.argv(pid), files.read_link(f"/proc/{pid}/cwd"), settings]


def stop(step: ProcessStep) -> None:
    """A server is told before its workers, so that it can end them in its own order.

    Its launchers are told before it, or they would start it again, or go on to their next command.
    """
    deadline = clock.now() + step["grace"]
    family, servers = _family(serving.identities(step)), _servers(step)
    workers = _family(servers)
    launchers = [who for who in family if who not in workers]
    ending.tell(launchers)
    ending.end(servers, step["grace"])
    if survivors := ending.end(_family(family), max(0, deadline - clock.now())):
        raise Failure("unkillable", f"Pid {survivors[0].pid} of {step['label']} survived SIGKILL.")
    ending.finish_removal(arrival.homes(step))


def finish_pause(lease: Lease, step: ProcessStep) -> None:
    try:
        stop(step)
    except (Failure, PermissionError):  # a worker that will not end must not keep the server down
        if any(map(processes.alive, _servers(step))):
            raise


def bring_back(lease: Lease, step: ProcessStep) -> Return:
    """A launcher can fail the second time, as when it asks a question. The server is then started without it."""
    try:
        return _bring_back(lease, step, step)
    except _Exited:
        if "alone" not in step:
            raise
    name = step["launcher"]["name"] if "launcher" in step else "Its launcher"
    alone = cast(ProcessStep, {**step, **step["alone"]})
    alone.pop("launcher", None)
    seen = _bring_back(lease, {**alone, "id": step["id"]}, alone)
    advice = f"See: {relaunch.log(lease, step)}"
    lease.note(f"{name} exited when it was run again, so {step['label']} was started without it. {advice}")
    return seen


def _bring_back(lease: Lease, step: ProcessStep, started: ProcessStep) -> Return:
    """`started` has the id and the command to start it with."""
    began = clock.now()
    top = relaunch.running(lease, started) or _left_to_its_shell(lease, step) or _start(lease, started)

    def look() -> serving.ServiceProcesses:
        nonlocal top
        if not processes.alive(top):
            top = _instance(lease, step) or _died(lease, started)  # it may have put itself in the background
        if started["id"] in processes.argv(top.pid):  # until the shim has become the server, there is nothing to ask
            return serving.ServiceProcesses(set())
        return serving.ServiceProcesses(processes.family([top.pid]))

    try:
        seen = arrival.await_all(lease, step, look, began)
    except serving.Late as late:
        advice = f"Pid {top.pid} still runs, and is started again only once it has ended."
        raise Failure(late.reason, f"{late.msg} {advice} See: {relaunch.log(lease, started)}") from None
    if top == relaunch.running(lease, started):
        _note_differences(lease, started, top.pid)
    server = _instance(lease, step, servers_only=True) if "launcher" in step or step["container"] else None
    return {**seen, "pid": (server or top).pid}


def lookalikes(step: ProcessStep, servers_only: bool = False) -> list[Identity]:
    """The same user's processes with the same command, and the same kind of server for the same port."""
    theirs = [pid for pid in processes.pids() if processes.uid(pid) == step["launch"]["uid"]]
    pids = []
    if not servers_only and ("launcher" in step or not step["servers"][0]["kind"]):
        pids = [pid for pid in theirs if processes.argv(pid) == step["signature"][0]]
        pids = [pid for pid in sorted(pids) if signature(pid) == step["signature"]]
        pids = list(filter(in_our_network, pids))
    for memo, home in zip(step["servers"], arrival.homes(step)):
        pids += _like(memo, home, theirs) if memo["kind"] else []
    return [who for who in map(processes.identify, pids) if who]


def _like(memo: ServerMemo, home: ContainerRef | None, theirs: list[int]) -> list[int]:
    if home:
        return [api.pid for api in serving.find(memo, inside.members(inside.current(home)))]
    return [api.pid for api in serving.find(memo, theirs) if in_our_network(api.pid)]


def _family(roots: list[Identity]) -> list[Identity]:
    known = processes.table()
    pids = processes.descendants([who.pid for who in roots if processes.alive(who)], known)
    return [known[pid].identity() for pid in pids if pid in known]


def _servers(step: ProcessStep) -> list[Identity]:
    """But for one that had gone by the time that it was examined."""
    return [Identity.load(memo["identity"]) for memo in step["servers"] if memo["identity"]]


def _instance(lease: Lease, step: ProcessStep, servers_only: bool = False) -> Identity | None:
    """One that its owner started meanwhile. Twins were there before the pause, or have come back for another step."""
    ours = relaunch.slot(lease, step)
    slots = (lease.path(name) for name in files.list_folder(lease.folder) if name.startswith("server-"))
    restored = [files.read_slot(slot).get("identity") for slot in slots if slot != ours and len(step["twins"]) > 1]
    twins = [Identity.load(stored) for stored in (*step["twins"], *restored) if stored]
    return next((who for who in lookalikes(step, servers_only) if who not in twins), None)


def _left_to_its_shell(lease: Lease, step: ProcessStep) -> Identity | None:
    """An instance that runs, or that a loop at its prompt is about to start. Ours would then be one too many."""
    shell = Identity.load(step["shell"]) if "shell" in step else None

    sleeps: set[int] = set()

    def settled() -> bool:
        if not shell or not _is_between_rounds(shell, sleeps):
            return True
        return len(sleeps) > _MOST_ROUNDS or _instance(lease, step) is not None

    clock.wait_for(settled, min(_LONGEST_LOOP, step["health_timeout"]), slowest=0.1)
    return _instance(lease, step)


def _is_between_rounds(shell: Identity, sleeps: set[int]) -> bool:
    """At its prompt, a shell sleeps and has no child that is as young, or that only passes time.

    Those are added to `sleeps`.
    """
    for _look in range(2):  # one child can end between our reading of the shell and of it
        if not processes.alive(shell):
            return False
        table = processes.table()
        children = [process for process in table.values() if process.ppid == shell.pid]
        sleeps.update(child.pid for child in children if child.name == "sleep")
        if shell.pid in table and table[shell.pid].state in "RD":
            return True
        if any(child.name == "sleep" or clock.now() < child.started + 1 for child in children):
            return True
    return False


def _start(lease: Lease, step: ProcessStep) -> Identity:
    for home in arrival.homes(step):
        if home and home.get("entered"):  # it is down after a reboot; starting one that runs does nothing
            inside.engine_of(home).run("start", "--", home["name"], timeout=step["health_timeout"])
    top = relaunch.start(lease, step) or _instance(lease, step)
    if top is None:
        raise Failure("restore_failed", f"It did not start within {daemons.START_TIMEOUT:g}s.")
    return top


def _died(lease: Lease, step: ProcessStep) -> Identity:
    error = files.read_slot(relaunch.slot(lease, step)).get("error")
    problem = f"It cannot start: {error}." if error else f"It exited. See: {relaunch.log(lease, step)}"
    raise _Exited("restore_failed", problem)


def _note_differences(lease: Lease, step: ProcessStep, pid: int) -> None:
    launch, label = step["launch"], step["label"]
    status = processes.status(pid)
    groups = {int(word) for word in f"{status.get('Gid', '')} {status.get('Groups', '')}".split()}
    if status and (lost := set(launch["groups"]) - groups):
        why = "systemd's user manager is older than that membership. Restart the server from a login"
        lease.note(f"{label} runs without group {min(lost)}: {why}.")
    own = launch["outputs"][1]
    if own is None:
        lease.note(f"{label} wrote to a terminal or a pipe. Its output is now in: {relaunch.log(lease, step)}")
    elif status and files.read_link(f"/proc/{pid}/fd/2") not in (relaunch.log(lease, step), None):
        lease.note(f"{label} could not open its log, {relaunch.log(lease, step)}.")
