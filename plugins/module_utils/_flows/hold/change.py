# SPDX-License-Identifier: GPL-3.0-or-later
"""Take or resize a hold: plan the amounts, order them from its daemon, and roll back if it falls short."""

from __future__ import annotations

import copy
import os
from contextlib import suppress
from typing import NamedTuple

from ..._lease import release
from ..._lease.account import Account
from ..._probe import attachments, cpu
from ..._probe.devices import read_devices
from ..._probe.model import Device, Snapshot
from ..._probe.snapshot import snapshot
from ..._record import code, holds, work
from ..._record.lease import Lease
from ..._record.marker import marker_of
from ..._record.step_types import HoldLimits, HoldStep
from ..._steps import crowding, hold
from ..._system import clock
from ..._system.errors import Failure
from ..._system.quantities import GIB, show_duration, show_size
from ..._system.text import printable
from .. import sharing
from ..call import Call
from . import pausing, plan
from .plan import Request
from .workers import Runtime

# A hold that waits for its job gives the play this long to start it, however short its ttl.
_LEAST_WAIT_FOR_JOB = 60.0
_LARGEST_CONTEXT = GIB


class _Change(NamedTuple):
    device: Device  # as it was before
    limits: HoldLimits
    expected: int | None  # None: all that the limits allow, once the job has ended


