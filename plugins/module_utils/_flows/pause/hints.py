# SPDX-License-Identifier: GPL-3.0-or-later
"""The item of `servers` that would let us pause something, as YAML."""

from __future__ import annotations

import json
import os
import re

from ..._probe.owners import owner_of
from ..._servers.recognise import kind_of
from ..._steps.arrival import ports_of
from ..._system import processes
from .arguments import Entry
from .launchers import is_shell
from .names import process_name
from .target import Target

_COMMANDS = 'stop: "A COMMAND", start: "A COMMAND"'


def sentence(item: str) -> str:
    return f"set servers: [auto, {item}], or add that item to your list"


def no_match(entry: Entry, form: str = "no {what} here matches {value!r}") -> str:
    what = "server, unit, container or process" if entry.field == "name" else entry.field
    is_number = entry.field == "name" and entry.value.isdecimal()
    advice = f" A number is a pid. For a port, write {{port: {entry.value}}}." if is_number else ""
    return f"{form.format(what=what, value=entry.value)}.{advice}"


def unit(name: str, uid: int | None) -> str:
    user = "" if uid in (None, os.geteuid()) else f", user: {_scalar(processes.user_name(uid or 0))}"
    return f"{{unit: {_scalar(name)}{user}}}"


def launcher(pid: int) -> str:
    """By name, which lasts across a restore, unless that names others too."""
    name = process_name(pid)
    namesakes = (other for other in processes.pids() if other != pid and process_name(other) == name)
    return f"{{pid: {pid}}}" if is_shell(pid) or any(namesakes) else f"{{process: {_scalar(name)}}}"


def commands(target: Target) -> str | None:
    """For a server that only its owner knows how to stop and start."""
    for server in target.servers:
        port = server.api.address.port if server.api.address else None
        is_unique = server.kind and sum(kind_of(pid) == server.kind for pid in processes.pids()) == 1
        selector = f"port: {port}" if port else f"kind: {server.kind}" if is_unique else f"pid: {server.pid}"
        if name := server.api.environment.get("SUPERVISOR_PROCESS_NAME"):
            stop, start = (_scalar(f"supervisorctl {verb} {name}") for verb in ("stop", "start"))
            return f"{{{selector}, stop: {stop}, start: {start}}}" if re.fullmatch(r"[\w.-]+", name) else None
        return f"{{{selector}, {_COMMANDS}}}"
    return None


def listener(pid: int) -> str | None:
    """For a holder that is no recognised server, if it, a child or its parent listens."""
    owner, parent = owner_of(pid), next(processes.ancestors(pid), None)
    is_worker = parent is not None and parent.pid != 1 and processes.uid(parent.pid) == processes.uid(pid)
    ports = ports_of(processes.family([pid]))
    ports = ports or (ports_of({parent.pid}) if parent and is_worker else set())
    if ports and owner.kind == "container" and owner.name:
        user = "" if owner.uid in (None, os.geteuid()) else f", user: {_scalar(processes.user_name(owner.uid or 0))}"
        return f'{{container: "{owner.name[:12]}"{user}}}'
    return f"{{port: {min(ports)}}}" if ports else None


def _scalar(text: str) -> str:
    """Quoted, unless YAML is sure to read it as this text."""
    plain = re.fullmatch(r"[A-Za-z][\w.@-]{3,}", text) and text.lower() not in ("true", "false", "null")
    return text if plain else json.dumps(text)
