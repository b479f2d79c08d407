# SPDX-License-Identifier: GPL-3.0-or-later
"""Gather what the planner needs to know about the holders. Nothing here changes the host."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from ..._probe import attachments, devices
from ..._probe.access import variables
from ..._probe.model import Holder, Snapshot
from ..._probe.snapshot import snapshot
from ..._record.lease import Lease
from ..._record.store import Store
from ..._system import engines, files, processes, systemd
from ..._system.errors import Failure
from ..._system.text import printable
from .lineage import Table
from .relatives import add_clients, in_containers, step_of_daemon, table_of, with_ports
from .rules import names
from .terms import CONTAINER, Claim, Facts, Policy, Unit

_MONITORS = r"(docker-)?containerd.*|conmon(rs)?|runc|crun"


def gather(wanted: object, stores: list[Store], ours: Lease | None, policy: Policy) -> Facts:
    seen = snapshot(wanted, neighbours=True)
    if seen.contained or any(holder.identity is None for holder in seen.holders):
        seen = seen._replace(holders=[_within_its_variables(holder, seen) for holder in seen.holders])
    chosen = {device.id for device in seen.devices}
    here = [h for h in seen.holders if h.identity and (h.opened & chosen or chosen.intersection(h.memory))]
    callers = frozenset([os.getpid(), *(parent.pid for parent in processes.ancestors(os.getpid()))])
    table = table_of(seen.holders, here, callers, bool(policy.targets))
    containers, defunct = _containers(seen, here, table, policy)
    containers = {**_exited(seen, stores, policy), **containers}
    targeted = [one for one in containers.values() if any(names(pattern, one, None) for pattern in policy.targets)]
    clients = add_clients(table, targeted, callers)
    container_processes = in_containers(set(containers)) if containers and policy.protect else {}
    if any(pattern.startswith("port:") for pattern in (*policy.targets, *policy.protect)):
        table = {pid: with_ports(process) for pid, process in table.items()}
        container_processes = {name: list(map(with_ports, inside)) for name, inside in container_processes.items()}
    # One that has exited meanwhile is memory on its way back, not a blocker.
    holders = [_with_unit(h, containers) if h.pid in table else h._replace(identity=None) for h in seen.holders]
    nvidia = {device.id for device in devices.siblings(seen.devices) if device.vendor == "nvidia"}
    seen = seen._replace(holders=[_without_zeros(holder, nvidia) for holder in holders])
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
        callers,
        {(uid, name): _unit(uid, name) for uid, name in units if name},
        containers,
        {**_kept_elsewhere(set(filter(None, unknown)) - set(markers)), **markers},
        claims,
        container_processes,
        own_container=_own_container() if containers else None,
        defunct=defunct,
        clients=clients,
    )


def _within_its_variables(holder: Holder, seen: Snapshot) -> Holder:
    """With the host's pids, an open node is the only evidence. But CUDA also opens cards that it may not use."""
    if holder.memory or not holder.identity:
        return holder
    hidden = {device.id for device in seen.devices if not variables.seems_to_show(holder.pid, device)}
    return holder._replace(opened=holder.opened - hidden)


def _without_zeros(holder: Holder, nvidia: set[str]) -> Holder:
    """A CUDA context takes memory, so 0 bytes is the driver's failure to tell, as in a container on 535 to 560."""
    unknown = {key: None for key, size in holder.memory.items() if size == 0 and key in nvidia and holder.computes}
    return holder._replace(memory={**holder.memory, **unknown})


def _own_container() -> str | None:
    """A runner in a container can be given the host's engine. Its cgroup is hidden there, but not its mounts."""
    found = re.search(r"/([0-9a-f]{64})/\S* /etc/hostname ", files.read_text("/proc/self/mountinfo") or "")
    return found[1] if found else None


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


def _containers(
    seen: Snapshot, holders: list[Holder], table: Table, policy: Policy
) -> tuple[dict[str, attachments.Container], frozenset[str]]:
    """Those that matter, and the ids of those that have left processes behind."""
    known, found, defunct = devices.siblings(seen.devices), {}, set()
    if attachments.exclusive(seen.devices) or not all(pattern.isdecimal() for pattern in policy.targets):
        found = {container.id: container for container in attachments.every(known)}
    wanted: dict[engines.Engine, set[str]] = {}
    for owner in (holder.owner for holder in holders):
        within_reach = owner.uid is None or os.geteuid() in (0, owner.uid)
        if owner.kind == "container" and owner.name and owner.engine and owner.name not in found and within_reach:
            wanted.setdefault(engines.Engine(owner.engine, owner.uid), set()).add(owner.name)
    for engine, ids in wanted.items():
        with suppress(Failure):  # the planner then spares its containers, and says why
            described = [attachments.describe(engine, inspected, known) for inspected in engine.inspect(*sorted(ids))]
            found.update((container.id, container) for container in described)
            defunct |= ids - {container.id for container in described if container.pid}
    # A host can have a second engine, which we did not ask. A container that runs has a monitor above it.
    for holder in (holder for holder in holders if holder.owner.name in defunct):
        pid = holder.pid
        while pid in table and not table[pid].called(_MONITORS):
            pid = table[pid].stat.ppid
        if pid in table:
            defunct.discard(holder.owner.name or "")
    return found, frozenset(defunct)


def _exited(seen: Snapshot, stores: list[Store], policy: Policy) -> dict[str, attachments.Container]:
    """They keep their names from the next job. But one that a lease has stopped is to be started again."""
    patterns = [pattern for pattern in policy.targets if pattern.startswith(CONTAINER)]
    if not (patterns and policy.removes_exited):
        return {}
    found = attachments.every(devices.siblings(seen.devices), stopped_too=True)
    paused = str([lease.pauses for store in stores for lease in store.leases()])
    named = (one for one in found if any(names(pattern, one, None) for pattern in patterns))
    return {one.id: one for one in named if one.pid is None and one.id not in paused}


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


def _kept_elsewhere(markers: set[str]) -> dict[str, Claim]:
    """Work of a lease in another state_dir, or with an unreadable record, is known by its daemon."""
    found = {}
    for argv in map(processes.argv, processes.pids() if markers else []):
        if step_of_daemon(argv) in markers:
            found[argv[-1]] = Claim(printable(os.path.basename(argv[-2]).rpartition(".")[0]))
    return found
