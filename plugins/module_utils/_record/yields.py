# SPDX-License-Identifier: GPL-3.0-or-later
"""An account's yield. It is no part of a ticket, so it outlasts the run that it interrupted."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import cast

from .._system import files
from . import documents, tickets
from .schema import wrong_field
from .store import Store
from .ticket_types import YieldFile


def current(store: Store) -> YieldFile | None:
    stored = files.read_slot(_path(store))
    if wrong_field(stored, YieldFile) or tickets.seconds_until(stored["until"]) <= 0:
        return None
    return cast(YieldFile, stored)


def open_to(held: YieldFile | None, run_id: str, device_ids: Sequence[str]) -> list[str]:
    """Those of the devices on which the run may start."""
    if held is None:
        return list(device_ids)
    if held["devices"] is None or run_id in held["runs"]:
        return []
    return [device_id for device_id in device_ids if device_id not in held["devices"]]


def holds_up(held: YieldFile | None, ticket: tickets.Ticket) -> bool:
    wanted = ticket.data["devices"]
    return len(open_to(held, ticket.id, wanted)) < (ticket.data["pick"] or len(wanted))


def write(store: Store, held: YieldFile) -> None:
    """Under the lock."""
    tickets.wake_starter(store)  # first, in case we die. Its look waits for the lock
    try:
        documents.write_private(_path(store), held)
    except OSError as error:
        raise documents.unwritable(store.folder, error) from error


def end(store: Store) -> None:
    """Under the lock."""
    tickets.wake_starter(store)
    files.remove(_path(store))


def drop_if_over(store: Store) -> None:
    """Under the lock."""
    if current(store) is None:
        files.remove(_path(store))


def _path(store: Store) -> str:
    return os.path.join(store.folder, "yield.json")
