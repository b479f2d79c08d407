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
from .tree import Tree

_LONGEST_SCRIPT = 64 << 10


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


def add_other(owners: Owners, entry: Entry) -> bool:
    """Whether a container or process of that name exists."""
    pids, table = [], owners.tree.table
    if entry.field == "port":
        wanted = {one.inode for one in sockets.listeners(os.getpid()) if str(one.port) == entry.value}
        pids = [pid for pid in table if wanted and table[pid].ppid and wanted & sockets.inodes([pid])]
    elif entry.field in ("name", "process", "pid"):
        pids = [pid for pid in table if entry.matches({f"pid:{pid}", f"uid:{processes.uid(pid)}", *process_names(pid)})]
    pids = [pid for pid in pids if processes.argv(pid)]
    for pid in pids:
        taken = next((group for group in owners.groups.values() if pid in group.pids), None)
        if taken or not any(parent.pid in pids for parent in processes.ancestors(pid)):
            group = taken or place(owners, server_at(pid, None, owners.tree.family(pid)))
            group.add_names(f"{'label' if entry.field == 'name' else entry.field}:{entry.value}")
    if pids or entry.field not in ("name", "container") or not re.fullmatch(r"[\w.-]+", entry.value):
        return bool(pids)
    found = containers.named(owners, entry.value, entry.uid)
    if isinstance(found, Group):
        found.add_names(f"container:{entry.value}")
    return bool(found)


def may_run_unseen(entry: Entry) -> bool:
    """For an item with commands that matches nothing. A name can be just a label, and a port another user's."""
    ports = {str(one.port) for one in sockets.listeners(os.getpid())}
    return (
        entry.value in ports if entry.field == "port" else entry.field == "name" and not re.search(r"[*?]", entry.value)
    )


def complete(group: Group, tree: Tree) -> None:
    """A named unit with no recognised server in it stands for itself."""
    if group.kind != "unit" or group.servers or not unit_graph.running(group.unit):
        return
    main = int(group.unit["MainPID"] or 0)
    owners = {pid: owner_of(pid) for pid in tree.table}
    name, uid = group.owner.name, group.owner.uid
    pids = group.pids | {pid for pid, owner in owners.items() if name in (owner.name, owner.unit) and owner.uid == uid}
    pids = tree.family(*pids, *filter(None, [main]))
    if pids:
        group.add_server(server_at(main or min(pids), None, pids))


def add_dormant(owners: Owners) -> None:
    """Recognised servers that are down, with a socket that would start them: directly, or as what its service needs."""
    for uid in _managers() if systemd.booted() else ():
        with suppress(Failure):
            manager = Manager(uid)
            listening = filter(unit_graph.running, unit_graph.show(manager, ["*.socket"]))
            names = {name for facts in listening for name in unit_graph.related(facts, "Triggers")}
            seen: set[str] = set()
            while names := {name for name in names - seen if name.endswith(".service") and "@." not in name}:
                seen |= names
                down = [facts for facts in unit_graph.show(manager, sorted(names)) if not unit_graph.running(facts)]
                for facts in down:
                    if kind := _kind_started_by(unit_graph.command(facts)):
                        owners.unit(uid, facts).add_names(f"kind:{kind}")
                names = {name for facts in down for name in unit_graph.related(facts, "Requires", "Wants", "BindsTo")}


def _kind_started_by(words: list[str]) -> str | None:
    """Behind `env`, `uv run` or an engine too, and in the script that a unit runs."""
    for script in (word for word in words[:2] if os.path.isfile(word) and os.path.getsize(word) < _LONGEST_SCRIPT):
        if (text := files.read_text(script) or "").startswith("#!") or script.endswith(".sh"):
            words = [*words, *re.sub(r"(?m)#.*$", "", text).split()]
    bare = [word.strip("\"'") for word in words]
    commands = (recognise.program_of(bare[at : at + 8]) for at in range(len(bare)))
    return next(filter(None, (recognise.kind_of_command(*command) for command in commands)), None)


def _managers() -> list[int | None]:
    """This account's first. Root also has every user's that runs."""
    if os.geteuid():
        return [uid for uid in (os.geteuid(), None) if uid is None or systemd.has_manager(uid)]
    users = (int(name) for name in files.list_folder("/run/user") if name.isdecimal())
    return [None, *(uid for uid in sorted(users) if uid and systemd.has_manager(uid))]
