# SPDX-License-Identifier: GPL-3.0-or-later
"""Take or resize a hold: plan the amounts, order them from the holder, and roll back if it falls short."""

from __future__ import annotations

import copy
import errno
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from ..._lease import policy, release
from ..._probe import attachments, cpu
from ..._probe.devices import read_devices
from ..._probe.model import Device
from ..._record import code
from ..._record.lease import Lease, Step
from ..._steps import hold
from ..._system import clock
from ..._system.errors import Failure
from ..._system.quantities import GIB, show_duration, show_size
from ..._system.text import printable
from ..call import Call
from ..tenancy import Tenancy
from . import plan
from .plan import Request
from .workers import Starter

# A hold that waits for its job gives the play this long to start it, however short its ttl.
_LEAST_WAIT_FOR_JOB = 60.0
_LARGEST_CONTEXT = GIB
_TURN_WAIT = 30.0

Goals = dict[str, dict[str, Any]]


class HoldChange:
    """One call's change to the lease's hold. Devices that it does not name keep what they have."""

    def __init__(self, call: Call, held: Tenancy, request: Request, device_ids: list[str], ttl: float) -> None:
        self.call, self.tenancy, self.request, self.ids, self.ttl = call, held, request, device_ids, ttl
        lease = held.lease if held.lease and not held.lease.closing else None
        if lease and not call.check_mode:
            release.settle(lease)
        self.step = _live(lease, "hold")
        self.had = hold.held(lease, self.step) if lease and self.step else {}
        self.job = _live(lease, "job")
        self.lent: list[str] = self.job["devices"] if self.job else []

    def run(self, starter: Starter, engine: str | None) -> None:
        self.tenancy.require_unclaimed(self.ids)
        devices = read_devices(self.ids)
        changes = self._plan(devices)
        ours = [step["id"] for step in (self.step, self.job) if step]
        attachments.require_unclaimed([device for device in devices if device.id in changes], ours)
        if self.call.check_mode:
            self._predict(devices, changes)
            return
        lease = self.tenancy.acquire(self.ids)
        before = copy.deepcopy(self.step)
        try:
            step = self._order(lease, [d for d in devices if d.id in changes], changes, starter, engine)
            short = self._fill(lease, step, [d for d in devices if d.id in changes and d.id not in self.lent])
            if not short:
                hold.revise(lease, step, confirmed=True, loss_noted=False, expires=self._expiry())
                hold.answer(lease, step)
        except Failure:
            self._roll_back(lease, before)
            raise
        if short:
            self._roll_back(lease, before)
            raise self._refusal(short[0], changes[short[0]])
        self.call.changed |= bool(changes)
        _report(self.call, lease, step, devices)

    def _plan(self, devices: list[Device]) -> Goals:
        """The goals that differ from what is held, with the amount that each is expected to get."""
        changes, system = {}, cpu.memory()
        for device in devices:
            wanted, had = plan.goal(self.request, device, system), self.had.get(device.id, 0)
            old = self.step["goals"].get(device.id, {}) if self.step else {}
            same = self.step and self.step["confirmed"] and all(old.get(key, -1) == wanted[key] for key in wanted)
            whole = had > 0 and had >= (old["bytes"] or 0) - hold.SLACK
            if same and (whole or device.id in self.lent):
                continue
            if device.id in self.lent:
                most = (device.total_bytes or 0) - max(wanted["keep_free"], wanted["reserve"])
            else:
                most = plan.most(wanted, device, system, had)
            if not plan.enough(wanted, most, old.get("context", 0) if had else 0):
                raise self._refusal(device.id, wanted)
            changes[device.id] = {
                **wanted,
                "bytes": wanted["size"] if device.id in self.lent else min(most, wanted["size"] or most),
            }
        return changes

    def _order(self, lease: Lease, devices: list[Device], changes: Goals, starter: Starter, engine: str | None) -> Step:
        """First the contexts alone, so that what they take is known before the amounts are chosen."""
        step = self.step or {"kind": "hold", "id": os.urandom(6).hex(), "label": "the hold", "revision": 0}
        goals = dict(step.get("goals", {}))
        for device in devices:
            had = self.had.get(device.id, 0)
            goals[device.id] = {
                **changes[device.id],
                **starter(device, step["id"]),
                **({} if device.id in self.lent else {"bytes": min(had, changes[device.id]["bytes"])}),
                "context": goals.get(device.id, {}).get("context", 0),
                "attempt": step["revision"],
            }
        fields = {
            "goals": goals,
            "ttl": self.ttl,
            "after_job": self.call.params["after_job"],
            "borrower": self.job["id"] if self.job else None,
            "engines": sorted({*step.get("engines", []), *filter(None, [engine])}),
            "expires": clock.now() + self.ttl + 2 * hold.ANSWER_TIMEOUT,
            "confirmed": False,
        }
        if self.step:
            with hold.draining({d.id: self.had.get(d.id, 0) - (goals[d.id]["bytes"] or 0) for d in devices}):
                hold.revise(lease, step, **fields)
                self._await(lease, step, devices)
        else:
            step.update(fields)
            hold.start(lease, step, code.install(self.tenancy.store.folder))
            self._await(lease, step, devices)
        return step

    def _fill(self, lease: Lease, step: Step, before: list[Device]) -> list[str]:
        """Returns the devices where it got too little: someone else was quicker."""
        if not before:
            return []
        held, system = hold.held(lease, step), cpu.memory()
        for earlier, device in zip(before, read_devices([device.id for device in before])):
            goal = step["goals"][device.id]
            if not self.had.get(device.id) and (grown := (device.used_bytes or 0) - (earlier.used_bytes or 0)) > 0:
                goal["context"] = min(grown, _LARGEST_CONTEXT)
            most = max(0, plan.most(goal, device, system, held[device.id]))
            goal["bytes"] = min(most, goal["size"] or most)
        hold.revise(lease, step)
        reports = self._await(lease, step, before)
        goals = {device.id: step["goals"][device.id] for device in before}
        for key, goal in goals.items():
            goal["bytes"] = reports[key]["held"]  # from now on it neither grabs more, nor yields to others
        return [key for key, goal in goals.items() if not plan.enough(goal, goal["bytes"], goal["context"])]

    def _await(self, lease: Lease, step: Step, devices: list[Device]) -> Goals:
        reports = hold.answer(lease, step)
        for device in devices:
            if error := reports[device.id].get("error"):
                raise Failure(error[0], f"Cannot hold memory on {device.label}: {printable(error[1])}.")
        return reports

    def _expiry(self) -> float | None:
        if not self.call.params["after_job"]:
            return clock.now() + self.ttl
        return None if self.job else clock.now() + max(self.ttl, _LEAST_WAIT_FOR_JOB)

    def _roll_back(self, lease: Lease, before: Step | None) -> None:
        for step in lease.steps("hold"):
            taken = {key: size - self.had.get(key, 0) for key, size in hold.held(lease, step).items()}
            with hold.draining(taken):
                if before is None:
                    release.end_work(lease, [step])
                    continue
                with suppress(Failure):
                    hold.revise(lease, step, **{**before, "engines": step["engines"]})
                    hold.answer(lease, step)

    def _refusal(self, device_id: str, wanted: dict[str, Any]) -> Failure:
        from ..._probe.snapshot import snapshot

        seen = snapshot([device_id])
        others = hold.others_on(seen, seen.devices[0], self.step)
        return plan.refusal(self.request, wanted, seen.devices[0], self.had.get(device_id, 0), others)

    def _predict(self, devices: list[Device], changes: Goals) -> None:
        sizes = {**self.had, **{key: 0 if key in self.lent else goal["bytes"] for key, goal in changes.items()}}
        expires = self._expiry()
        self.call.changed |= bool(changes)
        self.call.result.update(
            held_bytes=sum(sizes.values()),
            held_bytes_by_device=sizes,
            lent_devices=[key for key in sizes if key in self.lent],
            expires_at=None if expires is None else clock.stamp(expires),
            token="",
        )
        for device in devices:
            verb = "Would hold" if device.id in changes else "Would go on holding"
            self.call.summary.append(f"{verb} {self.request} on {device.label} for {show_duration(self.ttl)}.")