class HoldChange:
    """One call's change to the lease's hold. Devices that it does not name keep what they have."""

    def __init__(self, call: Call, account: Account, request: Request, ttl: float, runtime: Runtime) -> None:
        self.call, self.account, self.request, self.ttl, self.runtime = call, account, request, ttl, runtime
        lease = account.open_lease
        if lease and not call.check_mode:
            release.clean_up(lease)
        self.step = lease.hold if lease and lease.hold and work.is_alive(lease, lease.hold) else None
        self.had = holds.held_bytes(lease, self.step) if lease and self.step else {}
        self.job = work.running_job(lease) if lease else None
        self.lent = self.job["devices"] if self.job else []
        self.seen = Snapshot([], [], [])  # before the change
        self.promised: dict[str, int] = {}

    def run(self, device_ids: list[str]) -> None:
        self.account.require_unclaimed(device_ids)
        self.seen = snapshot(device_ids)
        devices = self.seen.devices
        sharing.admit(self.account, devices, self.request.size, need_is_final=False, publish=False)
        if self.request.keep_free:
            sharing.require_known_needs(self.account, [one for one in devices if not self.had.get(one.id)])
        self.promised = sharing.promised(self.account, self.seen)
        changes = [change for change in map(self._plan, devices) if change]
        ours = [step["id"] for step in (self.step, self.job) if step]
        attachments.require_unclaimed([change.device for change in changes], ours)
        if self.call.check_mode:
            self._predict(devices, changes)
            self._mention_servers()
            return
        lease = self.account.acquire(device_ids)
        before = copy.deepcopy(self.step)
        try:
            step = self._open_contexts(lease, changes)
            short = self._fill(lease, step, [change for change in changes if change.device.id not in self.lent])
            if not short:
                for device in devices:
                    goal = step["goals"][device.id]
                    lend = self.request.lent_of(goal["bytes"], device)
                    self.call.changed |= goal.get("lend") != lend
                    goal["lend"] = lend
                step.update({"confirmed": True, "loss_noted": False, "expires": self._expiry()})
                hold.order(lease, step)
                hold.await_answer(lease, step)
        except Failure:
            self._roll_back(lease, before)
            raise
        if short:
            self._roll_back(lease, before)
            raise self._refusal(short.device, short.limits)
        self.call.changed |= bool(changes)
        _report(self.call, lease, step, devices)
        self._mention_servers()

    def _plan(self, device: Device) -> _Change | None:
        """None if the device has what is wanted already."""
        system, had, lent = cpu.memory(), self.had.get(device.id, 0), device.id in self.lent
        limits = plan.limits(self.request, device, system)
        old = self.step["goals"].get(device.id) if self.step else None
        if self.step and self.step["confirmed"] and old and plan.stands(old, limits, had, lent):
            return None
        if lent:
            most = (device.total_bytes or 0) - max(limits["keep_free"], limits["reserve"])
        else:
            most = plan.most(limits, self._unpromised(device), system, had)
        context = old["context"] if old and had else 0
        if not plan.enough(limits, most, context):
            if not lent and plan.enough(limits, plan.most(limits, device, system, had), context):
                raise sharing.too_little(self.account, [device])
            raise self._refusal(device, limits)
        return _Change(device, limits, limits["size"] if lent else min(most, limits["size"] or most))

    def _unpromised(self, device: Device) -> Device:
        return device._replace(free_bytes=(device.free_bytes or 0) - self.promised.get(device.id, 0))

    def _beside(self, lease: Lease, device: Device) -> int:
        """What others had there before this call."""
        had, old = self.had.get(device.id, 0), self.step["goals"].get(device.id) if self.step else None
        jobs = [job["id"] for job in lease.jobs]
        ours = [holder for holder in self.seen.users_of(device.id) if jobs and marker_of(holder.pid) in jobs]
        in_hold = had + old["context"] if old and had else 0
        return crowding.others(self.seen, device, in_hold + sum(holder.bytes_on([device.id]) for holder in ours))

    def _open_contexts(self, lease: Lease, changes: list[_Change]) -> HoldStep:
        """First the contexts alone, so that what they take is known before the amounts are chosen."""
        step = self._provisional_step()
        shrinking = {}
        for device, limits, expected in changes:
            had, old = self.had.get(device.id, 0), step["goals"].get(device.id)
            amount = expected if device.id in self.lent else min(had, expected or 0)
            shrinking[device.id] = had - (amount or 0)
            step["goals"][device.id] = {
                **limits,
                **self.runtime.command(device, step["id"]),
                "bytes": amount,
                "context": old["context"] if old else 0,
                "attempt": step["revision"],
                "lend": old.get("lend") if old else None,
                "beside": self._beside(lease, device),
            }
        with hold.draining(shrinking):
            if self.step:
                hold.order(lease, step)
            else:
                hold.start(lease, step, code.install(self.account.store.folder))
            _await_workers(lease, step, changes)
        return step

    def _provisional_step(self) -> HoldStep:
        """The lease's hold or a new one, on this call's terms. Until it is confirmed, it has time to get there."""
        old = self.step
        engines = {*(old["engines"] if old else []), *filter(None, [self.runtime.engine])}
        step: HoldStep = {
            "kind": "hold",
            "id": old["id"] if old else os.urandom(6).hex(),
            "label": "the hold",
            "revision": old["revision"] if old else 0,
            "goals": old["goals"] if old else {},
            "ttl": self.ttl,
            "after_job": self.call.params["after_job"],
            "borrower": self.job["id"] if self.job else None,
            "engines": sorted(engines),
            "expires": clock.now() + self.ttl + 2 * holds.ANSWER_TIMEOUT,
            "confirmed": False,
        }
        if old:
            old.update(step)
        return old or step

    def _fill(self, lease: Lease, step: HoldStep, changes: list[_Change]) -> _Change | None:
        """Returns the first that got too little: someone else was quicker."""
        if not changes:
            return None
        held, system = holds.held_bytes(lease, step), cpu.memory()
        for change, device in zip(changes, read_devices([change.device.id for change in changes])):
            goal = step["goals"][device.id]
            grown = (device.used_bytes or 0) - (change.device.used_bytes or 0)
            if not self.had.get(device.id) and grown > 0:
                goal["context"] = min(grown, _LARGEST_CONTEXT)
            most = max(0, plan.most(goal, self._unpromised(device), system, held[device.id]))
            goal["bytes"] = min(most, goal["size"] or most)
        hold.order(lease, step)
        reports = _await_workers(lease, step, changes)
        for change in changes:
            goal, got = step["goals"][change.device.id], reports[change.device.id]["held"]
            if not plan.enough(goal, got, goal["context"]):
                return change
            goal["bytes"] = got  # from now on it neither grabs more, nor yields to others
        return None

    def _expiry(self) -> float | None:
        if not self.call.params["after_job"]:
            return clock.now() + self.ttl
        return None if self.job else clock.now() + max(self.ttl, _LEAST_WAIT_FOR_JOB)

    def _roll_back(self, lease: Lease, before: HoldStep | None) -> None:
        step = lease.hold
        if step is None:
            return
        taken = {key: size - self.had.get(key, 0) for key, size in holds.held_bytes(lease, step).items()}
        with hold.draining(taken):
            if before is None:
                release.end_work(lease, [step])
                return
            step.update({**before, "engines": step["engines"], "revision": step["revision"]})
            with suppress(Failure):
                hold.order(lease, step)
                hold.await_answer(lease, step)

    def _refusal(self, device: Device, limits: HoldLimits) -> Failure:
        seen = snapshot([device.id])
        others = hold.others_on(seen, seen.devices[0], self.step)
        device, had, system = seen.devices[0], self.had.get(device.id, 0), cpu.memory()
        names, size = pausing.servers_on(seen, device)
        freed = device._replace(free_bytes=(device.free_bytes or 0) + size)
        system = system._replace(gpu_pool=system.gpu_pool + size)
        if size and plan.enough(limits, plan.most(limits, freed, system, had)):
            need = limits["size"] and limits["size"] + limits["reserve"]
            others += f" Pausing {names} would free {show_size(size)}, which is enough. {self._how_to_pause(need)}"
        elif size:
            others += f" Pausing {names} would free {show_size(size)}, which is not enough."
        return plan.refusal(self.request, limits, device, had, others)

    def _how_to_pause(self, need: int | None) -> str:
        lease = self.account.open_lease
        if lease and (self.job or lease.record["job_key"]):
            return "Give the run a need as large as the hold, and let it pause (train_need, train_pause)."
        return pausing.how(self.account.ref.name, self.seen.devices, need, self.ttl, self.call.params["state_dir"])

    def _mention_servers(self) -> None:
        """A hold of all that is free succeeds beside a server, with less than its user may expect."""
        lease = self.account.open_lease
        if self.request.keep_free and not (self.job or (lease and lease.record["job_key"])):
            kept = [(one, *pausing.servers_on(self.seen, one)) for one in self.seen.devices]
            line = "Pausing {} would free {} more on {}."
            if lines := [line.format(names, show_size(size), one.label) for one, names, size in kept if size]:
                again = "To hold that too, let this hold go first (hold_state=released)."
                self.call.summary += [*lines, f"{again} {self._how_to_pause(None)}"]

    def _predict(self, devices: list[Device], changes: list[_Change]) -> None:
        changed = {device.id: 0 if device.id in self.lent else expected or 0 for device, _limits, expected in changes}
        sizes = {**self.had, **changed}
        self.call.changed |= bool(changes)
        self.call.result.update(
            held_bytes=sum(sizes.values()),
            held_bytes_by_device=sizes,
            lent_devices=[key for key in sizes if key in self.lent],
            expires_at=clock.stamp_if_set(self._expiry()),
            token="",
        )
        for device in devices:
            verb = "Would hold" if device.id in changed else "Would go on holding"
            self.call.summary.append(f"{verb} {self.request} on {device.label} for {show_duration(self.ttl)}.")


