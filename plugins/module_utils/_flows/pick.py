# SPDX-License-Identifier: GPL-3.0-or-later
"""Choose devices on a shared host, preferring those that disturb nobody."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from .._probe import apu, attachments
from .._probe.model import Device, Holder, Snapshot
from .._probe.selection import worth_using
from .._servers.recognise import server_of
from .._system.errors import Failure, bad_argument
from .._system.quantities import Size, parse_size, show_size
from .._system.text import counted, listed
from . import options

# With no amount asked for, a device counts as unused up to this share, which leaves room for a desktop.
_UNUSED_SHARE = 0.05
_YES_OR_NO = {"true": True, "yes": True, "false": False, "no": False}
_KEPT, _ALONE, _BESIDE_OTHERS, _AFTER_PAUSING = range(4)


class PickRequest(NamedTuple):
    count: int  # type: ignore[assignment]
    free: Size | None
    pause: bool = True  # whether an LLM server's memory counts as obtainable

    def __str__(self) -> str:
        devices = counted(self.count, "device")
        return f"{devices} with {self.free} free" if self.free else f"{devices} that nobody uses"


def parse(value: object) -> PickRequest | None:
    if options.blank(value):
        return None
    fields = value if isinstance(value, dict) else {"count": value}
    count = str(fields.get("count", 1)).strip()
    pause = _YES_OR_NO.get(str(fields.get("pause", True)).strip().lower())
    countable = re.fullmatch(r"[0-9]{1,4}", count) and 0 < int(count) <= options.MOST_ITEMS
    if set(fields) - {"count", "free", "pause"} or not countable or pause is None:
        wrong = value if countable else fields.get("count")
        raise bad_argument("pick", f"{wrong!r} is not a count, nor like {{count: 2, free: 40GiB}}.")
    free = None if options.blank(fields.get("free")) else parse_size(fields["free"], "pick.free")
    return PickRequest(int(count), free, pause)


def mounted(seen: Snapshot) -> dict[str, str]:
    """The Ascend chips that look idle, but that a container has claimed by mounting them."""
    idle = [chip for chip in attachments.exclusive(seen.devices) if not any(map(pausable, seen.users_of(chip.id)))]
    found = attachments.running(idle) if idle else []
    return {chip.id: f"the container {one.name}" for one in found for chip in idle if chip.id in one.devices}


def pausable(holder: Holder) -> bool:
    return bool(holder.identity and os.geteuid() in (0, holder.uid, holder.owner.uid) and server_of(holder.pid))


def choose(
    request: PickRequest,
    seen: Snapshot,
    claimed: Mapping[str, str],
    can_pause: Callable[[Holder], bool],
    ours: Mapping[str, bool] | None = None,
) -> list[Device]:
    """`claimed` names what has each taken device. A job cannot span vendors, so neither does the choice.

    `ours` has the devices that the lease has already, and for each whether its hold is whole.
    """
    ours = ours or {}
    fitting = [device for device in worth_using(seen.devices) if _large_enough(device, request)]
    if all(len(group) < request.count for group in _by_vendor(fitting)):
        sizes = listed(f"device {one.index} with {show_size(one.total_bytes)}" for one in worth_using(seen.devices))
        sharing = " Some of them share one memory." if any(device.pool_id for device in fitting) else ""
        if worth_using(seen.devices) != seen.devices:
            sharing += " Its small integrated GPU is used only if it is named."
        advice = "".join(map(apu.limit_advice, worth_using(seen.devices)))
        raise Failure("no_device", f"This host can never offer {request}. It has {sizes}.{sharing}{advice}")
    ranks = {}
    for device in fitting:
        rank = _rank(request, seen, device, can_pause)
        if ours.get(device.id) and (rank or not request.free):
            ranks[device.id] = (False, _KEPT, False, 0)
        elif rank and device.id not in claimed:
            ranks[device.id] = (device.health is not None, rank[0], device.id not in ours, rank[1])
    ranked = sorted((device for device in fitting if device.id in ranks), key=lambda device: ranks[device.id])
    choices = [group[: request.count] for group in _by_vendor(ranked) if len(group) >= request.count]
    if choices:
        return sorted(min(choices, key=lambda group: ranks[group[-1].id]), key=lambda device: device.index or 0)
    obstacles = listed(_obstacle(seen, device, claimed) for device in fitting if device.id not in ranks)
    message = f"Wanted {request}, and found {len({device.pool for device in ranked})}: {obstacles}."
    if any(claimed.get(device.id, "").startswith("the lease") for device in fitting):
        message += " Wait with train_wait_timeout, or end a lease of yours with the restore playbook (restore_name)."
    if not request.pause:
        with suppress(Failure):
            choose(request._replace(pause=True), seen, claimed, can_pause, ours)
            need = f" pause_need={str(request.free).replace(' ', '')}" if request.free else ""
            how = f"pause_pick={request.count}{need}, and this lease's name as pause_name (hold's is train by default)"
            message += f" Pausing LLM servers would make room: first run the pause playbook with {how}."
    raise Failure("busy", message)


def _large_enough(device: Device, request: PickRequest) -> bool:
    total = device.total_bytes or 0
    return request.free is None or total >= request.free.of(total)


def _by_vendor(devices: Collection[Device]) -> list[list[Device]]:
    """Of those that share one memory, only the first."""
    pools: dict[str, dict[str, Device]] = {}
    for device in devices:
        pools.setdefault(device.vendor, {}).setdefault(device.pool, device)
    return [list(group.values()) for group in pools.values()]


def _rank(
    request: PickRequest, seen: Snapshot, device: Device, can_pause: Callable[[Holder], bool]
) -> tuple[int, int] | None:
    """Lower is better; None if the device will not do."""
    if device.total_bytes is None or device.free_bytes is None or device.used_bytes is None:
        return None
    users, busy = seen.users_of(device.id), device.used_bytes - device.idle_bytes
    slack = int(device.total_bytes * _UNUSED_SHARE)
    short = request.free.of(device.total_bytes) - device.free_bytes if request.free else busy - slack
    if device.single_context and (working := [holder for holder in users if holder.computes]):
        if not all(map(can_pause, working)):
            return None
        short = max(short, 1)
    if short <= 0:
        return (_BESIDE_OTHERS if users or busy > slack else _ALONE), -device.free_bytes
    if not request.pause:
        return None
    servers = seen.held([one for one in seen.holders if seen.held([one], device) and can_pause(one)], device)
    servers += seen.hidden(device) if any(map(can_pause, seen.may_hold(device))) else 0
    return (_AFTER_PAUSING, short) if servers >= short else None


def _obstacle(seen: Snapshot, device: Device, claimed: Mapping[str, str]) -> str:
    if device.id in claimed:
        return f"device {device.index} is in {claimed[device.id]}"
    users = "".join(f" beside {holder.describe(seen.pool_of(device))}" for holder in seen.users_of(device.id)[:1])
    return f"device {device.index} has {show_size(device.free_bytes)} free{users}"
