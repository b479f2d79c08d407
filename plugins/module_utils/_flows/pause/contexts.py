# SPDX-License-Identifier: GPL-3.0-or-later
"""Exclusive compute mode: while another process has a context on a device, however small, no job can use it. Pure."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from ..._probe.model import Device, Holder, Snapshot
from ..._system.errors import Failure
from ..._system.text import listed

# It has the one context on behalf of any number of clients.
_MPS_SERVER = "nvidia-cuda-mps"


def has_one(holder: Holder, device_id: str) -> bool:
    return holder.computes and device_id in holder.memory


def single(seen: Snapshot) -> list[Device]:
    shared = [holder for holder in seen.holders if (holder.name or "").startswith(_MPS_SERVER)]
    return [one for one in seen.devices if one.single_context and not any(mps.uses_any([one.id]) for mps in shared)]


def others(seen: Snapshot, ours: Collection[int]) -> list[tuple[Device, Holder]]:
    """The contexts that are not those of these processes. Any of them that has a device open can be its unknown pid."""
    found = []
    for device in single(seen):
        may_be_ours = any(holder.pid in ours for holder in seen.may_hold(device))
        for holder in seen.holders:
            if has_one(holder, device.id) and not (holder.pid in ours if holder.identity else may_be_ours):
                found.append((device, holder))
    return found


def refusal(left: list[tuple[Device, Holder]], seen: Snapshot, whys: Mapping[int, str], outcome: str) -> Failure:
    """`whys` says by pid why a process is left."""
    lines = []
    for device, holder in left:
        suspects = [] if holder.identity else seen.may_hold(device)
        why = next((whys[one.pid] for one in (holder, *suspects) if one.identity and one.pid in whys), None)
        perhaps = f", which may be {listed(f'{one.name} (pid {one.pid})' for one in suspects)}" if suspects else ""
        lines.append(
            f"No job can start on {device.label}: it is in exclusive compute mode, and is used by "
            f"{holder.describe(seen.pool_of(device))}{perhaps}{f', left because {why}' if why else ''}."
        )
    advice = "End that process, name it in servers, choose other devices, or have root run nvidia-smi -c DEFAULT."
    return Failure("blocked", "\n".join([*lines, f"{outcome} {advice}"]))
