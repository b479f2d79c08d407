# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_queue: check a run as far as it can be checked, and leave it with the host's starter."""

from __future__ import annotations

import time
from typing import Any, NamedTuple

from ..._lease import starting
from ..._lease.account import Account
from ..._probe import selection
from ..._probe.devices import read_devices
from ..._probe.model import Device
from ..._record import joblog, jobs, tickets, views, waiting, work
from ..._record.record_types import FORMAT, JobState
from ..._record.store import Store
from ..._record.ticket_types import Request
from ..._system import clock, commands, wall
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import show_duration, show_size
from .. import acquire, leasing, options
from ..attaching import attaching_line
from ..call import Call, Options
from ..clear.arguments import read_policy
from ..hold import flow as hold
from ..job import flow as job_flow
from ..job import launching, terms
from ..pause import arguments
from . import agenda, entering, notify, rehearsal
from .orders import PARTS, Orders

OPTIONS: Options = {
    "state": {"type": "str", "default": "submitted", "choices": ["checked", "submitted", "started"]},
    "queue": {"type": "bool", "default": False},
    "at": {"type": "raw"},
    "window": {"type": "raw"},
    "resumable": {"type": "bool", "default": False},
    "notify": {"type": "raw"},
    **{part: {"type": "dict"} for part in PARTS},
    "secret_env": {"type": "raw", "no_log": True},
    "servers": {"type": "raw"},
}
# For the starter's first word, and for a start that is under way. After that, the result says how it stands.
_FIRST_LOOK, _START = 30.0, 900.0


class Timing(NamedTuple):
    at: float | None
    window: wall.Window | None
    grace: float


def run(call: Call) -> None:
    call.result.update(job_id=None, running=False, waiting=False, exit_code=None, starts_at=None, attached=False)
    store = Store.locate(call.params["state_dir"])
    orders = Orders.given(store, call.params)
    timing, target = _timing(call.params, orders), notify.parse(call.params["notify"])
    how = starting.choose_launcher([] if call.params["state"] == "checked" else call.warnings)
    if call.params["state"] == "checked":
        call.summary.append("The host can keep a run waiting.")
        return
    request, about = _checked(call, orders, timing)
    if call.check_mode:
        wait = agenda.first_chance(request, time.time())
        call.changed, call.result["starts_at"] = True, wall.iso(wait.until) if wait and wait.until else None
        then = f"It would wait for {wait.what}" if wait else "It would start once its devices are free."
        call.summary.append(f"Would queue this job: {request['command']}\n{then}")
        return
    with leasing.enter(call) as account:
        run_id = _running_already(call, account, request)
        secrets = {tickets.CALLS: orders.stored, **_notify_file(target)}
        run_id = run_id or entering.enter(call, store, entering.Entry(request, about, secrets), how)
    _report(call, waiting.Trail(store, run_id))


def _timing(params: dict[str, Any], orders: Orders) -> Timing:
    at = None if options.blank(params["at"]) else wall.parse_start(params["at"], "at", time.time())
    window = None if options.blank(params["window"]) else wall.parse_window(params["window"], "window")
    grace = options.duration(orders.call("job").params, "grace")
    if window and window.length < (least := agenda.lead(grace) + agenda.LEAST_TURN):
        why = f"With a grace of {show_duration(grace)}, it must last {show_duration(least)} or more."
        raise bad_argument("window", f"{window} leaves the job no time to run. {why}")
    return Timing(at, window, grace)


