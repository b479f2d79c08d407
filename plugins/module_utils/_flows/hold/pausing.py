# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold pauses nothing. This is what it says of the LLM servers that have the memory."""

from __future__ import annotations

import shlex
from math import ceil

from ..._probe.model import Device, Snapshot
from ..._record.marker import marker_of
from ..._servers.recognise import server_of
from ..._system.quantities import GIB, MIB, show_duration
from ..._system.text import listed
from ..pick import pausable


def servers_on(seen: Snapshot, device: Device) -> tuple[str, int]:
    """The kinds of those that this account could pause, and what they have. What no driver explains may be theirs."""
    suspects = seen.may_hold(device)
    there = (one for one in seen.holders if seen.held([one], device) or one in suspects)
    servers = [one for one in there if pausable(one) and marker_of(one.pid) is None]
    hidden = seen.hidden(device) if any(one in suspects for one in servers) else 0
    return listed(sorted({str(server_of(one.pid)) for one in servers})), seen.held(servers, device) + hidden


def how(lease: str, devices: list[Device], need: int | None, ttl: float, state_dir: str | None) -> str:
    """The pause must be in the hold's lease, since an account's leases keep each other off a device."""
    settings = {
        "name": lease,
        "devices": ",".join(one.id if one.index is None else str(one.index) for one in devices),
        "need": need and (f"{ceil(need / MIB)}MiB" if need % GIB else f"{need // GIB}GiB"),
        "ttl": show_duration(ttl),
        "state_dir": state_dir,
    }
    words = " ".join(f"pause_{name}={shlex.quote(value)}" for name, value in settings.items() if value)
    return f'Run the pause playbook with -e "{words}", then hold again. The restore playbook ends both.'
