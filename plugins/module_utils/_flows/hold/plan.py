# SPDX-License-Identifier: GPL-3.0-or-later
"""How much a hold may take, and of which devices. Pure."""

from __future__ import annotations

from typing import NamedTuple

from ..._probe import apu
from ..._probe.access.variables import BY_VENDOR
from ..._probe.cpu import SystemMemory
from ..._probe.model import Device
from ..._record.holds import SLACK
from ..._record.step_types import HoldGoal, HoldLimits
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import GIB, Size, show_size

_LEAST_RESERVE, _RESERVE_SHARE = 2 * GIB, 0.05


class Request(NamedTuple):
    """One of the first two is set, unless only `lend` is to change."""

    size: Size | None
    keep_free: Size | None
    lend: Size | None = None

    def lent_of(self, held: int | None, device: Device) -> int | None:
        """A percentage is of the hold. One that has no size yet may get all of the device."""
        return self.lend.of(held or device.total_bytes or 0) if self.lend and not device.single_context else None

    def warnings(self, devices: list[Device]) -> list[str]:
        single = [device.label for device in devices if self.lend and device.single_context]
        return [f"A job gets all of the hold: {label} admits one process at a time." for label in single]

    def __str__(self) -> str:
        return str(self.size) if self.size else f"all but {self.keep_free}"


def require_holdable(device: Device) -> None:
    if device.vendor == "cpu":
        raise bad_argument("devices", "holding refuses cpu: the system needs its memory. Choose an accelerator.")
    if device.vendor not in BY_VENDOR:
        advice = "Only NVIDIA, AMD and Ascend devices can be held: choose them with `devices`."
        raise Failure("no_runtime", f"Cannot hold memory on {device.label}. {advice}")
    if device.runtime_id is None:
        raise Failure("no_runtime", f"The vendor's runtime cannot reach {device.label}. Choose other devices.")
    if device.total_bytes is None or device.free_bytes is None:
        raise Failure("probe_failed", f"The driver does not say how much of {device.label} is free.")


def reserve(device: Device, system: SystemMemory) -> int:
    """What the system keeps for itself. An APU's carve-out is not the system's."""
    if not device.unified or apu.is_carved_out(device):
        return 0
    return max(_LEAST_RESERVE, int((system.total or 0) * _RESERVE_SHARE))


def limits(request: Request, device: Device, system: SystemMemory) -> HoldLimits:
    total = device.total_bytes or 0
    return {
        "size": request.size.of(total) if request.size else None,
        "keep_free": request.keep_free.of(total) if request.keep_free else 0,
        "reserve": reserve(device, system),
    }


def most(wanted: HoldLimits, device: Device, system: SystemMemory, held: int) -> int:
    """The most that a hold which has `held` now may have. Below zero if even holding nothing leaves too little."""
    room = (device.free_bytes or 0) - wanted["keep_free"]
    if wanted["reserve"] and system.available is not None:
        room = min(room, system.available + system.gpu_pool - wanted["reserve"])
    # A fixed size that shrinks is always allowed, even where the system is short.
    return held + (room if wanted["size"] is None else max(0, room))


def enough(wanted: HoldLimits, amount: int, context: int = 0) -> bool:
    """On a device that is full, the context counts towards `size`: a job would get that memory too."""
    return amount > 0 and amount + context >= (wanted["size"] or 0)


def stands(old: HoldGoal, wanted: HoldLimits, held: int, lent: bool) -> bool:
    """Whether a goal that was reached is what is wanted, and still holds."""
    whole = held > 0 and held >= (old["bytes"] or 0) - SLACK
    return wanted.items() <= old.items() and (whole or lent)


def refusal(request: Request, wanted: HoldLimits, device: Device, held: int, others: str) -> Failure:
    state = f"{show_size(device.free_bytes)} of {show_size(device.total_bytes)} is free"
    state += f" beside the {show_size(held)} held already" if held else ""
    state += f", and the system keeps {show_size(wanted['reserve'])}" if wanted["reserve"] else ""
    message = (
        f"Cannot hold {request} on {device.label}: {state}. {others} You can ask for less, or choose another device."
    )
    return Failure(
        "not_enough_memory", message + apu.limit_advice(device), device=device.id, free_bytes=device.free_bytes
    )
