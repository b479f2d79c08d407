# SPDX-License-Identifier: GPL-3.0-or-later
"""What `protect` and a restricted `servers` keep from being paused, also as part of something else."""

from __future__ import annotations

import re
from collections.abc import Sequence
from contextlib import suppress

from ..._probe.model import Snapshot
from ..._probe.owners import owner_of
from ..._servers import recognise
from ..._steps.arrival import ports_of
from ..._system import processes
from ..._system.errors import Failure
from . import hints, named
from .arguments import Entry
from .group import Group
from .names import process_name, process_names, unit_names
from .owners import Owners
from .target import Server
from .tree import Tree


def why_protected(group: Group, protect: Sequence[Entry]) -> str | None:
    """Protecting a worker, or the unit that merely launched it, protects the server too."""
    related = set()
    for pid in group.pids:
        related |= {f"label:{process_name(pid)}", *process_names(pid)}
    for server in group.servers:
        if unit := owner_of(server.pid).name:
            related |= unit_names(unit)
    if not any(entry.matches(group.names_for(entry) | related) for entry in protect):
        return None
    if len(group.servers) > 1 and group.kind == "process" and not _is_named(group.servers[0], protect):
        for other in group.servers[1:]:
            if _is_named(other, protect):
                return f"it would stop together with {_shown(other)}, which is protected"
    return "it is protected"


def keep_to_servers(group: Group, servers: Sequence[Entry]) -> None:
    """A script is stopped with all its servers, so `servers` must name each of them, or the script."""
    if group.kind != "process" or len(group.servers) < 2:
        return
    launchers = {pid for line in group.lines for pid in line.launchers}
    if any(entry.matches(_names_of(launchers)) for entry in servers):
        return
    if other := next((server for server in group.servers if not _is_named(server, servers)), None):
        top = group.lines[0].top
        why = f"{process_name(top)} (pid {top}) launched it together with {_shown(other)}, which is not in servers"
        group.forbid_stop(why, hints.launcher(top))


def unmatched(protect: Sequence[Entry], seen: Snapshot) -> list[str]:
    """A warning for each item that names nothing here: a misspelt one protects nothing."""
    names = [entry for entry in protect if entry.value not in recognise.KINDS and not re.search(r"[*?]", entry.value)]
    if not names:
        return []
    owners = Owners(Tree(), [], set())
    missing = [entry for entry in names if not _exists(owners, entry, seen)]
    return [f"protect: {hints.no_match(entry)}" for entry in missing]


def _exists(owners: Owners, entry: Entry, seen: Snapshot) -> bool:
    with suppress(Failure):  # what cannot be asked may be there
        if entry.field == "port":
            return named.may_run_unseen(entry) or int(entry.value) in ports_of({one.pid for one in seen.holders})
        return named.add_unit(owners, entry, seen) or named.add_other(owners, entry)
    return True


def _is_named(server: Server, entries: Sequence[Entry]) -> bool:
    names = {f"kind:{server.kind}", f"label:{_shown(server)}", *_names_of(set(server.pids))}
    return any(entry.matches(names) for entry in entries)


def _names_of(pids: set[int]) -> set[str]:
    own = ({f"pid:{pid}", f"uid:{processes.uid(pid)}", *process_names(pid)} for pid in pids)
    return {f"port:{port}" for port in ports_of(pids)}.union(*own)


def _shown(server: Server) -> str:
    return f"{server.kind or process_name(server.pid)} (pid {server.pid})"
