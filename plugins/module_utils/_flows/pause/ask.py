# SPDX-License-Identifier: GPL-3.0-or-later
"""Ask a server what it has, and whether its API can free that. Nothing is changed."""

from __future__ import annotations

from ..._servers import reach
from ..._servers.api import Api, ServerError, checked_answers
from ..._servers.drain import Traffic
from ..._servers.model import ServerMemo
from ..._steps import serving
from .target import Answer, Server


def ask(server: Server) -> Answer:
    """After the first answer that fails, it is asked nothing more."""
    api, entry, problem = server.api, server.entry, None
    api.given_key = entry.key if entry else None
    health_url = entry.health_url if entry else None
    listeners = reach.candidates(api, set(server.pids))
    memo = serving.remember(server.kind, api, health_url)
    try:
        serving.find_healthy(api, memo, listeners, server.container)
    except ServerError as error:
        problem = str(error)
    memo = serving.remember(server.kind, api, health_url)  # now with its socket
    if not problem:
        memo["answered"] = bool(server.kind or health_url)
        try:
            memo = with_what_it_has(memo, api)
        except ServerError as error:
            problem = str(error)
    traffic = Traffic(api, ask=not problem)
    busy = traffic.busy()
    counts_requests = not problem and not traffic.error
    if traffic.error and memo["models"] is None:
        problem = str(traffic.error)
    return Answer(memo, problem, busy, counts_requests)


def with_what_it_has(memo: ServerMemo, api: Api) -> ServerMemo:
    with checked_answers():
        memo = {**memo, "models": api.models()}
        if settings := api.settings():
            memo["settings"] = settings
    return memo


def why_no_unload(servers: tuple[Server, ...], answers: tuple[Answer, ...], unified: bool) -> str | None:
    for server, answer in zip(servers, answers):
        if why := server.api.cannot_unload(unified):
            return why
        if answer.problem:
            return f"it {answer.problem}"
        try:
            with checked_answers():
                if danger := server.api.unload_danger():
                    return danger
        except ServerError as error:
            return f"it {error}"
    return None if servers else "it is not running"
