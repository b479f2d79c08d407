# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_hold: take device memory, resize the hold, or let it go."""

from __future__ import annotations

from typing import Any

from ..._lease import release, turns
from ..._probe.devices import read_devices
from ..._record import calls, holds, work
from ..._steps import hold
from ..._system import clock
from ..._system.errors import bad_argument
from ..._system.quantities import Size, show_size
from .. import leasing, options
from ..call import Call, Options
from . import plan, workers
from .change import HoldChange
from .plan import Request

OPTIONS: Options = {
    "state": {"type": "str", "default": "held", "choices": ["prepared", "held", "released"]},
    "size": {"type": "raw"},
    "keep_free": {"type": "raw"},
    "lend": {"type": "raw"},
    "ttl": {"type": "raw", "default": "1h"},
    "after_job": {"type": "bool", "default": False},
    "image": {"type": "str"},
    "engine": {"type": "str", "default": "auto", "choices": ["auto", "podman", "docker"]},
}


def run(call: Call) -> None:
    call.result.update(held_bytes=0, held_bytes_by_device={}, lent_devices=[], expires_at=None)
    if call.params["state"] == "released":
        _release(call)
        return
    request, ttl = _request(call.params), _ttl(call.params)
    if not (request.size or request.keep_free):
        _change_lending(call, request)
        return
    account = leasing.peek(call)
    account.ref.require_open(account.lease)
    with calls.in_progress(None if call.check_mode else account.lease):
        devices = read_devices(options.devices(call.params, account.lease))
        for device in devices:
            plan.require_holdable(device)
        call.warnings += request.warnings(devices)
        runtime = workers.prepare(call, devices)
    if call.params["state"] == "prepared":
        call.summary.append(f"Ready to hold {request}.")
        return
    ids = [device.id for device in devices]
    with leasing.enter(call) as account:
        account.make_ready(ids)
        with turns.at_holding(ids):
            HoldChange(call, account, request, ttl, runtime).run(ids)


def _request(params: dict[str, Any]) -> Request:
    request = Request(options.size(params, "size"), options.size(params, "keep_free"), _lend(params))
    if (request.size and request.keep_free) or all(options.blank(params[key]) for key in ("size", "keep_free", "lend")):
        raise bad_argument("size", "give either size or keep_free.")
    if request.size and request.size.amount < (1e-3 if request.size.percent else 1):
        raise bad_argument("size", "it holds nothing. To let go, use state: released.")
    return request


def _lend(params: dict[str, Any]) -> Size | None:
    word = str(params["lend"]).strip().lower()
    lend = None if word == "all" else Size(0) if word == "0" else options.size(params, "lend")
    return None if lend == Size(100, percent=True) else lend


def _change_lending(call: Call, request: Request) -> None:
    """Of the hold that is there. Its amounts and its expiry stay."""
    with leasing.enter(call) as account:
        account.require_open()
        lease = account.open_lease
        if not (lease and lease.hold and work.is_alive(lease, lease.hold)):
            advice = "Give a size too (train_hold_size)."
            raise bad_argument("lend", f"the lease {account.ref.name!r} has no hold to lend from. {advice}")
        step = lease.hold
        devices = [one for one in read_devices(options.devices(call.params, lease)) if one.id in step["goals"]]
        call.warnings += request.warnings(devices)
        wanted = {one.id: request.lent_of(step["goals"][one.id]["bytes"], one) for one in devices}
        differs = any(step["goals"][key].get("lend") != size for key, size in wanted.items())
        call.changed |= differs and call.params["state"] == "held"
        if differs and call.params["state"] == "held" and not call.check_mode:
            for key, size in wanted.items():
                step["goals"][key]["lend"] = size
            hold.order(lease, step)
            hold.await_answer(lease, step)
        view = holds.view(lease, step)
        call.result.update({key: value for key, value in view.items() if key in call.result})
        call.summary.append(f"A job gets {request.lend or 'all'} of the hold in the lease {lease.name}.")


def _ttl(params: dict[str, Any]) -> float:
    ttl = 0 if str(params["ttl"]).strip().lower() == "never" else options.duration(params, "ttl")
    if not ttl:
        raise bad_argument("ttl", "a hold always expires. Give a time above 0, such as 1h.")
    return ttl


def _release(call: Call) -> None:
    named = None if call.params["devices"] is None else [device.id for device in read_devices(call.params["devices"])]
    with leasing.enter(call) as account:
        lease = account.lease
        step = lease.hold if lease else None
        sizes = holds.held_bytes(lease, step) if lease and step else {}
        going = {key: size for key, size in sizes.items() if named is None or key in named}
        if lease and step and going:
            call.changed = True
            call.summary.append(f"{'Would let' if call.check_mode else 'Let'} go of {show_size(sum(going.values()))}.")
            if not call.check_mode:
                release.let_go(lease, step, going)
        else:
            elsewhere = "".join(f" The lease {other.name!r} has one." for other in account.others if other.hold)
            call.summary.append(f"The lease {account.ref.name!r} has no hold{' there' if step else ''}.{elsewhere}")
        if step and (kept := {key: size for key, size in sizes.items() if key not in going}):
            expires_at = clock.stamp_if_set(step["expires"])
            call.result.update(held_bytes=sum(kept.values()), held_bytes_by_device=kept, expires_at=expires_at)
