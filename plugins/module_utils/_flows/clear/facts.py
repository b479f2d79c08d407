# SPDX-License-Identifier: GPL-3.0-or-later
"""Gather what the planner needs to know about the holders. Nothing here changes the host."""

from __future__ import annotations

import os
import signal
from contextlib import suppress

from ..._probe import attachments, devices
from ..._probe.model import Holder, Snapshot
from ..._probe.owners import owner_of
from ..._probe.snapshot import snapshot
from ..._record.documents import RECORD
from ..._record.lease import Lease
from ..._record.marker import MARKER
from ..._record.store import Store
from ..._servers import recognise, sockets
from ..._system import engines, files, processes, systemd
from ..._system.errors import Failure
from ..._system.text import printable
from .lineage import REAPERS, Process
from .terms import Claim, Facts, Policy, Unit


def gather(wanted: object, stores: list[Store], ours: Lease | None, policy: Policy) -> Facts:
    seen = snapshot(wanted, neighbours=True)
    chosen = {device.id for device in seen.devices}
    here = [h for h in seen.holders if h.identity and (h.opened & chosen or chosen.intersection(h.memory))]
    table = _table(seen)
    containers = _containers(seen, here)
    container_processes = _container_processes(set(containers)) if containers and policy.protect else {}
    if any(pattern.startswith("port:") for pattern in (*policy.targets, *policy.protect)):
        table = {pid: _with_ports(process) for pid, process in table.items()}
        container_processes = {name: list(map(_with_ports, inside)) for name, inside in container_processes.items()}
    # One that has exited meanwhile is memory on its way back, not a blocker.
    holders = [_with_unit(h, containers) if h.pid in table else h._replace(identity=None) for h in seen.holders]
    seen = seen._replace(holders=holders)
    pids = {holder.pid for holder in here}
    owners = {holder.owner for holder in seen.holders if holder.pid in pids}
    units = {(owner.uid, owner.service) for owner in owners}
    # A step is written before its work starts, so records that are read after the processes cover them all.
    markers, claims = _leases(stores, ours)
    unknown = {process.marker for process in table.values()} | {found.label for found in containers.values()}
    return Facts(
        seen,
        table,
        os.geteuid(),
        frozenset([os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid()))]),
        {(uid, name): _unit(uid, name) for uid, name in units if name},
        containers,
        {**_kept_elsewhere(set(filter(None, unknown)) - set(markers)), **markers},
        claims,
        container_processes,
    )


def _table(seen: Snapshot) -> dict[int, Process]:
    table: dict[int, Process] = {}
    for holder in seen.holders:
        found = processes.stat(holder.pid)
        if found and found.identity() == holder.identity:
            for member in (found, *processes.ancestors(holder.pid)):
                if member.pid not in table:
                    table[member.pid] = _process(member)
            table[holder.pid] = table[holder.pid]._replace(server=recognise.server_of(holder.pid))
    for reaper in [process for process in table.values() if process.called(REAPERS)]:
        children = [(stat.start_ticks, pid) for pid, stat in processes.table().items() if stat.ppid == reaper.pid]
        if children and (eldest := min(children)[1]) in table:
            table[eldest] = table[eldest]._replace(eldest=True)
    return table


def _process(stat: processes.Stat) -> Process:
    # Once the main thread has exited, only the others show the command line and the environment.
    threads = files.list_folder(f"/proc/{stat.pid}/task") if stat.state == "Z" else []
    pid = next((int(thread) for thread in threads if int(thread) != stat.pid), stat.pid)
    argv, env, status = processes.argv(pid), processes.environment(pid) or {}, processes.status(pid)
    program = (files.read_link(f"/proc/{pid}/exe") or "").removesuffix(" (deleted)")
    paths = (program, *"".join(argv[:1]).split()[:1], recognise.program_of(argv)[0].partition(" ")[0])
    # A program that handles SIGHUP itself, as torchrun does, leaves only the other two traces of nohup.
    nohup = (
        int(status.get("SigIgn", "0"), 16) >> (signal.SIGHUP - 1) & 1
        or env.get("_", "").endswith("/nohup")
        or (files.read_link(f"/proc/{pid}/fd/1") or "").endswith("/nohup.out")
    )
    leader = processes.stat(stat.group)
    return Process(
        stat._replace(name=printable(stat.name)),
        tuple(dict.fromkeys(filter(None, (stat.name, *map(os.path.basename, paths))))),
        " ".join(argv).strip(),
        int(status["Uid"].split()[0]) if "Uid" in status else None,
        nohup=bool(nohup),
        display=bool(env.get("DISPLAY") or env.get("WAYLAND_DISPLAY")),
        marker=env.get(MARKER) or _step_of_daemon(argv),
        leaderless=stat.group > 0 and (leader is None or leader.exited),
    )