def _checked(call: Call, orders: Orders, timing: Timing) -> tuple[Request, jobs.About]:
    params, acquiring = call.params, orders.call("acquire").params
    wanted = acquire.parse(acquiring)
    devices = read_devices(options.devices(params, None))
    devices = selection.worth_using(devices) if wanted.pick else devices
    device_ids = [device.id for device in devices]
    _check_parts(orders, devices, is_picked=wanted.pick is not None)
    job_call = orders.call("job", state="prepared", devices=device_ids, check_mode=call.check_mode)
    if orders.is_set_up():
        job_call.params["setup"] = None
    job = terms.parse(job_call)
    runtime = orders.runtime(job_call, job)
    job_flow.prepare(job_call, runtime)
    if job.place and job.place.awaits_setup and not call.check_mode:
        call.notice("Its setup will run when it starts, since another run has the work folder.")
    queues = params["queue"] or timing.at is not None or timing.window is not None
    patience = options.duration(acquiring, "wait_timeout") if str(acquiring["wait_timeout"]) != "never" else None
    try:
        rehearsal.rehearse(orders, device_ids, "a rehearsal")
    except Failure as failure:
        if failure.reason not in rehearsal.WAITED_OUT:
            raise
        if failure.reason != "busy" and (timing.at or timing.window or call.check_mode):
            call.warnings.append(f"As things stand now, it would have to wait. {failure.msg}")
    call.result.update(engine=runtime.engine, job=terms.key(job, runtime))
    request: Request = {
        "name": orders.name,
        "key": terms.key(job, runtime),
        "command": runtime.describe(),
        "upload": job.place.upload if job.place else None,
        "devices": device_ids,
        "pick": wanted.pick.count if wanted.pick else None,
        "at": timing.at,
        "at_text": None if timing.at is None else str(params["at"]),
        "window": list(timing.window) if timing.window else None,
        "resumable": params["resumable"] or timing.window is not None,
        "patience": None if queues and not patience else patience,
        "grace": job.grace,
        "max_time": job.max_time,
    }
    return request, launching.about(job, runtime, None)


def _check_parts(orders: Orders, devices: list[Device], is_picked: bool) -> None:
    """A rehearsal does not get this far while another run has the devices."""
    if orders.has("clear"):
        clearing = orders.call("clear").params
        read_policy(clearing)
        for option in ("grace", "timeout"):
            options.duration(clearing, option)
    if orders.has("pause"):
        arguments.parse(orders.call("pause").params)
    if orders.has("hold"):
        hold.run(orders.call("hold", state="prepared", check_mode=True, devices=[device.id for device in devices]))
    need = rehearsal.need_of(orders)
    for device in devices if need and not is_picked else []:
        if need and device.total_bytes is not None and need.of(device.total_bytes) > device.total_bytes:
            has = f"{device.label}, which has only {show_size(device.total_bytes)} in all"
            raise Failure("not_enough_memory", f"{need} is needed on {has}. Lower need, which is for each device.")


def _running_already(call: Call, account: Account, request: Request) -> str | None:
    lease = account.open_lease
    step = work.running_job(lease) if lease else None
    if not (lease and step and step["key"] == request["key"]):
        return None
    call.result["attached"] = True
    call.notice(attaching_line(lease, step))
    if not tickets.load(account.store, step["id"]) and (request["resumable"] or call.params["notify"]):
        call.warnings.append("That run was started without resumable, window and notify, and stays as it is.")
    return step["id"]


def _notify_file(target: dict[str, Any] | None) -> dict[str, dict[str, Any]]:
    return {tickets.NOTIFY: {"format": FORMAT, **target, "env": commands.clean_environment()}} if target else {}


def _report(call: Call, trail: waiting.Trail) -> None:
    """Once the starter has looked at it; for `started`, also once a start that is under way is over."""

    def ticket_says(*fields: str) -> bool:
        ticket = tickets.load(trail.store, trail.job_id)
        return ticket is None or not ticket.is_waiting or any(ticket.data.get(field) for field in fields)

    clock.wait_for(lambda: ticket_says("waits_for", "lease", "ending"), _FIRST_LOOK)
    if call.params["state"] == "started":
        clock.wait_for(
            lambda: ticket_says() or not (ticket_says("lease") or ticket_says("ending")), _START, slowest=0.1
        )
    state: JobState = trail.look()
    call.result.update(state, log_tail=joblog.tail(state["log_path"]))
    if state["stopped_by"] == "not_started":
        jobs.collect(trail.folder, trail.job_id)
        raise Failure(state["cause"]["reason"], state["cause"]["msg"])
    if not waiting.goes_on(state) and (state["exit_code"] != 0 or state["stopped_by"]):
        lines = [views.job_line(state), *(f"| {line}" for line in call.result["log_tail"])]
        raise Failure(jobs.reason_of(state), "\n".join(lines))
    call.summary.append(views.job_line(state, with_log=not state.get("waiting")))
