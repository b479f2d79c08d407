# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause with `state: restored`: bring servers back, and leave the lease open."""

from __future__ import annotations

from ..._lease import restore
from ..._lease.account import Account
from ..._probe.devices import read_devices
from ..._record import work
from ..._record.lease import Lease
from ..._record.step_types import PauseStep, WatchStep
from ..._record.views import restored_line
from ..._system.errors import Failure
from ..._system.quantities import show_size
from ..call import Call
from . import measure
from .arguments import Settings


def run(call: Call, account: Account, settings: Settings) -> None:
    lease = account.lease
    if lease is None:
        account.require_open()
        call.summary.append("Nothing is paused.")
        return
    pauses, watches = lease.pauses, lease.watches
    if settings.restricted and not lease.closing:
        pauses = [step for step in pauses if any(entry.matches(step["names"]) for entry in settings.servers)]
        watches = []
    if not lease.closing and work.any_alive(lease):
        _require_room(lease, pauses)
    call.changed |= bool(pauses)
    if call.check_mode:
        _predict(call, account, pauses)
    elif pauses or watches or lease.closing:
        _bring_back(call, account, lease, pauses, watches)
    if not pauses:
        call.summary.append("Nothing is paused.")


def _bring_back(call: Call, account: Account, lease: Lease, pauses: list[PauseStep], watches: list[WatchStep]) -> None:
    known, noted = len(lease.record["restored"]), len(lease.record["warnings"])
    receipt = None
    try:
        if lease.closing:
            call.changed = True
            receipt = account.release(lease, "it was restored")
        else:
            lease.mark("restoring")
            lease.save_if_possible()
            account.restore(lease, pauses, watches)
    finally:
        call.result["restored"] = (receipt["paused"] if receipt else lease.record["restored"])[known:]
        call.summary += map(restored_line, call.result["restored"])
        call.warnings += (receipt or lease.record)["warnings"][noted:]


def _predict(call: Call, account: Account, pauses: list[PauseStep]) -> None:
    for step in reversed(pauses):
        if heir := restore.heir_of(step, account.others):
            call.result["restored"].append(restore.entry(step, {"healthy": None, "left_to": heir.name}, None))
            call.summary.append(f"Would leave {step['label']} to the lease {heir.name}.")
        else:
            call.result["restored"].append(restore.entry(step, {"healthy": None}, None))
            call.summary.append(f"Would restore {step['label']}.")


def _require_room(lease: Lease, steps: list[PauseStep]) -> None:
    """A server that starts beside our job or hold would fail, or quietly load less."""
    for device in measure.now(read_devices(lease.devices)):
        owed = sum(step["held_bytes"].get(device.id, 0) for step in steps)
        if device.free_bytes is not None and owed > device.free_bytes:
            room = f"The servers need {show_size(owed)} on {device.label}, and {show_size(device.free_bytes)} is free"
            raise Failure("busy", f"{room}. End this lease's job or hold first, or release the lease.")
