# SPDX-License-Identifier: GPL-3.0-or-later
"""Ask a server what it has, and whether its API can free that. Nothing is changed."""

from __future__ import annotations

from ..._servers import reach
from ..._servers.api import ServerError, checked_answers
from ..._servers.drain import Traffic
from ..._steps import serving
from .target import Answer, Server


def ask(server: Server) -> Answer:
    """After the first answer that fails, it is asked nothing more."""
    api, entry, problem = server.api, server.entry, None
    api.given_key = entry.key if entry else None
    reach.connect(api, server.pids, server.container)
    memo = serving.remember(server.kind, api, entry.health_url if entry else None)
    try:
        with checked_answers():
            serving.check_health(api, memo)
            memo["answered"] = bool(server.kind or memo["health_url"])
            memo["models"] = api.models()
    except ServerError as error:
        problem = str(error)
    traffic = Traffic(api, ask=not problem)
    busy = traffic.busy()
    counts_requests = not problem and not traffic.error
    if traffic.error and memo["models"] is None:
        problem = str(traffic.error)
    return Answer(memo, problem, busy, counts_requests)


def why_no_unload(servers: tuple[Server, ...], answers: tuple[Answer, ...], unified: bool) -> str | None:
    for server, answer in zip(servers, answers):
        if why := server.api.cannot_unload(unified):
            return why
        if answer.problem:
            return f"it {answer.problem}"
    return None if servers else "it is not running"
