# SPDX-License-Identifier: GPL-3.0-or-later
"""Waiting for memory. A driver frees it some time after its process has gone."""

from __future__ import annotations

from collections.abc import Callable

from .._system import clock
from .devices import read_devices
from .model import Device
from .snapshot import snapshot

# Where the system may keep freed pages, what has not drained in this long will not, and is there for the asking.
KEPT_AFTER = 5.0


def until(device_ids: list[str], enough: Callable[[list[Device]], bool], timeout: float) -> tuple[bool, list[Device]]:
    """Read the devices until there is `enough` or the time is up. Returns whether there was, and the last reading."""
    devices: list[Device] = []

    def look() -> bool:
        nonlocal devices
        devices = read_devices(device_ids)
        return enough(devices)

    met = clock.wait_for(look, timeout)
    return met, devices


def until_drained(
    device_ids: list[str], is_short: Callable[[Device], bool], slack: Callable[[Device], int], timeout: float
) -> bool:
    """Wait until no device is short, or until what they lack is held by a live process and so will not come.

    `slack` is how much memory with no holder is not worth waiting for. False if the time ran out.
    """
    settled = clock.now() + KEPT_AFTER

    def drained() -> bool:
        awaited = (one for one in read_devices(device_ids) if not (one.keeps_freed and clock.now() >= settled))
        short = [device.id for device in awaited if is_short(device)]
        if not short:
            return True
        seen = snapshot(short)
        return all(seen.unexplained(device) <= slack(device) for device in seen.devices)

    return clock.wait_for(drained, timeout, slowest=0.1)