def _live(lease: Lease | None, kind: str) -> Step | None:
    return next((step for step in lease.steps(kind) if policy.live(lease, step, clock.now())), None) if lease else None


def _report(call: Call, lease: Lease, step: Step, devices: list[Device]) -> None:
    view = hold.view(lease, step)
    call.result.update({key: view[key] for key in ("held_bytes", "held_bytes_by_device", "lent_devices", "expires_at")})
    for device in devices:
        if device.id in view["lent_devices"]:
            call.summary.append(f"The lease's job has {device.label}. The hold takes it when the job exits.")
        elif device.id in view["held_bytes_by_device"]:
            call.summary.append(f"Holding {show_size(view['held_bytes_by_device'][device.id])} on {device.label}.")
    after = f"{show_duration(step['ttl'])} after the lease's job ends"
    when = f"at {view['expires_at']}" + f", or else {after}" * step["after_job"] if view["expires_at"] else after
    call.summary.append(f"The hold in the lease {lease.name} expires {when}.")
    if None not in (lease.data["expires"], step["expires"]) and lease.data["expires"] < step["expires"]:
        call.result["expires_at"] = clock.stamp(lease.data["expires"])
        call.warnings.append(f"The lease's own ttl ends the hold sooner, at {call.result['expires_at']}.")


@contextmanager
def taking_turns(device_ids: list[str]) -> Iterator[None]:
    """Keep two accounts from each taking half of a device, and both failing.

    Accounts share no folder, so the lock is an abstract socket's name. Whoever cannot get it in time goes on anyway.
    """

    def claim(turn: socket.socket, device_id: str) -> bool:
        try:
            turn.bind(f"\0gpulease-hold-{device_id}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True

    deadline = clock.now() + _TURN_WAIT
    with ExitStack() as turns:
        for device_id in sorted(device_ids):
            turn = turns.enter_context(socket.socket(socket.AF_UNIX))
            clock.wait_for(partial(claim, turn, device_id), deadline - clock.now())
        yield
