# SPDX-License-Identifier: GPL-3.0-or-later
"""Read the holders, their launchers and the rest of their jobs from /proc."""

from __future__ import annotations

import os

from ..._probe.attachments import Container
from ..._probe.model import Holder
from ..._probe.owners import owner_of
from ..._record.documents import RECORD
from ..._record.marker import MARKER
from ..._servers import recognise, sockets
from ..._system import files, processes
from ..._system.engines import NAMES
from ..._system.text import printable
from . import ci, intent
from .lineage import REAPERS, Process, is_supervised, line_of

# Only a launcher sets these. People set RANK and LOCAL_RANK by hand.
_RANKS = ("TORCHELASTIC_RUN_ID", "OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK")


def table_of(holders: list[Holder], here: list[Holder], callers: frozenset[int], targets: bool) -> dict[int, Process]:
    """`here` are the holders of the chosen devices. The rest of the host is read only if one of them calls for it."""
    table: dict[int, Process] = {}
    for holder in holders:
        if (found := processes.stat(holder.pid)) and found.identity() == holder.identity:
            _add(table, found)
    _mark_eldest(table)
    lines = [line_of(holder.pid, table) for holder in here if holder.pid in table]
    loose = [own for own in map(ci.own_part, lines) if not is_supervised(own, callers)]
    if any(targets or line[-1].works or ci.is_involved(line) or _is_boxed(line[0].pid) for line in loose):
        _add_jobs(table, loose, callers)
        _mark_eldest(table)
    users = {holder.pid for holder in holders if holder.memory}
    table.update({pid: table[pid]._replace(holds=True) for pid in users & set(table)})
    for pid in {member.pid for line in loose for member in line[1:]} - users:
        # Python's multiprocessing listens too, but only to its own children.
        table[pid] = table[pid]._replace(serves=any("/pymp-" not in found.host for found in _listeners(pid)))
    for member in {member.pid: member for line in loose for member in line}.values():
        if intent.has_own_scope(member.stat):
            table[member.pid] = table[member.pid]._replace(kept="it was given a systemd scope of its own")
    return table


def add_clients(table: dict[int, Process], targeted: list[Container], callers: frozenset[int]) -> dict[str, list[int]]:
    """The engines' commands that name each container. They and their jobs join the table."""
    found: dict[str, list[int]] = {}
    for stat in processes.table().values() if targeted else ():
        words = {word.removeprefix("--name=") for word in processes.argv(stat.pid)} if stat.name in NAMES else set()
        for container in targeted:
            if any(word == container.name or (word[11:] and container.id.startswith(word)) for word in words):
                found.setdefault(container.id, []).append(stat.pid)
                _add(table, stat)
    if found:
        _add_jobs(table, [ci.own_part(line_of(pid, table)) for pids in found.values() for pid in pids], callers)
    return found


def _add(table: dict[int, Process], stat: processes.Stat) -> None:
    for member in (stat, *processes.ancestors(stat.pid)):
        if member.pid not in table:
            table[member.pid] = _process(member)


def _add_jobs(table: dict[int, Process], lines: list[list[Process]], callers: frozenset[int]) -> None:
    everyone = processes.table()
    roots = [line[-1] for line in lines]
    groups = {root.stat.group for root in roots if root.works}
    wanted = processes.descendants((root.pid for root in roots), everyone) | {root.stat.group for root in roots}
    of_ci = any(map(ci.is_involved, lines))
    for pid, stat in everyone.items():
        runs_jobs = of_ci and (stat.name in ci.RUNNERS or ci.job_of(processes.environment(pid) or {}))
        if (runs_jobs or pid in wanted or pid in callers or stat.group in groups) and not stat.exited:
            _add(table, stat)


def _mark_eldest(table: dict[int, Process]) -> None:
    for reaper in [process for process in table.values() if process.called(REAPERS)]:
        children = [(stat.start_ticks, pid) for pid, stat in processes.table().items() if stat.ppid == reaper.pid]
        if children and (eldest := min(children)[1]) in table:
            table[eldest] = table[eldest]._replace(eldest=True)


def _process(stat: processes.Stat) -> Process:
    # Once the main thread has exited, only the others show the command line and the environment.
    threads = files.list_folder(f"/proc/{stat.pid}/task") if stat.state == "Z" else []
    pid = next((int(thread) for thread in threads if int(thread) != stat.pid), stat.pid)
    argv, env, status = processes.argv(pid), processes.environment(pid) or {}, processes.status(pid)
    program = (files.read_link(f"/proc/{pid}/exe") or "").removesuffix(" (deleted)")
    paths = [program, *"".join(argv[:1]).split()[:1], recognise.program_of(argv)[0].partition(" ")[0]]
    if stat.name in ("sh", "bash"):  # a script that begins with `env sh` does not get its own name
        paths += [word for word in argv[1:2] if not word.startswith("-")]
    leader, borrowed = processes.stat(stat.group), intent.borrows_mark(env)
    # A person's server that a job paused can be restored in the runner's unit, but without this variable, and in a
    # session of its own. What a job started under `env -i` is still in the runner's session.
    of_unit = "INVOCATION_ID" in env or "INVOCATION_ID" in (processes.environment(stat.session) or ())
    return Process(
        stat._replace(name=printable(stat.name)),
        tuple(dict.fromkeys(filter(None, (stat.name, *map(os.path.basename, paths))))),
        " ".join(argv).strip(),
        int(status["Uid"].split()[0]) if "Uid" in status else None,
        nohup=intent.nohup(pid, status, env),
        display=bool(env.get("DISPLAY") or env.get("WAYLAND_DISPLAY")),
        marker=env.get(MARKER) or step_of_daemon(argv),
        server=recognise.server_of(stat.pid),
        leaderless=stat.group > 0 and (leader is None or leader.exited),
        ranked=any(name in env for name in _RANKS),
        job=None if borrowed else ci.job_of(env),
        kept="its CI job's mark was overwritten to keep it" if ci.opts_out(env) else None,
        unit=owner_of(stat.pid).service if of_unit and not borrowed else None,
    )


def step_of_daemon(argv: list[str]) -> str | None:
    """A lease's runner, hold and recorder end their command line with the lease's folder and their step."""
    named = len(argv) > 2 and "/leases/" in argv[-2]
    return argv[-1] if named and os.path.exists(os.path.join(argv[-2], RECORD)) else None


def _is_boxed(pid: int) -> bool:
    return owner_of(pid).kind == "container"


def _listeners(pid: int) -> list[sockets.Listener]:
    own = sockets.inodes([pid])
    return [found for found in sockets.listeners(pid) if found.inode in own] if own else []


def with_ports(process: Process) -> Process:
    return process._replace(ports=tuple(found.port for found in _listeners(process.pid) if found.port))


def in_containers(container_ids: set[str]) -> dict[str, list[Process]]:
    found: dict[str, list[Process]] = {}
    for pid, stat in processes.table().items():
        if (name := owner_of(pid).name) and name in container_ids:
            found.setdefault(name, []).append(_process(stat))
    return found
