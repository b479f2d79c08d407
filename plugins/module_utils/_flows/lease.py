# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_lease: acquire or join a lease, or give it back."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

from .._lease import policy
from .._record import code, views
from .._record.lease import GUEST, Lease
from .._steps import job
from .._steps.kinds import PAUSES, WORK
from .._system import clock
from .._system.errors import Failure, bad_argument
from .._system.text import listed
from . import options
from .call import Call, Options
from .tenancy import Tenancy, enter

if TYPE_CHECKING:
    from .pick import PickRequest

OPTIONS: Options = {
    "state": {"type": "str", "default": "acquired", "choices": ["acquired", "released"]},
    "pick": {"type": "raw"},
    "wait_timeout": {"type": "raw", "default": 0},
    "idle_timeout": {"type": "raw"},
    "ttl": {"type": "raw"},
    "job": {"type": "str"},
    "record": {"type": "bool"},
    "keep_work": {"type": "bool", "default": False},
    "all": {"type": "bool", "default": False},
    "forget": {"type": "raw"},
}


def run(call: Call) -> None:
    call.result.update(lease=None, receipt=None)
    if call.params["state"] == "released":
        _release(call)
        return
    wish = None
    if not options.blank(call.params["pick"]):
        from . import pick

        wish = pick.parse(call.params["pick"])
    if call.params["idle_timeout"] is None:
        call.params["idle_timeout"] = "1h"
    if call.params["record"] is None:
        call.params["record"] = True
    timeouts = {name: options.limit(call.params, name) for name in ("idle_timeout", "ttl")}
    patience = 0 if call.check_mode else options.duration(call.params, "wait_timeout")
    refusals: list[Failure] = []

    def attempt() -> bool:
        try:
            with enter(call) as held:
                _acquire(call, held, wish, **timeouts)
        except Failure as failure:
            if failure.reason != "busy":
                raise
            refusals[:] = [failure]
            return False
        return True

    if not clock.wait_for(attempt, patience, slowest=1):
        raise refusals[0]


def _acquire(
    call: Call, held: Tenancy, wish: PickRequest | None, idle_timeout: float | None, ttl: float | None
) -> None:
    existing, job_key = held.lease, call.params["job"] or None
    running = job.current(existing) if existing else None
    device_ids = _choose(held, wish)
    guest = bool(existing) and not held.token
    if existing and guest and job_key:
        theirs = running["key"] if running else existing.data["job_key"]
        if theirs not in (None, job_key) or (running and set(device_ids) != set(existing.devices)):
            advice = "Wait for it, choose another name, or end it with the restore playbook."
            raise Failure("busy", f"The lease {existing.name!r} is in use for another job. {advice}")
        guest = theirs is not None  # else it was only kept for the next run, and that is us
    call.result.update(devices=device_ids, attached=guest, job_id=running["id"] if running else None)
    outcome = f"Lease {held.name} on {listed(device_ids)}" + (" is held already." if existing else ".")
    if call.check_mode:
        held.require_unclaimed(device_ids)
        call.summary.append(outcome)
        call.changed = not existing
        call.result["token"] = ""
        call.result["lease"] = views.lease_view(existing) if existing else {"name": held.name, "devices": device_ids}
        return
    expires = None if ttl is None else clock.now() + ttl
    settings = {"implicit": False, "idle_timeout": idle_timeout, "expires": expires, "job_key": job_key}
    lease = held.acquire(device_ids, **settings)
    call.changed |= not existing
    call.summary.append(outcome)
    if existing and not guest:
        if held.token:
            settings.update(job_key=job_key or lease.data["job_key"], expires=expires or lease.data["expires"])
        else:
            _take_over(lease)
            call.result["token"] = lease.id
        lease.data.update(settings)
        lease.save()
    elif lease.data["implicit"]:  # it was asked for by name now, so it must outlast its steps
        lease.data.update(implicit=False)
    if call.params["record"] and not guest and not any(step["borrow"] for step in lease.steps("recorder")):
        from .._steps import recorder

        recorder.start(lease, code.install(held.store.folder), lease.devices)
    call.result["lease"] = views.lease_view(lease)


