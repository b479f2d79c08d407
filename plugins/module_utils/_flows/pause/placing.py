# SPDX-License-Identifier: GPL-3.0-or-later
"""Put a server in the group of its owner: a container, a unit, or itself."""

from __future__ import annotations

from ..._probe.owners import owner_of
from ..._system.errors import Failure
from . import containers
from .group import Group
from .owners import Owners
from .target import Server


def place(owners: Owners, server: Server) -> Group:
    owner = owner_of(server.pid)
    try:
        if owner.kind == "container":
            return containers.place(owners, server, owner)
        group = owners.unit_of(server.pid, owner) or owners.process(server, owner)
    except Failure as failure:
        group = owners.process(server, owner)
        group.forbid_stop(failure.msg)
    group.add_server(server)
    return group
