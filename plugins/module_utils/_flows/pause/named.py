# SPDX-License-Identifier: GPL-3.0-or-later
"""Beyond the servers that run and are recognised: what `servers` names, and what a socket would start."""

from __future__ import annotations

import os
import re
from contextlib import suppress

from ..._probe.model import Snapshot
from ..._probe.owners import owner_of
from ..._servers import recognise, sockets
from ..._steps import unit_graph
from ..._system import files, processes, systemd
from ..._system.errors import Failure
from ..._system.systemd import Manager
from . import containers
from .arguments import Entry
from .group import Group, server_at
from .names import process_names
from .owners import Owners
from .placing import place


def add_unit(owners: Owners, entry: Entry, seen: Snapshot) -> bool:
    """Whether such a unit exists. It becomes a group if it runs, or if something could activate it."""
    plain = re.fullmatch(r"[\w:.@\\-]+", entry.value) and not entry.value.isdecimal()
    if entry.field not in ("name", "unit") or not plain or not systemd.booted():
        return False
    if entry.field == "name" and entry.value in recognise.KINDS:
        return False
    name = entry.value if entry.value.endswith((".service", ".socket")) else f"{entry.value}.service"
    users = [holder.owner.uid for holder in seen.holders if holder.owner.name == name]
    exists = False
    for uid in [entry.uid or None] if entry.uid is not None else dict.fromkeys([*users, *_managers()]):
        if uid is not None and (os.geteuid() not in (0, uid) or not systemd.has_manager(uid)):
            continue
        facts = owners.facts(uid, name)
        exists |= facts["LoadState"] != "not-found"
        if name.endswith(".socket"):
            facts = next((owners.facts(uid, unit) for unit in unit_graph.related(facts, "Triggers")), facts)
        triggers = unit_graph.show(Manager(uid), unit_graph.related(facts, "TriggeredBy"))
        if any(map(unit_graph.running, [facts, *triggers])):
            owners.unit(uid, facts).add_names(f"unit:{entry.value}")
            break
    return exists


def add_other(owners: Owners, entry: Entry, table: dict[int, processes.Stat]) -> bool:
    """Whether a container or process of that name exists."""
    pids = []
    if entry.field == "port":
        wanted = {one.inode for one in sockets.listeners(os.getpid()) if str(one.port) == entry.value}
        pids = [pid for pid in table if wanted and table[pid].ppid and wanted & sockets.inodes([pid])]
    elif entry.field in ("name", "process", "pid"):
        pids = [pid for pid in table if entry.matches({f"pid:{pid}", f"uid:{processes.uid(pid)}", *process_names(pid)})]
    pids = [pid for pid in pids if processes.argv(pid)]
    for pid in pids:
        taken = next((group for group in owners.groups.values() if pid in group.pids), None)
        if taken or not any(parent.pid in pids for parent in processes.ancestors(pid)):
            group = taken or place(owners, server_at(pid, None, processes.descendants([pid], table)))
            group.add_names(f"{'label' if entry.field == 'name' else entry.field}:{entry.value}")
    if pids or entry.field not in ("name", "container") or not re.fullmatch(r"[\w.-]+", entry.value):
        return bool(pids)
    found = containers.named(owners, entry.value, entry.uid)
    if isinstance(found, Group):
        found.add_names(f"container:{entry.value}")
    return bool(found)


def complete(group: Group, table: dict[int, processes.Stat]) -> None:
    """A named unit with no recognised server in it stands for itself."""
    if group.kind != "unit" or group.servers or not unit_graph.running(group.unit):
        return
    main = int(group.unit["MainPID"] or 0)
    owners = {pid: owner_of(pid) for pid in table}
    name, uid = group.owner.name, group.owner.uid
    pids = group.pids | {pid for pid, owner in owners.items() if name in (owner.name, owner.unit) and owner.uid == uid}
    if main:
        pids |= processes.descendants([main], table)
    if pids:
        group.add_server(server_at(main or min(pids), None, pids))


def add_dormant(owners: Owners) -> None:
    """Recognised servers that are down, with a socket that would start them, directly or through a proxy."""
    for uid in _managers() if systemd.booted() else ():
        with suppress(Failure):
            manager = Manager(uid)
            listening = filter(unit_graph.running, unit_graph.show(manager, ["*.socket"]))
            names = {name for facts in listening for name in unit_graph.related(facts, "Triggers")}
            served = unit_graph.show(manager, (name for name in sorted(names) if "@." not in name))
            proxies = (facts for facts in served if "proxy" in facts["ExecStart"])
            behind = {name for facts in proxies for name in unit_graph.related(facts, "Requires", "Wants", "BindsTo")}
            for facts in served + unit_graph.show(manager, (name for name in behind if name.endswith(".service"))):
                kind = recognise.kind_of_command(*recognise.program_of(unit_graph.command(facts)))
                if kind and not unit_graph.running(facts):
                    owners.unit(uid, facts).add_names(f"kind:{kind}")


def _managers() -> list[int | None]:
    """This account's first. Root also has every user's that runs."""
    if os.geteuid():
        return [uid for uid in (os.geteuid(), None) if uid is None or systemd.has_manager(uid)]
    users = (int(name) for name in files.list_folder("/run/user") if name.isdecimal())
    return [None, *(uid for uid in sorted(users) if uid and systemd.has_manager(uid))]
