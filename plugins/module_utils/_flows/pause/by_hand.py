# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_pause: a lease that ends at a set time, with its servers paused, for work that we neither start nor stop."""

from __future__ import annotations

import copy
import shlex
import time
from typing import Any

from ..._lease.account import Account
from ..._probe.access import numbering, variables
from ..._probe.devices import read_devices
from ..._probe.model import Device
from ..._probe.snapshot import snapshot
from ..._record.lease import Lease
from ..._record.record_types import Record, Terms
from ..._system import clock
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import Size, show_duration
from ..._system.text import listed
from .. import acquire, leasing, options
from .. import lease as lease_flow
from ..call import COMMON_OPTIONS, Call, Options
from . import arguments, flow
from .arguments import Settings
from .need import newcomers

OPTIONS: Options = {
    **{name: option for name, option in flow.OPTIONS.items() if name != "state"},
    "lease": {"type": "str", "default": "pause"},
    "ttl": {"type": "raw"},
    "pick": {"type": "raw"},
    "wait_timeout": {"type": "raw", "default": 0},
}
USUAL_TTL = 7200.0
# However short the ttl, a new lease lasts until its servers have been paused.
_LEAST_AT_FIRST = 60.0
_IF_CUT_SHORT = "2m"  # the idle timeout, until the call has succeeded
_RETRY_EVERY = 0.5


def run(call: Call) -> None:
    settings, ttl = arguments.parse(call.params)._replace(by_hand=True), _ttl(call.params)
    call.result.update(devices=[], env={}, expires_at=None, extended=False, paused=[], left=[], restored=[])
    before = _claim(call, settings, max(ttl or USUAL_TTL, _LEAST_AT_FIRST))
    with leasing.enter(call) as account:
        try:
            _free(call, account, settings, before)
        except Exception as error:
            _take_back(call, account, before, error)
            raise
        _set_end(call, account, ttl, before)


def _ttl(params: dict[str, Any]) -> float | None:
    if options.blank(params["ttl"]):
        return None
    seconds = 0 if str(params["ttl"]).strip().lower() == "never" else options.duration(params, "ttl")
    if not seconds:
        raise bad_argument("ttl", "a pause always expires. Give a time above 0, such as 8h, and extend it later.")
    return seconds


def _claim(call: Call, settings: Settings, ttl: float) -> Record | None:
    """Acquire the lease, or join it. Returns its record as it was; None for a new one."""
    params = call.params
    given = {name: params[name] for name in (*COMMON_OPTIONS, "pick")}
    given.update(need=params["need"] if settings.need else "unknown", ttl=round(ttl, 3), idle_timeout=_IF_CUT_SHORT)
    deadline = clock.now() + (0 if call.check_mode else options.duration(params, "wait_timeout"))
    while True:
        inner = Call.with_defaults(lease_flow.OPTIONS, given, call.check_mode)
        old = leasing.peek(call).lease
        try:
            _require_no_run(old)
            acquire.run(inner)
            break
        except Failure as failure:
            if failure.reason == "restore_failed":
                after = "If your own work still has that memory, end it: the host then restores by itself."
                raise Failure(failure.reason, f"{failure.msg} {after}", **failure.details) from None
            if failure.reason != "busy" or clock.now() >= deadline:
                raise
        time.sleep(_RETRY_EVERY)
    call.changed, call.warnings = inner.changed, inner.warnings
    call.result["devices"] = params["devices"] = inner.result["devices"]
    params["token"] = inner.result["token"]
    is_the_same = old and not old.closing and old.id == inner.result["lease"].get("id")
    return copy.deepcopy(old.record) if old and is_the_same else None


def _require_no_run(lease: Lease | None) -> None:
    """Our ttl would stop its job."""
    if lease and not lease.closing and (lease.jobs or lease.record["job_key"]):
        raise Failure("busy", f"The lease {lease.name!r} is in use for a run. Wait for it, or choose another name.")


