# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_lease with `state: acquired`: open a lease, join one, take one over, or change one's terms."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from .._lease import release
from .._lease.account import DEFAULT_IDLE_TIMEOUT, Account
from .._probe.devices import read_devices
from .._probe.snapshot import snapshot
from .._record import code, jobs, views, work
from .._record.lease import Lease
from .._record.record_types import Terms
from .._steps import recorder
from .._system import clock
from .._system.errors import Failure
from .._system.text import listed
from . import leasing, options, pick
from .call import Call

_RETRY_EVERY = 0.5


class Request(NamedTuple):
    pick: pick.PickRequest | None
    idle_timeout: float | None
    ttl: float | None
    job_key: str | None


def run(call: Call) -> None:
    request = _parse(call.params)
    deadline = clock.now() + (0 if call.check_mode else options.duration(call.params, "wait_timeout"))
    while True:
        try:
            with leasing.enter(call) as account:
                _acquire(call, account, request)
            return
        except Failure as failure:
            if failure.reason != "busy" or clock.now() >= deadline:
                raise
        time.sleep(max(0, min(_RETRY_EVERY, deadline - clock.now())))


def _parse(params: dict[str, Any]) -> Request:
    idle_timeout = DEFAULT_IDLE_TIMEOUT if params["idle_timeout"] is None else options.limit(params, "idle_timeout")
    return Request(pick.parse(params["pick"]), idle_timeout, options.limit(params, "ttl"), params["job"] or None)


def _acquire(call: Call, account: Account, request: Request) -> None:
    device_ids = _ready_devices(call, account, request)
    existing, has_token = account.lease, bool(account.ref.token)
    running = work.running_job(existing) if existing else None
    guest = existing is not None and not has_token and _joins_as_guest(existing, request, device_ids)
    call.result.update(devices=device_ids, attached=guest, job_id=running["id"] if running else None)
    outcome = f"Lease {account.ref.name} on {listed(device_ids)}" + (" is held already." if existing else ".")
    if call.check_mode:
        account.require_unclaimed(device_ids)
        call.summary.append(outcome)
        call.changed = not existing
        call.result["token"] = ""
        call.result["lease"] = (
            views.lease_view(existing) if existing else {"name": account.ref.name, "devices": device_ids}
        )
        return
    lease = account.acquire(device_ids, _new_terms(request))
    call.changed |= not existing
    call.summary.append(outcome)
    if guest:
        lease.make_explicit()
    elif has_token:
        lease.change_terms(_amended_terms(lease, request, call.params))
        lease.save()
    elif existing:
        _take_over(account, lease, request)
    records = not has_token if call.params["record"] is None else call.params["record"]
    if records and not guest and not any(step["borrow"] for step in lease.recorders):
        recorder.start_for_borrow(lease, code.install(account.store.folder))
    call.result["lease"] = views.lease_view(lease)


def _ready_devices(call: Call, account: Account, request: Request) -> list[str]:
    """Choose the devices. A lease that is just giving them back is waited for, and then they are chosen again."""
    account.make_ready()
    while True:
        wanted = options.devices(call.params, account.lease)
        try:
            device_ids = _choose(account, wanted, request.pick)
        except Failure as failure:
            if failure.reason != "busy" or not account.make_ready([device.id for device in read_devices(wanted)]):
                raise
        else:
            if not account.make_ready(device_ids):
                return device_ids


def _choose(account: Account, wanted: object, request: pick.PickRequest | None) -> list[str]:
    if request is None:
        return [device.id for device in read_devices(wanted)]
    if account.lease:
        if len(account.lease.devices) != request.count:
            raise Failure("busy", f"The lease {account.ref.name!r} is held with {len(account.lease.devices)} devices.")
        return account.lease.devices
    seen = snapshot(wanted)
    taken = pick.mounted(seen)
    for device_id, lease in account.claims().items():
        taken[device_id] = f"the lease {lease.name!r}"
    return [device.id for device in pick.choose(request, seen, taken, pick.pausable)]


def _joins_as_guest(lease: Lease, request: Request, device_ids: list[str]) -> bool:
    """For a caller with no token. False if the lease was only kept for the next run, which this is."""
    if request.job_key is None:
        return True
    running = work.running_job(lease)
    theirs = running["key"] if running else lease.record["job_key"]
    if theirs not in (None, request.job_key) or (running and set(device_ids) != set(lease.devices)):
        advice = "Wait for it, choose another name, or end it with the restore playbook."
        raise Failure("busy", f"The lease {lease.name!r} is in use for another job. {advice}")
    return theirs is not None


def _new_terms(request: Request) -> Terms:
    return {
        "implicit": False,
        "exclusive": True,
        "idle_timeout": request.idle_timeout,
        "expires": clock.after(request.ttl),
        "job_key": request.job_key,
    }


def _amended_terms(lease: Lease, request: Request, params: dict[str, Any]) -> Terms:
    """Only what is given changes."""
    record = lease.record
    return {
        "implicit": False,
        "exclusive": record["exclusive"],
        "idle_timeout": record["idle_timeout"] if options.blank(params["idle_timeout"]) else request.idle_timeout,
        "expires": record["expires"] if options.blank(params["ttl"]) else clock.after(request.ttl),
        "job_key": request.job_key or record["job_key"],
    }


def _take_over(account: Account, lease: Lease, request: Request) -> None:
    """Start a new run in a lease that a hold has kept."""
    release.clean_up(lease)
    for earlier in lease.record["jobs"]:
        jobs.collect(lease.folder, earlier["job_id"])
    lease.set_release_when_done(False)
    lease.change_terms({**_new_terms(request), "exclusive": lease.record["exclusive"]})
    lease.save()
    account.take_over(lease)
