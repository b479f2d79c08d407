# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause with `state: restored`: bring servers back, and leave the lease open."""

from __future__ import annotations

from ..._lease import policy
from ..._lease.release import restore_services
from ..._probe.devices import read_devices
from ..._record.lease import Lease, Step
from ..._record.views import restored_line
from ..._steps.kinds import SERVICES
from ..._system import clock
from ..._system.errors import Failure
from ..._system.quantities import show_size
from .. import tenancy
from ..call import Call
from .arguments import Settings


def restore(call: Call, settings: Settings) -> None:
    with tenancy.enter(call, must_be_open=False) as held:
        lease = held.lease
        if lease is None:
            held.require_open()
        everything = not settings.restricted or (lease and lease.closing)
        steps = lease.steps(*SERVICES) if lease else []
        steps = [s for s in steps if everything or any(entry.matches(s.get("names", ())) for entry in settings.servers)]
        owed = [step for step in steps if step["kind"] != "watch"]
        if lease and not lease.closing and policy.working(lease, clock.now()):
            _require_room(lease, owed)
        call.changed |= bool(owed)
        if call.check_mode:
            heirs = {s.get("key"): one.name for one in held.others if not one.closing for s in one.steps(*SERVICES)}
            call.result["restored"] = [_forecast(step, heirs.get(step["key"])) for step in reversed(owed)]
            for entry in call.result["restored"]:
                to = f"leave {entry['name']} to the lease {entry['left_to']}" if "left_to" in entry else None
                call.summary.append(f"Would {to or 'restore ' + entry['name']}.")
        elif lease and (steps or lease.closing):
            known, noted = len(lease.data["restored"]), len(lease.data["warnings"])
            try:
                if lease.closing:
                    held.release(lease, "it was restored")
                else:
                    lease.mark("restoring")
                    restore_services(held.store, lease, steps)
            finally:
                call.result["restored"] = lease.data["restored"][known:]
                call.summary += map(restored_line, call.result["restored"])
                call.warnings += lease.data["warnings"][noted:]
        if not owed:
            call.summary.append("Nothing is paused.")


def _require_room(lease: Lease, steps: list[Step]) -> None:
    """A server that starts beside our job or hold would fail, or quietly load less."""
    for device in read_devices(lease.devices):
        owed = sum(step["held_bytes"].get(device.id, 0) for step in steps)
        if device.free_bytes is not None and owed > device.free_bytes:
            room = f"The servers need {show_size(owed)} on {device.label}, and {show_size(device.free_bytes)} is free"
            raise Failure("busy", f"{room}. End this lease's job or hold first, or release the lease.")


def _forecast(step: Step, heir: str | None) -> dict[str, object]:
    entry = {"name": step["label"], "kind": step["kind"], "how": step["how"], "downtime_seconds": None, "healthy": None}
    return {**entry, "held_bytes": sum(step["held_bytes"].values()), **({"left_to": heir} if heir else {})}
