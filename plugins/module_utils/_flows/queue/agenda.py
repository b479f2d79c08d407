# SPDX-License-Identifier: GPL-3.0-or-later
"""Which waiting run may try to start, and what the others wait for. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._record.ticket_types import Request
from ..._system import wall

# A turn is not begun for less running time than this.
LEAST_TURN = 10.0
# Between the SIGKILL at the end of the grace, and the end of the window.
_MARGIN = 1.0
# A start that the host has slept through by more would take its servers away at an hour that nobody chose.
LATEST_START = 3600.0


class Wait(NamedTuple):
    what: str  # completes "It waits for"
    until: float | None = None  # Unix time, if it is for a time
    is_passing: bool = False  # it will be over soon, so even a run that does not queue waits


class Holder(NamedTuple):
    """One of the account's leases."""

    name: str
    devices: Sequence[str]
    wait: Wait
    is_for_next_run: bool  # only a hold or a pause keeps it, so the next run of its name takes it over


def lead(grace: float) -> float:
    """How long before its window's end a job gets SIGTERM."""
    return grace + _MARGIN


def window_at(request: Request, at: float) -> tuple[float, float] | None:
    """The first of its windows with room for a turn."""
    if not request["window"]:
        return None
    return wall.Window(*request["window"]).first_with(lead(request["grace"]) + LEAST_TURN, at)


def first_chance(request: Request, now: float) -> Wait | None:
    """None if its start time and its window let it start now."""
    at = max(now, request["at"] or now)
    window = window_at(request, at)
    if window and request["window"] and window[0] > at:
        return Wait(f"its window, {wall.Window(*request['window'])}, which opens at {wall.show(window[0])}.", window[0])
    return Wait(f"its start time, {wall.show(at)}.", at) if at > now else None


def has_missed_its_start(request: Request, planned: float | None, now: float) -> bool:
    """For a run that is first seen to be due only now. A yield may have `planned` it for later than its own time.

    One with a window just waits for the next.
    """
    at = request["at"]
    return not request["window"] and at is not None and now - max(at, planned or at) > LATEST_START


class Line:
    """One pass over the runs that are due, in order."""

    def __init__(self, leases: Sequence[Holder], yielded: Mapping[str, Wait], resuming: Mapping[str, str]) -> None:
        """`yielded` is by device. `resuming` has, by name, the id of a run that is between two turns."""
        self.leases, self.yielded, self.resuming = list(leases), yielded, resuming
        self._ahead_by_device: dict[str, Wait] = {}
        self._ahead_by_name: dict[str, Wait] = {}

    def obstacle(self, run_id: str, request: Request) -> Wait | None:
        if (other := self.resuming.get(request["name"], run_id)) != run_id:
            return Wait(f"the run {other}, which has its name, to finish.")
        taken = self._taken(request)
        if len(self.open_to(request)) < (request["pick"] or len(request["devices"])):
            return next(taken[device] for device in request["devices"] if device in taken)
        same_name = (one.wait for one in self.leases if one.name == request["name"] and not one.is_for_next_run)
        return self._ahead_by_name.get(request["name"]) or next(same_name, None)

    def open_to(self, request: Request) -> list[str]:
        taken = self._taken(request)
        return [device for device in request["devices"] if device not in taken]

    def keep_place(self, run_id: str, request: Request) -> None:
        """It cannot start, and nobody behind it gets what it wants. But not behind a run that may sleep for days."""
        if self.resuming.get(request["name"], run_id) == run_id:
            wait = self._ahead_by_name[request["name"]] = Wait(f"the run {run_id}, which is ahead of it.")
            self._ahead_by_device.update(dict.fromkeys(request["devices"], wait))

    def _taken(self, request: Request) -> dict[str, Wait]:
        others = (one for one in self.leases if one.name != request["name"] or not one.is_for_next_run)
        leased = {device: one.wait for one in others for device in one.devices}
        return {**leased, **self._ahead_by_device, **self.yielded}
