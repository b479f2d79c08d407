# SPDX-License-Identifier: GPL-3.0-or-later
"""Put a server in the group of its owner: a unit, a container, its launcher, or itself."""

from __future__ import annotations

from ..._probe.owners import owner_of
from ..._system.errors import Failure
from . import containers, launchers
from .group import Group
from .owners import Owners
from .target import Server


def place(owners: Owners, server: Server) -> Group:
    owner = owner_of(server.pid)
    try:
        if owner.kind == "container":
            server = containers.locate(owners.tree, server, owner)
        if server.home and server.container:
            group = containers.place(owners, server, server.home, server.container)
        else:
            line = launchers.line_of(owners.tree, server.pid)
            group = owners.unit_of(server, line) or owners.process(server, line)
    except Failure as failure:
        group = owners.alone(server)
        group.forbid_stop(failure.msg, failure.details.get("allow"))
        if server.home:
            group.add_container(server.home, set(), is_own_work=False)
    group.add_server(server)
    return group
