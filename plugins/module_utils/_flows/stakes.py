# SPDX-License-Identifier: GPL-3.0-or-later
"""What the claims come to on one device."""

from __future__ import annotations

from typing import NamedTuple

from .._probe.devices import siblings
from .._probe.model import Device
from .._record.neighbours import Neighbour
from .._system.quantities import show_size


class Stake(NamedTuple):
    """What one lease has in a device's memory."""

    neighbour: Neighbour
    need: int | None
    owed: int

    @property
    def size(self) -> int:
        """Its work ends before its servers return, so it never wants both."""
        return max(self.need or 0, self.owed)

    def __str__(self) -> str:
        parts = [f"needs {show_size(self.need)}"] if self.need else []
        parts += [f"owes paused servers {show_size(self.owed)}"] if self.owed else []
        wants = f", which {' and '.join(parts)}" if parts else ""
        return f"{self.neighbour.label} ({self.neighbour.until}){wants}"


def stakes(others: list[Neighbour], device: Device) -> list[Stake]:
    pool = [one.id for one in siblings([device]) if one.pool == device.pool]
    found = []
    for other in others:
        if shares := [share for key, share in other.claim["devices"].items() if key in pool]:
            needs = [share["need"] for share in shares if share["need"] is not None]
            found.append(Stake(other, sum(needs) if needs else None, sum(share["owed"] for share in shares)))
    return found
