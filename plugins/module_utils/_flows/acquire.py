# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_lease with `state: acquired`: open a lease, join one, take one over, or change one's terms."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from .._lease import release
from .._lease.account import DEFAULT_IDLE_TIMEOUT, Account
from .._probe.devices import indexes, read_devices, siblings
from .._probe.devices import warnings as driver_warnings
from .._probe.model import CPU, Device, Snapshot
from .._probe.snapshot import snapshot
from .._record import code, jobs, tickets, views, work, work_folder
from .._record.lease import Lease
from .._record.record_types import Terms
from .._record.step_types import JobStep
from .._steps import recorder
from .._system import clock
from .._system.errors import Failure
from .._system.quantities import Size
from .._system.text import listed, printable
from . import leasing, moving, options, pick, sharing
from .attaching import attaching_line
from .call import Call
from .stakes import stakes

_RETRY_EVERY = 0.5


class Request(NamedTuple):
    pick: pick.PickRequest | None
    idle_timeout: float | None
    ttl: float | None
    job_key: str | None
    need: Size | None
    need_is_unknown: bool  # as against left to a later call
    succeeds: str | None  # the caller of an earlier run, which has exited


def run(call: Call) -> None:
    request = parse(call.params)
    deadline = clock.now() + (0 if call.check_mode else options.duration(call.params, "wait_timeout"))
    while True:
        try:
            with leasing.enter(call) as account:
                take(call, account, request)
            return
        except Failure as failure:
            if failure.reason != "busy" or clock.now() >= deadline:
                raise
        time.sleep(max(0, min(_RETRY_EVERY, deadline - clock.now())))


def parse(params: dict[str, Any]) -> Request:
    idle_timeout = DEFAULT_IDLE_TIMEOUT if params["idle_timeout"] is None else options.limit(params, "idle_timeout")
    picks, unknown = pick.parse(params["pick"]), str(params["need"]).strip().lower() == "unknown"
    need = (None if unknown else options.size(params, "need")) or (picks.free if picks else None)
    if picks and need and not picks.free:
        picks = picks._replace(free=need)
    ttl = options.limit(params, "ttl")
    return Request(picks, idle_timeout, ttl, params["job"] or None, need, unknown, params["succeeds"])


def take(call: Call, account: Account, request: Request) -> None:
    """Under the lock."""
    devices = _ready_devices(call, account, request)
    device_ids = [device.id for device in devices]
    existing, has_token = account.lease, bool(account.ref.token)
    running = work.running_job(existing) if existing else None
    if request.job_key and not has_token:
        _require_nobody_resuming(account, request.job_key)
    guest = existing is not None and not has_token and _joins_as_guest(existing, request, device_ids)
    call.result.update(devices=device_ids, attached=guest, job_id=running["id"] if running else None)
    if existing and running and guest and request.job_key:
        call.notice(attaching_line(existing, running))
    left = [key for key in existing.devices if key not in device_ids] if existing and request.pick else []
    outcome = f"Lease {account.ref.name} on {views.device_words(device_ids, indexes())}" + (
        " is held already." if existing else "."
    )
    if left:
        old = listed(device.label for device in siblings(devices) if device.id in left) or listed(left)
        outcome = f"Lease {account.ref.name} moves to {listed(one.label for one in devices)}: others now use {old}."
        call.warnings.append(outcome)
    if existing is None or existing.record["exclusive"] or call.check_mode:
        account.require_unclaimed(device_ids)
    if running:
        sharing.mention(account, devices)
    else:
        sharing.admit(account, devices, request.need, need_is_final=request.need_is_unknown)
    call.warnings += [f"The health of {one.label} is {printable(one.health)}." for one in devices if one.health]
    call.warnings += driver_warnings()
    if call.check_mode:
        call.summary.append(outcome)
        call.changed = not existing or bool(left)
        call.result["token"] = ""
        call.result["lease"] = (
            views.lease_view(existing) if existing else {"name": account.ref.name, "devices": device_ids}
        )
        return
    lease = account.acquire(device_ids, _new_terms(request))
    account.end_turn()
    call.changed |= not existing or bool(left)
    call.summary.append(outcome)
    if not has_token and not running and lease.record.get("caller") != call.params["caller"]:
        lease.set_caller(call.params["caller"])  # saved below, or as the call ends
    if guest:
        lease.make_explicit()
    elif has_token:
        lease.change_terms(_amended_terms(lease, request, call.params))
        lease.save()
    elif existing:
        _take_over(account, lease, request)
    if left:
        moving.leave(account, lease, left)
    records = not has_token if call.params["record"] is None else call.params["record"]
    if records and not guest and not any(step["borrow"] for step in lease.recorders):
        recorder.start_for_borrow(lease, code.install(account.store.folder))
    call.result["lease"] = views.lease_view(lease)
    if upload := work_folder.applied(account.store, lease.name):
        call.result["upload"] = None if work_folder.running_setup(account.store, lease.name) else upload


