# SPDX-License-Identifier: GPL-3.0-or-later
"""Send a ticket's notices, in a process that nothing waits for. A message never has the URL's path or password."""

from __future__ import annotations

import base64
import json
import os
import re
import time
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import unquote, urlsplit

from ..._lease import settling
from ..._record import documents, jobs, tickets
from ..._record.lease import load
from ..._record.tickets import Ticket
from ..._system import commands, files, http, paths
from ..._system.errors import Failure, bad_argument
from ..._system.isolation import isolated
from .. import options

TIMEOUT = 10.0
# Before each try, in seconds.
_PAUSES = (0, 5, 60)
# ntfy then shows the title and the message, and not the JSON. Others ignore these.
_FOR_NTFY = {"X-Template": "yes", "X-Title": "{{.title}}", "X-Message": "{{.message}}"}
_WITH_MESSAGE_AS_INPUT = ["/bin/sh", "-c", 'printf "%s\\n" "$GPULEASE_MESSAGE" | "$@"', "gpulease-notify"]


def parse(value: object) -> dict[str, Any] | None:
    if options.blank(value) or value == []:
        return None
    if isinstance(value, str) and re.match(r"\s*\w+://", value):
        with suppress(ValueError):
            parts = urlsplit(value.strip())
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and len(value.split()) == 1:
                return {"url": value.strip()}
        raise bad_argument("notify", "that is not an HTTP URL. Write it like https://ntfy.example.org/topic.")
    is_script = isinstance(value, str) and not re.fullmatch(r'\s*\[".*"\s*\]\s*', value, re.DOTALL)
    words = ["/bin/sh", "-c", options.text(value, "notify")] if is_script else options.words(value, "notify")
    program = paths.expanded(str(value).split()[0] if is_script else words[0])
    is_plain = not is_script or re.fullmatch(r"[\w./:@%+-]+(\?\S*)?", program)  # else only the shell knows what it runs
    if is_plain and not commands.run(["/bin/sh", "-c", 'cd; command -v -- "$0"', program]).ok:
        raise bad_argument("notify", "it is no URL, which begins with https://, and the host has no such program.")
    return {"command": words if is_script else [program, *words[1:]]}


def send_all(ticket: Ticket) -> None:
    """Each try is counted before it is made, so that they end even if this process keeps dying."""
    store, run_id = ticket.store, ticket.id
    problem: str | None = "its sender died"
    while True:
        with store.locked():
            current = tickets.load(store, run_id)
            if current is None or not current.data["outbox"]:
                return
            notice = current.data["outbox"][0]
            if problem is None or notice["tries"] >= len(_PAUSES):
                _drop_first(current, problem)
                problem = "its sender died"
                continue
            notice["tries"] += 1
            current.save()
        time.sleep(_PAUSES[notice["tries"] - 1])
        problem = _send(tickets.secret(ticket, tickets.NOTIFY), notice["body"])


def _drop_first(ticket: Ticket, problem: str | None) -> None:
    if problem:
        _warn(ticket, f"The notice could not be sent in {len(_PAUSES)} tries: {problem}.")
    del ticket.data["outbox"][0]
    ticket.save()
    settling.discard_if_done(ticket)


def _warn(ticket: Ticket, warning: str) -> None:
    if not ticket.data["ended_in"]:
        ticket.say(warning)
        return
    folder = os.path.join(ticket.store.folder, "leases", ticket.data["ended_in"])
    jobs.say_in(folder, ticket.id, warning)
    with suppress(OSError, Failure):
        if lease := load(folder):
            lease.note(warning)
            lease.save()
        elif receipt := ticket.store.receipt(folder):
            with files.keeping_time(folder):
                receipt["warnings"].append(warning)
                documents.write_private(os.path.join(folder, documents.RECEIPT), receipt)


def _send(target: dict[str, Any], body: dict[str, Any]) -> str | None:
    """Returns what went wrong."""
    if "url" not in target:
        told = {"GPULEASE_TITLE": body["title"], "GPULEASE_MESSAGE": body["message"], "GPULEASE_JSON": json.dumps(body)}
        argv = [*_WITH_MESSAGE_AS_INPUT, *target["command"]]
        code = commands.run(argv, timeout=TIMEOUT, env={**target["env"], **told}, folder=paths.home()).code
        return None if code == 0 else f"its command {f'exited with {code}' if code else f'took over {TIMEOUT:g}s'}"
    try:  # in a child, since looking up a name has no time limit
        post = partial(_post, target["url"], body)
        return isolated(post, timeout=TIMEOUT + 1, reason="unreachable", what="The notice") or None
    except Failure:
        return f"{urlsplit(target['url']).hostname} did not answer within {TIMEOUT:g}s"


def _post(url: str, body: dict[str, Any]) -> str:
    parts = urlsplit(url)
    tls, headers = parts.scheme == "https", {**_FOR_NTFY, "User-Agent": "gpulease"}
    if parts.username is not None:
        login = f"{unquote(parts.username)}:{unquote(parts.password or '')}"
        headers["Authorization"] = f"Basic {base64.b64encode(login.encode()).decode()}"
    if parts.port is None:
        headers["Host"] = parts.netloc.rpartition("@")[2]
    address = http.Address(parts.hostname or "", parts.port or (443 if tls else 80), tls, verify=True)
    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    try:
        answer = http.request(address, "POST", path, body=json.dumps(body).encode(), headers=headers, timeout=TIMEOUT)
    except http.NoAnswer as error:
        return f"{parts.hostname} {error}"
    return "" if 200 <= answer.status < 300 else f"{parts.hostname} answered with status {answer.status}"