def _await_workers(lease: Lease, step: HoldStep, changes: list[_Change]) -> dict[str, holds.Report]:
    reports = hold.await_answer(lease, step)
    for change in changes:
        if error := reports[change.device.id].get("error"):
            raise Failure(error[0], f"Cannot hold memory on {change.device.label}: {printable(error[1])}.")
    return reports


def _report(call: Call, lease: Lease, step: HoldStep, devices: list[Device]) -> None:
    view = holds.view(lease, step)
    sizes, lent = view["held_bytes_by_device"], view["lent_devices"]
    call.result.update(
        held_bytes=view["held_bytes"], held_bytes_by_device=sizes, lent_devices=lent, expires_at=view["expires_at"]
    )
    for device in devices:
        if device.id in lent:
            call.summary.append(f"The lease's job has {device.label}. The hold takes it when the job exits.")
        elif device.id in sizes:
            kept = holds.kept(lease, step, step["goals"][device.id])
            lending = f" A job gets {show_size(sizes[device.id] - kept)} of it." if kept else ""
            call.summary.append(f"Holding {show_size(sizes[device.id])} on {device.label}.{lending}")
    times = [f"at {view['expires_at']}"] if view["expires_at"] else []
    if step["after_job"]:
        times.append(f"{show_duration(step['ttl'])} after the lease's job ends")
    call.summary.append(f"The hold in the lease {lease.name} expires {', or else '.join(times)}.")
    lease_ends, hold_ends = lease.record["expires"], step["expires"]
    if lease_ends is not None and hold_ends is not None and lease_ends < hold_ends:
        call.result["expires_at"] = clock.stamp(lease_ends)
        call.warnings.append(f"The lease's own ttl ends the hold sooner, at {call.result['expires_at']}.")