def _free(call: Call, account: Account, settings: Settings, before: Record | None) -> None:
    """A call that asks for nothing but time always gets it. It pauses only if a server has loaded in the meantime."""
    lease, had = account.open_lease, before.get("needs", {}) if before else {}
    _require_no_run(lease)
    seen = snapshot(call.params["devices"]) if lease and before and _is_pause(before) else None
    is_for_time = seen and before and not _asks_for_more(settings, seen.devices, before)
    if had and not settings.need:
        settings = settings._replace(need=Size(max(had.values())))
    if not (lease and seen and is_for_time):
        flow.pause(call, account, settings)
        return
    account.require_open()
    if newcomers(lease, seen)[1]:
        try:
            flow.pause(call, account, settings)
            return
        except Failure as failure:
            account.require_open()
            call.warnings.append(" ".join(failure.msg.splitlines()))
    flow.report_earlier(call, lease)


def _is_pause(record: Record) -> bool:
    """Only a call that has come to its end leaves these terms."""
    return record["expires"] is not None and record["idle_timeout"] is None


def _asks_for_more(settings: Settings, devices: list[Device], before: Record) -> bool:
    had, need = before.get("needs", {}), settings.need or Size(0)
    short = (one.id not in before["devices"] or need.of(one.total_bytes or 0) > had.get(one.id, 0) for one in devices)
    return any(short) or bool(settings.servers) or settings.exclusive


def _take_back(call: Call, account: Account, before: Record | None, error: Exception) -> None:
    """The pause has put its own servers back. An earlier call's claim stands as it was."""
    lease = account.open_lease
    if call.check_mode or lease is None:
        return
    if before is None:
        try:
            account.release(lease, "the pause failed")
        except Failure as failure:
            call.warnings.append(failure.msg)
        account.token = None
        call.result.pop("token", None)
        return
    lease.change_terms(before)
    lease.set_devices(before["devices"])
    lease.set_needs(before.get("needs", {}))
    lease.save_if_possible()
    if isinstance(error, Failure) and _is_pause(before):
        error.msg += f" The earlier pause stands, and still ends at {clock.stamp_if_set(before['expires'])}."


def _set_end(call: Call, account: Account, ttl: float | None, before: Record | None) -> None:
    """The time counts from now, when the memory is free. Only a ttl that was given brings an end forward."""
    lease, earlier = account.open_lease, before["expires"] if before else None
    ends = clock.now() + ttl if ttl else max(clock.now() + USUAL_TTL, earlier or 0)
    call.changed |= ends != earlier
    if lease and not call.check_mode:
        terms: Terms = {"implicit": False, "exclusive": True, "idle_timeout": None, "expires": ends, "job_key": None}
        lease.change_terms(terms)
        lease.set_release_when_done(False)
        lease.save()
    ids = list(dict.fromkeys([*(lease.devices if lease else []), *call.result["devices"]]))
    devices = read_devices(ids)
    env = variables.showing(devices, variables.present_vendors(), numbering.numbers(devices))
    call.result.update(devices=ids, env=env, expires_at=clock.stamp(ends), extended=bool(earlier and ends > earlier))
    if lease and lease.hold:
        how = f"run the hold playbook with hold_name={lease.name} hold_state=released"
        call.warnings.append(f"The lease's hold has memory there. To use it by hand, {how}.")
    call.summary += _advice(call, account.ref.name, listed(one.label for one in devices), ends, earlier)


def _advice(call: Call, name: str, where: str, ends: float, earlier: float | None) -> list[str]:
    have = "would have" if call.check_mode else "have"
    was = f" It was to end at {clock.stamp(earlier)}." if earlier and earlier != ends else ""
    lines = [f"You {have} {where} for {show_duration(ends - clock.now())}, until {clock.stamp(ends)}.{was}"]
    if call.result["env"]:
        lines.append("In a shell on the host:")
        lines += [f"export {key}={shlex.quote(value)}" for key, value in call.result["env"].items()]
    return [
        *lines,
        "For more time, run the pause playbook again" + ("." if name == "pause" else f", with pause_name={name}."),
        f"To end it sooner, run the restore playbook with restore_name={name}.",
        "Your own work is never stopped. End it in time, or a server may find no room to come back.",
    ]
