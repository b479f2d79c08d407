# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a run could start now, found in check mode, so that one that must wait has claimed and paused nothing."""

from __future__ import annotations

from ..._probe import memory_wait
from ..._probe.devices import read_devices
from ..._probe.model import CPU, Device
from ..._record import holds
from ..._system.errors import Failure
from ..._system.quantities import MIB, Size, show_size
from .. import acquire, leasing
from ..call import Call
from ..clear import flow as clear
from ..pause import flow as pause
from .orders import Orders

# Someone else has what it needs, and may let go.
WAITED_OUT = ("busy", "not_enough_memory", "blocked")
_DRAIN_SECONDS = 10.0
_UNEXPLAINED_BYTES = 512 * MIB


def need_of(orders: Orders) -> Size | None:
    return acquire.parse(orders.call("acquire").params).need


def rehearse(orders: Orders, device_ids: list[str], job_key: str) -> None:
    """Raises what the start would raise."""
    call = _as_successor(orders.call("acquire", check_mode=True, devices=device_ids, job=job_key))
    acquire.run(call)
    chosen = call.result["devices"]
    if orders.has("clear"):  # a pause cannot foresee what that will free
        clear.run(orders.call("clear", check_mode=True, devices=chosen))
    elif orders.has("pause"):
        pause.run(_as_successor(orders.call("pause", check_mode=True, devices=chosen)))
    elif need := need_of(orders):
        kept = leasing.peek(call).lease
        for device in read_devices(chosen):
            if _is_short(device, need, holds.lendable(kept).get(device.id, 0) if kept else 0):
                has = f"{device.label} has {show_size(device.free_bytes)} free"
                raise Failure("not_enough_memory", f"{need} is needed, but {has}, and nothing may be paused.")


def await_drain(orders: Orders, device_ids: list[str]) -> None:
    """A process has just exited, and a driver frees its memory only some time later."""
    need = need_of(orders)
    if cards := [device_id for device_id in device_ids if device_id != CPU]:
        memory_wait.until_drained(
            cards, lambda one: need is None or _is_short(one, need), lambda _one: _UNEXPLAINED_BYTES, _DRAIN_SECONDS
        )


def _is_short(device: Device, need: Size, ours: int = 0) -> bool:
    return device.free_bytes is not None and device.free_bytes + ours < need.of(device.total_bytes or 0)


def _as_successor(call: Call) -> Call:
    call.is_successor = True
    return call