def _choose(held: Tenancy, wish: PickRequest | None) -> list[str]:
    if wish is None:
        from .._probe.devices import read_devices

        return [device.id for device in read_devices(held.wanted_devices())]
    if held.lease:
        if len(held.lease.devices) != wish.count:
            raise Failure("busy", f"The lease {held.name!r} is held with {len(held.lease.devices)} devices.")
        return held.lease.devices
    from .._probe.snapshot import snapshot
    from . import pick

    seen = snapshot(held.wanted_devices())
    taken = {**pick.mounted(seen), **{key: f"the lease {lease.name!r}" for key, lease in held.claims().items()}}
    return [device.id for device in pick.choose(wish, seen, taken, pick.pausable)]


def _take_over(lease: Lease) -> None:
    """Start a new run in a lease that a hold has kept."""
    from .._lease.release import settle

    settle(lease)
    lease.data["release_when_done"] = False
    for earlier in lease.data["jobs"]:
        job.collect(lease.folder, earlier["job_id"])


def _release(call: Call) -> None:
    forget = options.texts(call.params["forget"], "forget")
    everything = call.params["all"]
    if everything and call.params["token"]:
        raise bad_argument("all", "it cannot be combined with a token.")
    call.result["receipts"] = []
    with enter(call, must_be_open=False) as held:
        leases = [*filter(None, [held.lease]), *(held.others if everything else [])]
        unknown = set(forget) - {step["label"] for lease in leases for step in lease.steps()}
        if unknown:
            steps = listed(step["label"] for lease in leases for step in lease.steps()) or "none"
            raise bad_argument("forget", f"no step is named {listed(sorted(unknown))}. The steps are: {steps}.")
        failures = []
        for lease in leases:
            try:
                _release_one(call, held, lease, forget)
            except Failure as failure:
                failures.append(failure)
        if failures or (everything and held.unreadable):
            raise _combined([*failures, *(held.unreadable if everything else [])])
        if not leases:
            _report_gone(call, held)


def _release_one(call: Call, held: Tenancy, lease: Lease, forget: list[str]) -> None:
    guest = bool(held.token and held.token.endswith(GUEST))
    kept = [step for step in lease.steps("job", "hold") if step["kind"] == "job" or call.params["keep_work"]]
    kept = [step for step in kept if policy.live(lease, step, clock.now())]
    if kept and not lease.closing and (guest or call.params["keep_work"]):
        if not guest and not call.check_mode:
            lease.data["release_when_done"] = True
            lease.data["job_key"] = None
        call.result["lease"] = views.lease_view(lease)
        jobs = [job.view(lease, step) for step in lease.steps("job")] or lease.data["jobs"][-1:]
        call.summary += [*map(views.job_line, jobs), *views.staying_lines(lease.name, lease.steps(*PAUSES), kept)]
        return
    call.changed = True
    if call.check_mode:
        undone = listed(step["label"] for step in lease.steps() if step["label"] not in forget)
        call.summary.append(f"Would release the lease {lease.name}" + (f", and undo: {undone}." if undone else "."))
        return
    for step in lease.steps():
        # Our own work is given up on only once it has refused to end.
        if step["label"] in forget and (step["kind"] not in WORK or "error" in step):
            lease.note(f"{step['label']} was forgotten, and not restored.")
            lease.drop(step)
    _report(call, held.release(lease, "its work ended" if lease.data["release_when_done"] else "it was released"))


def _report_gone(call: Call, held: Tenancy) -> None:
    """Usually the keeper was faster."""
    folder = held.folder_of_token() if held.token else None
    if held.token and not (folder and os.path.isdir(folder)):
        held.require_open()
    if receipt := held.receipt():
        _report(call, receipt)
    else:
        call.summary.append("There is no lease to release.")


def _report(call: Call, receipt: dict[str, Any]) -> None:
    call.result["receipt"] = receipt
    call.result["receipts"].append(receipt)
    call.summary += views.receipt_lines(receipt)


def _combined(failures: list[Failure]) -> Failure:
    pending = [step for failure in failures for step in failure.details.get("pending", [])]
    return Failure(failures[0].reason, "\n".join(failure.msg for failure in failures), pending=pending)