def _with_ports(process: Process) -> Process:
    own = sockets.inodes([process.pid])
    ports = (found.port for found in sockets.listeners(process.pid) if found.port and found.inode in own)
    return process._replace(ports=tuple(ports))


def _container_processes(container_ids: set[str]) -> dict[str, list[Process]]:
    found: dict[str, list[Process]] = {}
    for pid, stat in processes.table().items():
        if (name := owner_of(pid).name) and name in container_ids:
            found.setdefault(name, []).append(_process(stat)._replace(server=recognise.server_of(pid)))
    return found


def _unit(uid: int | None, name: str) -> Unit:
    """Whatever cannot be asked about counts as live."""
    if os.geteuid() not in (0, uid) and uid is not None:
        return Unit(True)
    try:
        state = systemd.Manager(uid).show(name, "LoadState", "ActiveState", "Type", "MainPID", "ControlPID")
    except Failure:
        return Unit(True)
    active = state.get("ActiveState") not in ("inactive", "failed")
    if state.get("Type") in ("forking", "oneshot") or state.get("MainPID", "0") == "0":
        return Unit(active)
    return Unit(active, (int(state["MainPID"]), int(state.get("ControlPID", "0"))))


def _containers(seen: Snapshot, holders: list[Holder]) -> dict[str, attachments.Container]:
    chips = attachments.exclusive(seen.devices)
    found = {container.id: container for container in attachments.running(chips)} if chips else {}
    wanted: dict[engines.Engine, set[str]] = {}
    for owner in (holder.owner for holder in holders):
        within_reach = owner.uid is None or os.geteuid() in (0, owner.uid)
        if owner.kind == "container" and owner.name and owner.engine and owner.name not in found and within_reach:
            wanted.setdefault(engines.Engine(owner.engine, owner.uid), set()).add(owner.name)
    for engine, ids in wanted.items():
        with suppress(Failure):  # the planner then spares its containers, and says why
            for inspected in engine.inspect(*sorted(ids)):
                container = attachments.describe(engine, inspected, devices.siblings(seen.devices))
                found[container.id] = container
    return found


def _with_unit(holder: Holder, containers: dict[str, attachments.Container]) -> Holder:
    """A unit that runs `podman run` is not in the container's cgroup, but in its label."""
    container = containers.get(holder.owner.name or "")
    if container and container.unit and not holder.owner.unit:
        return holder._replace(owner=holder.owner._replace(unit=container.unit))
    return holder


def _leases(stores: list[Store], ours: Lease | None) -> tuple[dict[str, Claim], list[Claim]]:
    markers, claims = {}, []
    for store in stores:
        for lease in (lease for lease in store.leases() if lease.same_boot):
            claim = Claim(lease.name, ours is not None and lease.id == ours.id)
            markers.update({step["id"]: claim for step in lease.daemon_steps})
            if lease.record["exclusive"] and not (lease.closing or lease.work):
                claims.append(claim._replace(uid=store.owner, devices=lease.devices, since=lease.record["acquired"]))
    return markers, claims


def _step_of_daemon(argv: list[str]) -> str | None:
    """A lease's runner, hold and recorder end their command line with the lease's folder and their step."""
    named = len(argv) > 2 and "/leases/" in argv[-2]
    return argv[-1] if named and os.path.exists(os.path.join(argv[-2], RECORD)) else None


def _kept_elsewhere(markers: set[str]) -> dict[str, Claim]:
    """Work of a lease in another state_dir, or with an unreadable record, is known by its daemon."""
    found = {}
    for argv in map(processes.argv, processes.pids() if markers else []):
        if _step_of_daemon(argv) in markers:
            found[argv[-1]] = Claim(printable(os.path.basename(argv[-2]).rpartition(".")[0]))
    return found
