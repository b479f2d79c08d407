# SPDX-License-Identifier: GPL-3.0-or-later
"""Put a checked run in the queue, or find it there. All of it is under the account's lock."""

from __future__ import annotations

import os
import time
from typing import Any, NamedTuple

from ..._lease import starting
from ..._record import documents, jobs, tickets, waiting, yields
from ..._record.record_types import FORMAT, Launcher
from ..._record.store import Store
from ..._record.ticket_types import Request
from ..._record.tickets import Ticket
from ..._system import clock, files, processes, wall
from ..._system.errors import Failure
from ..call import Call
from . import agenda


class Entry(NamedTuple):
    request: Request
    about: jobs.About
    secrets: dict[str, dict[str, Any]]  # by file name


def enter(call: Call, store: Store, entry: Entry, how: Launcher) -> str:
    """Returns the run's id."""
    known = tickets.of(store)
    same = next((ticket for ticket in known if _is_same_job(ticket, entry.request)), None)
    if same is None and len(known) >= tickets.MOST_TICKETS:
        advice = "Submit it when some have ended, or cancel some with the restore playbook."
        raise Failure("queue_full", f"This account has {len(known)} runs queued, which is the limit. {advice}")
    starting.ensure(store, how, call.warnings)
    try:
        return _amend(call, same, entry) if same else _add(call, store, entry)
    finally:
        tickets.wake_starter(store)


def _is_same_job(ticket: Ticket, request: Request) -> bool:
    is_open = not ticket.data["ending"] and waiting.goes_on(waiting.standing(ticket)[1])
    return is_open and (ticket.name, ticket.data["key"]) == (request["name"], request["key"])


def _add(call: Call, store: Store, entry: Entry) -> str:
    ticket = Ticket(
        store,
        {
            "format": FORMAT,
            "id": os.urandom(6).hex(),
            "number": max((one.data["number"] for one in tickets.scan(store)[0]), default=0) + 1,
            "submitted_at": clock.stamp(),
            **entry.request,
            "waits_for": None,
            "starts_at": None,
            "due_since": None,
            "retry_at": None,
            "false_starts": 0,
            "lease": None,
            "boot_id": processes.boot_id(),
            "turns": [],
            "told_of_trouble": False,
            "ending": None,
            "ended_in": None,
            "outbox": [],
        },
    )
    _write(ticket, entry)
    call.changed = True
    call.notice(f"The host has the run {ticket.id}.{_its_time(ticket)}")
    return ticket.id


def _its_time(ticket: Ticket) -> str:
    held, now = yields.current(ticket.store), time.time()
    end = now + tickets.seconds_until(held["until"]) if held and yields.holds_up(held, ticket) else now
    wait = agenda.first_chance(ticket.data, end)
    at = wait.until if wait and wait.until else end
    return f" Its time is {wall.show(at, now)}." if at > now else ""


def _amend(call: Call, same: Ticket, entry: Entry) -> str:
    """It keeps its place. Until it has started, it takes on the new settings."""
    call.result["attached"] = True
    advice = "No new one is queued: for that, give it another name or other variables."
    call.notice(f"The same job is queued already, as the run {same.id}. {advice}")
    request = entry.request.copy()
    if request["at_text"] == same.data["at_text"]:  # "01:00" still means the night that it meant
        request["at"] = same.data["at"]
    if request["patience"] == 0:  # a run that waits is not refused for that now
        request["patience"] = same.data["patience"]
    differs = any(value != same.data.get(field) for field, value in request.items())
    if same.data["lease"] or same.data["turns"]:
        call.warnings += ["That run has started, so it keeps the settings that it had."] if differs else []
    else:
        ticket = Ticket(same.store, {**same.data, **request, "waits_for": None})
        _write(ticket, entry)
        call.changed = differs
        call.notice(*([f"It has the new settings.{_its_time(ticket)}"] if differs else []))
    return same.id


def _write(ticket: Ticket, entry: Entry) -> None:
    try:
        os.makedirs(ticket.folder, 0o700, exist_ok=True)
        files.sync_folder(os.path.dirname(ticket.folder))
        files.write_slot(jobs.path(ticket.folder, ticket.id, "about"), entry.about)
        os.close(jobs.open_log(ticket.folder, ticket.id))
        for name, content in entry.secrets.items():
            documents.write_private(ticket.path(name), content)
    except OSError as error:
        raise documents.unwritable(ticket.folder, error) from error
    ticket.save()  # last: the starter removes a folder without it