def _require_nobody_resuming(account: Account, job_key: str) -> None:
    """Another job of its name would work in its folder, among its checkpoints."""
    ticket = tickets.interrupted(account.store, account.ref.name)
    if ticket and ticket.job_key != job_key:
        advice = "Choose another name, queue behind it with train_queue, or cancel it with the restore playbook."
        raise Failure("busy", f"The run {ticket.id} has the name {ticket.name!r}, and is waiting to go on. {advice}")


def _ready_devices(call: Call, account: Account, request: Request) -> list[Device]:
    """Choose the devices. A lease that is just giving them back is waited for, and then they are chosen again.

    It returns in our turn, so no other account chooses before our claim stands.
    """
    account.await_releases()
    while True:
        account.end_turn()
        lease = account.lease
        picks = request.pick if lease is None or _may_move(account, lease, request) else None
        wanted = lease.devices if lease and request.pick and not picks else options.devices(call.params, lease)
        # The driver can be slow, so it is asked before the turn.
        seen = snapshot(options.devices(call.params, None)) if picks else Snapshot(read_devices(wanted), [], [])
        mounted = pick.mounted(seen) if picks else {}
        account.consult(taking_turn=any(device.id != CPU for device in seen.devices))
        if account.lease is not lease:
            continue
        if request.pick and lease and len(lease.devices) != request.pick.count:
            raise Failure("busy", f"The lease {account.ref.name!r} is held with {len(lease.devices)} devices.")
        try:
            devices = _pick(account, picks, seen, mounted) if picks else seen.devices
        except Failure as failure:
            if failure.reason != "busy" or not account.await_releases([device.id for device in seen.devices]):
                raise
        else:
            if not account.await_releases([device.id for device in devices]):
                return devices


def _may_move(account: Account, lease: Lease, request: Request) -> bool:
    """Whether only a hold keeps the lease, and this is the next run."""
    is_next_run = request.job_key is not None and not account.ref.token and lease.record["job_key"] is None
    return is_next_run and lease.hold is not None and not work.running_job(lease)


def _pick(account: Account, request: pick.PickRequest, seen: Snapshot, mounted: dict[str, str]) -> list[Device]:
    taken, others = dict(mounted), sharing.others(account)
    for device in seen.devices:
        if there := stakes(others, device):
            taken[device.id] = f"{there[0].neighbour.label} ({there[0].neighbour.until})"
    taken.update({device_id: f"the lease {lease.name!r}" for device_id, lease in account.claims().items()})
    if account.lease is None:
        return pick.choose(request, seen, taken, pick.pausable)
    seen, ours = moving.as_if_lent(account.lease, seen)
    return pick.choose(request, seen, taken, pick.pausable, ours)


def _joins_as_guest(lease: Lease, request: Request, device_ids: list[str]) -> bool:
    """For a caller with no token. False if the lease was only kept for the next run, which this is."""
    if request.job_key is None:
        return True
    running = work.running_job(lease)
    theirs = running["key"] if running else lease.record["job_key"]
    caller = None if running else lease.record.get("caller")
    if caller and caller == request.succeeds:
        return False
    if theirs not in (None, request.job_key) or (running and set(device_ids) != set(lease.devices)):
        problem = f"The lease {lease.name!r} is in use for another job. {_other_job(running)}"
        raise Failure("busy", problem, **({"held_by": caller} if caller else {}))
    return theirs is not None


def _other_job(running: JobStep | None) -> str:
    if running is None:
        which = "Its run has no job running now. If that run was interrupted, the lease ends once it has been idle."
        return f"{which} Wait for it with wait_timeout, choose another name, or end it with the restore playbook."
    which = f"The run {running['id']} was started with another command, other settings or other code."
    return f"{which} Attach to it, wait for it with wait_timeout, choose another name, or end it with restore."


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
    """Start a new run in a lease that a hold has kept, or whose run was interrupted before its job."""
    release.clean_up(lease)
    for earlier in lease.record["jobs"]:
        jobs.collect(lease.folder, earlier["job_id"])
    lease.set_release_when_done(False)
    lease.set_needs(account.needs)
    lease.change_terms({**_new_terms(request), "exclusive": lease.record["exclusive"]})
    lease.save()
    account.take_over(lease)
