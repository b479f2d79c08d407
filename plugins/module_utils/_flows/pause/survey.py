# SPDX-License-Identifier: GPL-3.0-or-later
"""Find the servers, their owners and their memory. Nothing here speaks to a server."""

from __future__ import annotations

import os
import re
from collections.abc import Collection

from ..._probe.access import variables
from ..._probe.model import Device, Snapshot
from ..._record.marker import marker_of
from ..._servers import recognise
from ..._system import processes
from ..._system.errors import bad_argument
from . import commands, hints, launchers, named, protecting
from .arguments import AUTO, Entry, Settings
from .group import Group, identities, port_of, server_at
from .measure import measure_all
from .owners import Owners
from .placing import place
from .target import OWN_WORK, Server, Target
from .tree import Tree


def find(
    settings: Settings, seen: Snapshot, hidden: Collection[str], paused_names: list[list[str]], warnings: list[str]
) -> list[Target]:
    """`paused_names` are those of what is paused already, which `servers` may name though it is not there."""
    tree, asked = Tree(), [entry for entry in settings.servers if entry.value != AUTO]
    scripted = [entry for entry in asked if entry.stop]
    for entry in scripted:
        commands.check(entry)
    servers = _recognised(tree)
    owners = Owners(tree, [entry for entry in asked if not entry.stop], {pid for one in servers for pid in one.pids})
    # Units come first: a server in a unit that was named belongs to that unit.
    are_units = [entry for entry in asked if named.add_unit(owners, entry, seen)]
    for server in servers:
        place(owners, server)
    if settings.exclusive:
        named.add_dormant(owners)
    unseen = []
    for entry in asked:
        known = [*(group.names_for(entry) for group in owners.groups.values()), *paused_names]
        is_paused = entry.stop and any(commands.name(entry) in names for names in paused_names)
        if entry.value in recognise.KINDS or is_paused or any(map(entry.matches, known)):
            continue
        if named.add_other(owners, entry) or entry in are_units:
            continue
        if entry.stop and named.may_run_unseen(entry):
            unseen.append(entry)
        else:
            warnings.append(_no_match(entry))
    for group in owners.groups.values():
        named.complete(group, tree)
        if settings.restricted:
            protecting.keep_to_servers(group, settings.servers)
    targets = [_target(group, owners, settings, [*seen.devices, *seen.siblings]) for group in owners.groups.values()]
    for entry in scripted:
        targets = _with_commands(targets, entry, settings, entry in unseen)
    return measure_all(targets, seen, hidden)


def _recognised(tree: Tree) -> list[Server]:
    """The outermost servers: llama-swap, not the llama-server that it runs, in a container or not."""
    kinds = {pid: kind for pid in tree.table if (kind := recognise.kind_of(pid))}
    families = {pid: tree.family(pid) for pid in kinds}
    workers = {member for pid, family in families.items() for member in family if member != pid}
    return [server_at(pid, kind, families[pid]) for pid, kind in kinds.items() if pid not in workers]


def _with_commands(targets: list[Target], entry: Entry, settings: Settings, unseen: bool) -> list[Target]:
    """Those that the item matches become one, since one command stops them all."""
    found = [target for target in targets if target.servers and not target.commands and entry.matches(target.names)]
    if not found and not unseen:
        return targets
    covering = commands.covering(entry, found, entry.value if entry.field == "name" else f"{entry.field} {entry.value}")
    if any(protected.matches(covering.names) for protected in settings.protect):
        covering = covering._replace(excluded="it is protected")
    return [*(target for target in targets if target not in found), covering]


def _no_match(entry: Entry) -> str:
    """A warning for what may just not be running now. A plain name that is not there is a mistake."""
    if entry.field not in ("process", "port") and not re.search(r"[*?]", entry.value):
        raise bad_argument("servers", hints.no_match(entry, "this host has no {what} {value!r}"))
    return f"servers: {hints.no_match(entry)}"


def _target(group: Group, owners: Owners, settings: Settings, devices: list[Device]) -> Target:
    entries = [entry for entry in settings.servers if entry.matches(group.names_for(entry))]
    excluded = _why_excluded(group, settings, bool(entries))
    reloading = [server for server in group.servers if server.api.reloads()]
    could_use = any(_can_reach(server, device) for server in reloading for device in devices)
    uid = processes.uid(group.servers[0].pid) if group.servers else group.owner.uid
    in_servers = {pid for server in group.servers for pid in server.pids}
    line = group.lines[0] if group.lines else None
    door = line.door if line and line.door and launchers.is_shell(line.door.pid) else None
    return Target(
        group.kind,
        group.key,
        group.label,
        group.owner,
        user=None if uid is None else processes.user_name(uid),
        servers=tuple(server._replace(entry=_entry_for(server, group, entries)) for server in group.servers),
        pids=frozenset(group.pids),
        others=identities(group.pids - in_servers),
        top=line.top if line else None,
        launcher=launchers.memo(owners.tree, group.lines, in_servers),
        shell=door.identity() if door else None,
        unit=group.unit,
        container=group.container,
        names=frozenset(group.names),
        named=any(entry.value not in recognise.KINDS for entry in entries),
        excluded=excluded,
        no_stop=group.no_stop,
        allow=group.allow,
        reloads=bool(reloading),
        could_use=could_use or not group.servers,  # with none, its socket would start one
    )


def _entry_for(server: Server, group: Group, entries: list[Entry]) -> Entry | None:
    """The one with its key or health URL, and not those of another server in the group."""
    other_kinds = {other.kind for other in group.servers} - {server.kind}
    for entry in entries:
        fits = entry.value not in other_kinds and (entry.field != "port" or entry.value == str(port_of(server)))
        if fits and (entry.key or entry.health_url):
            return entry
    return None


def _why_excluded(group: Group, settings: Settings, in_servers: bool) -> str | None:
    if group.is_own_work or any(marker_of(server.pid) is not None for server in group.servers):
        return OWN_WORK
    if settings.protect and (why := protecting.why_protected(group, settings.protect)):
        return why
    return "it is not in servers" if settings.restricted and not in_servers else None


def _can_reach(server: Server, device: Device) -> bool:
    root = f"/proc/{server.pid}/root"
    if device.nodes and os.path.isdir(f"{root}/dev") and not any(os.path.exists(root + node) for node in device.nodes):
        return False
    return variables.may_show(server.api.environment, device)
