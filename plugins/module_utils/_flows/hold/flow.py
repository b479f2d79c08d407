# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_hold: take device memory, resize the hold, or let it go."""

from __future__ import annotations

from ..._lease import release
from ..._probe.devices import read_devices
from ..._record.lease import Lease, Step
from ..._steps import hold
from ..._system import clock
from ..._system.errors import bad_argument
from ..._system.quantities import show_size
from .. import options
from ..call import Call, Options
from ..tenancy import Tenancy, enter
from . import plan, workers
from .plan import Request
from .taking import HoldChange, taking_turns

OPTIONS: Options = {
    "state": {"type": "str", "default": "held", "choices": ["prepared", "held", "released"]},
    "size": {"type": "raw"},
    "keep_free": {"type": "raw"},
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
    request = Request(options.size(call.params, "size"), options.size(call.params, "keep_free"))
    if (request.size is None) == (request.keep_free is None):
        raise bad_argument("size", "give either size or keep_free.")
    if request.size and request.size.amount < (1e-3 if request.size.percent else 1):
        raise bad_argument("size", "it holds nothing. To let go, use state: released.")
    ttl = 0 if str(call.params["ttl"]).strip().lower() == "never" else options.duration(call.params, "ttl")
    if not ttl:
        raise bad_argument("ttl", "a hold always expires. Give a time above 0, such as 1h.")
    peek = Tenancy(call)
    peek.read()
    if peek.token:
        peek.require_open()
    devices = read_devices(peek.wanted_devices())
    for device in devices:
        plan.require_holdable(device)
    starter, engine = workers.prepare(call, devices)
    if call.params["state"] == "prepared":
        call.summary.append(f"Ready to hold {request}.")
        return
    ids = [device.id for device in devices]
    with enter(call) as held, taking_turns(ids):
        HoldChange(call, held, request, ids, ttl).run(starter, engine)


def _release(call: Call) -> None:
    named = None if call.params["devices"] is None else [device.id for device in read_devices(call.params["devices"])]
    with enter(call, must_be_open=False) as held:
        lease = held.lease
        step = next(iter(lease.steps("hold")), None) if lease else None
        sizes = hold.held(lease, step) if lease and step else {}
        going = {key: size for key, size in sizes.items() if named is None or key in named}
        if not lease or not step or not going:
            elsewhere = "".join(f" The lease {other.name!r} has one." for other in held.others if other.steps("hold"))
            call.summary.append(f"The lease {held.name!r} has no hold{' there' if step else ''}.{elsewhere}")
        else:
            call.changed = True
            call.summary.append(f"{'Would let' if call.check_mode else 'Let'} go of {show_size(sum(going.values()))}.")
            if not call.check_mode:
                _let_go(lease, step, going)
        if step and (kept := {key: size for key, size in sizes.items() if key not in going}):
            expires_at = None if step["expires"] is None else clock.stamp(step["expires"])
            call.result.update(held_bytes=sum(kept.values()), held_bytes_by_device=kept, expires_at=expires_at)


def _let_go(lease: Lease, step: Step, going: dict[str, int]) -> None:
    kept = {key: goal for key, goal in step["goals"].items() if key not in going}
    with hold.draining(going):
        if kept and hold.running(lease, step):
            hold.revise(lease, step, goals=kept)
            hold.answer(lease, step)
        else:
            release.end_work(lease, [step])
