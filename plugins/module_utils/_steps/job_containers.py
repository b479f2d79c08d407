# SPDX-License-Identifier: GPL-3.0-or-later
"""The containers that a process job runs with `docker run`. They are the daemon's children, so they outlive it."""

from __future__ import annotations

import json
import os
import time
from collections.abc import Iterable, Mapping
from datetime import datetime, timezone
from typing import Any

from .._record.jobs import JobContainer
from .._system import clock, commands, processes
from .._system.errors import Failure

_ASK_TIMEOUT = 10.0
# These choose the daemon.
_SETTINGS = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")


def find(pids: Iterable[int]) -> list[JobContainer]:
    """Those that a client among `pids` is attached to. If the evidence fits more than it should, none is taken."""
    clients: dict[tuple[str, ...], list[processes.Stat]] = {}
    for process in filter(None, map(processes.stat, pids)):
        if process.name == "docker" and (words := _run_arguments(processes.argv(process.pid))):
            clients.setdefault(tuple(words), []).append(process)
    found: list[JobContainer] = []
    for arguments, alike in clients.items():
        variables = processes.environment(alike[0].pid) or {}
        settings = {name: variables[name] for name in _SETTINGS if name in variables}
        since = time.time() - (clock.now() - min(process.started for process in alike))
        fitting = [one["Id"] for one in _running(settings) if fits(one, list(arguments), since)]
        if len(fitting) <= len(alike):
            found += [{"id": container_id, "settings": settings} for container_id in fitting]
    return found


def fits(facts: Mapping[str, Any], arguments: list[str], since: float) -> bool:
    """Whether a client with these arguments after `run`, started at this Unix time, made that container."""
    config = facts["Config"]
    seconds, _dot, fraction = facts["Created"].rstrip("Z").partition(".")
    created = datetime.fromisoformat(seconds).replace(tzinfo=timezone.utc).timestamp()
    if created + (float(f"0.{fraction}") if fraction.isdigit() else 0) < since:
        return False
    for at in (at for at, word in enumerate(arguments) if word == config["Image"]):
        options = [part for word in arguments[:at] for part in word.split("=", 1)]
        name = dict(zip(options, options[1:])).get("--name")
        command = arguments[at + 1 :]
        if name in (None, facts["Name"].lstrip("/")) and command in ([], config["Cmd"]):
            return bool(name or config["AttachStdout"] or config["AttachStderr"])
    return False


def stop(containers: list[JobContainer], grace: float) -> None:
    """They are not removed: that is for their own --rm."""
    deadline = clock.now() + grace
    for one in containers:
        left = max(0, round(deadline - clock.now()))
        output = _docker(one["settings"], "stop", "-t", str(left), "--", one["id"], timeout=left + 30)
        if not output.ok and "no such container" not in output.err.lower():
            raise Failure(
                "engine_failed", f"docker did not stop {one['id'][:12]}, which the job ran: {output.complaint}"
            )


def _run_arguments(argv: list[str]) -> list[str]:
    """Empty for another command, or if an option before it could have chosen another daemon."""
    words = argv[2:] if argv[1:2] == ["container"] else argv[1:]
    return words[1:] if words[:1] == ["run"] and os.path.basename(argv[0]) == "docker" else []


def _running(settings: dict[str, str]) -> list[dict[str, Any]]:
    ids = _docker(settings, "ps", "--quiet", "--no-trunc").out.split()
    try:
        return list(json.loads(_docker(settings, "container", "inspect", "--", *ids).out)) if ids else []
    except ValueError:
        return []


def _docker(settings: dict[str, str], *args: str, timeout: float = _ASK_TIMEOUT) -> commands.Output:
    return commands.run(["docker", *args], timeout=timeout, env={**commands.clean_environment(), **settings})
