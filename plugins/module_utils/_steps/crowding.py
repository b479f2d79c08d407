# SPDX-License-Identifier: GPL-3.0-or-later
"""How much of a held device is other people's. The daemon and the call that takes a hold must count alike."""

from __future__ import annotations

from .._probe.model import Device, Snapshot
from .._system.quantities import MIB

# Less than the context of someone who is just starting.
TOLERANCE = 256 * MIB
_DESKTOP_SHARE = 0.05
_WORKER = "gpulease-hold"


def others(seen: Snapshot, device: Device, ours: int) -> int:
    """By subtraction, since a colleague's process may be hidden from us. A desktop comes and goes, and is left out."""
    users = seen.users_of(device.id)
    used = sum(one.bytes_on([device.id]) for one in users) if device.keeps_freed else device.used_bytes or 0
    used += sum(one.ram for one in users if one.computes and one.name != _WORKER)  # such as managed weights
    drawn = sum(one.bytes_on([device.id]) for one in users if not one.computes)
    return max(0, used - ours - min(drawn, int((device.total_bytes or 0) * _DESKTOP_SHARE)))
