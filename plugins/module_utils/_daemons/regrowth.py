# SPDX-License-Identifier: GPL-3.0-or-later
"""After a job, a hold grows back only where nobody has moved in. It would take what their work is about to need."""

from __future__ import annotations

import math
from contextlib import suppress

from .._record.holds import SLACK, Report
from .._record.step_types import HoldStep
from .._system import clock
from .._system.errors import Failure
from .._system.isolation import isolated

_SOONEST, _LATEST = 0.1, 10.0


class Regrowth:
    def __init__(self) -> None:
        self.crowded: set[str] = set()  # ids of the devices where it may not grow
        self.next_look = math.inf
        self._attempts: dict[str, int] = {}  # of the goals that were lent, and are not whole again
        self._since = 0.0

    def follow(self, step: HoldStep, lent: list[str], reports: dict[str, Report]) -> None:
        goals = step["goals"]
        self._attempts.update({key: goals[key]["attempt"] for key in lent if "beside" in goals[key]})
        short = {}
        for key, attempt in list(self._attempts.items()):
            goal, held = goals.get(key), reports.get(key, {}).get("held", 0)
            if key in lent:
                continue
            if goal is None or goal["attempt"] != attempt or held >= (goal["bytes"] or math.inf) - SLACK:
                del self._attempts[key]  # a new call has looked for itself
            else:
                short[key] = held + (goal["context"] if reports.get(key, {}).get("bound") else 0)
        if not short:
            self.crowded, self.next_look = set(), math.inf
            return
        if self.next_look == math.inf:
            self._since = self.next_look = clock.now()
        if clock.now() >= self.next_look:
            self.crowded = set(short)
            with suppress(Failure):
                self.crowded = set(_look(step, short))
            # At first it is mostly the job's own memory, which is draining.
            self.next_look = clock.now() + min(_LATEST, max(_SOONEST, (clock.now() - self._since) / 4))
        self.crowded &= set(short)


def _look(step: HoldStep, ours: dict[str, int]) -> list[str]:
    def in_child() -> list[str]:  # which keeps the probe out of the daemon's memory
        from .._probe.snapshot import snapshot
        from .._record.marker import marker_of
        from .._steps import crowding

        seen, crowded = snapshot(list(ours)), []
        for device in seen.devices:
            workers = [one for one in seen.users_of(device.id) if marker_of(one.pid) == step["id"]]
            held = max(ours[device.id], sum(one.bytes_on([device.id]) for one in workers))
            if crowding.others(seen, device, held) > step["goals"][device.id]["beside"] + crowding.TOLERANCE:
                crowded.append(device.id)
        return crowded

    return list(isolated(in_child, timeout=60, reason="probe_failed", what="The hold's look"))
