# SPDX-License-Identifier: GPL-3.0-or-later
"""Find the servers, their owners and their memory. Nothing here speaks to a server."""

from __future__ import annotations

import os
import re

from ..._probe.devices import survey
from ..._probe.model import CPU, Device, Snapshot
from ..._probe.owners import owner_of
from ..._record.lease import marker_of
from ..._servers import recognise
from ..._system import files, processes
from ..._system.errors import bad_argument
from .arguments import AUTO, Entry, Settings
from .target import OWN_WORK, Server, Target, process_name, process_names, unit_names


def find(settings: Settings, seen: Snapshot, paused_names: list[list[str]], warnings: list[str]) -> list[Target]:
    """`paused_names` are those of what is paused already, which `servers` may name though it is not there."""
    tops = {pid: kind for pid in processes.pids() if (kind := recognise.kind_of(pid))}
    asked = [entry for entry in settings.servers if entry.value != AUTO]
    if not tops and not asked and not settings.exclusive:
        return []
    from .owners import Owners

    table, owners = processes.table(), Owners()
    families = {pid: _family(pid, table) for pid in tops}
    servers = [Server(pid, kind, families[pid]) for pid, kind in tops.items()]
    servers = [one for one in servers if not any(one.pid in families[pid] for pid in tops if pid != one.pid)]
    if asked or settings.exclusive:
        from . import named

        # Units come first: a server in a unit that was named belongs to that unit.
        absent = [entry for entry in asked if not named.add_unit(owners, entry, seen)]
    for server in servers:
        _name(owners.place(server))
    if settings.exclusive:
        named.add_dormant(owners)
    for entry in asked:
        known = [*(_callable(target, entry) for target in owners.targets.values()), *paused_names]
        if entry.value in recognise.KINDS or any(map(entry.matches, known)):
            continue
        if not named.add_other(owners, entry, table) and entry in absent:
            what = "server, unit, container or process" if entry.field == "name" else entry.field
            if entry.field not in ("process", "port") and not re.search(r"[*?]", entry.value):
                raise bad_argument("servers", f"this host has no {what} {entry.value!r}.")
            warnings.append(f"servers: no {what} here matches {entry.value!r}.")
    targets = list(owners.targets.values())
    for target in targets:
        if asked:
            named.complete(target, table)
        _name(target)
        _select(target, settings)
        measure(target, seen)
    _measure_elsewhere(targets, seen)
    return targets


def measure(target: Target, seen: Snapshot) -> None:
    ids = [device.id for device in seen.devices]
    target.held, target.unknown = {}, False
    for holder in seen.holders:
        here = holder.owner.kind == target.owner.kind != "process" and holder.owner[1:3] == target.owner[1:3]
        if holder.identity and (holder.pid in target.pids or here):
            target.unknown |= any(holder.memory.get(device_id, 0) is None for device_id in ids)
            for device_id, size in holder.memory.items():
                if size:
                    target.held[device_id] = target.held.get(device_id, 0) + size
    target.unknown &= not target.held_on(ids)


def could_use(target: Target, devices: list[Device]) -> bool:
    """Whether a client could make it take memory on these devices."""
    if not target.servers:  # its socket would start it
        return True
    return any(
        server.api.reloads() and any(_visible(server, device) for device in devices) for server in target.recognised
    )


def _visible(server: Server, device: Device) -> bool:
    if device.id == CPU:
        return True
    root, variables = f"/proc/{server.pid}/root", server.api.environment
    if device.nodes and os.path.isdir(f"{root}/dev") and not any(os.path.exists(root + node) for node in device.nodes):
        return False
    value = variables.get({"nvidia": "CUDA", "amd": "ROCR"}.get(device.vendor, "ASCEND_RT") + "_VISIBLE_DEVICES")
    if value is None:
        return True
    words = [word.strip() for word in value.split(",") if word.strip() not in ("", "-1")]
    # CUDA's own numbers follow an order that only CUDA knows.
    unsure = device.vendor == "nvidia" and variables.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID"
    ordinal = device.runtime_id if (device.runtime_id or "").isdecimal() else None
    return any(
        (unsure or word == (ordinal or str(device.index)) or (device.vendor == "amd" and not ordinal))
        if word.isdecimal()
        else (device.runtime_id or word).startswith(word)
        for word in words
    )


def _family(pid: int, table: dict[int, processes.Stat]) -> set[int]:
    family = processes.descendants([pid], table)
    if any(table[member].name in ("docker", "podman") for member in family if member in table):
        from .containers import started_by

        family |= started_by(family)
    return family


def _name(target: Target) -> None:
    target.names |= {f"pid:{pid}" for pid in target.pids}
    for server in target.servers:
        target.names |= {f"uid:{processes.uid(server.pid)}", *process_names(server.pid)}
        target.names |= {f"kind:{server.kind}"} if server.kind else set()


def _callable(target: Target, entry: Entry) -> set[str]:
    """Its names. Ports are looked up only for an entry that gives one."""
    if entry.field == "port":
        target.names |= {f"port:{port}" for port in map(_port, target.servers) if port}
    return target.names


def _port(server: Server) -> int | None:
    from ..._servers.reach import connect

    address = connect(server.api, server.pids, server.container).address
    return address.port if address else None


def _select(target: Target, settings: Settings) -> None:
    entries = [entry for entry in settings.servers if entry.matches(_callable(target, entry))]
    for server in target.servers:
        others = {one.kind for one in target.servers} - {server.kind}
        fitting = [e for e in entries if e.value not in others and (e.field != "port" or e.value == str(_port(server)))]
        server.entry = next((entry for entry in fitting if entry.key or entry.health_url), None)
    target.named = any(entry.value not in recognise.KINDS for entry in entries)
    if any(marker_of(server.pid) is not None for server in target.servers):
        target.excluded = OWN_WORK
    elif settings.protect and protected(target, settings.protect):
        target.excluded = "it is protected"
    elif settings.restricted and not entries and not target.excluded:
        target.excluded = "it is not in servers"


def protected(target: Target, protect: list[Entry]) -> bool:
    """Protecting a worker, or the unit that merely launched it, protects the server too."""
    inside = {name for pid in target.pids for name in (f"label:{process_name(pid)}", *process_names(pid))}
    around = {owner_of(server.pid).name or "" for server in target.servers}
    inside |= {name for unit in around if unit for name in unit_names(unit)}
    return any(entry.matches(_callable(target, entry) | inside) for entry in protect)


def _measure_elsewhere(targets: list[Target], seen: Snapshot) -> None:
    """A snapshot leaves out a worker that is only on other devices. A lease on those must know what we freed there."""
    ids, holders = [device.id for device in seen.devices if device.id != CPU], {holder.pid for holder in seen.holders}
    partly_seen = [target for target in targets if ids and any(map(_may_compute, target.pids - holders))]
    if partly_seen:
        for use in survey(ids, with_uses=True).reading.uses:
            for target in partly_seen:
                if use.pid in target.pids - holders and use.used_bytes:
                    target.held[use.device_id] = target.held.get(use.device_id, 0) + use.used_bytes


def _may_compute(pid: int) -> bool:
    """Spares the driver a second question about a proxy or a launcher."""
    links = [files.read_link(f"/proc/{pid}/fd/{name}") or "" for name in files.list_folder(f"/proc/{pid}/fd")]
    return not links or any(link.startswith(("/dev/nvidia", "/dev/kfd", "/dev/dri", "/dev/davinci")) for link in links)
