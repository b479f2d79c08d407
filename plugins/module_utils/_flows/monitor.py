# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_monitor: start a recorder, or stop it and add up what it saw."""

from __future__ import annotations

import os
import re
from typing import Any

from .._lease import release
from .._lease.account import IMPLICIT, Account
from .._probe.devices import read_devices
from .._record import code, recordings, views, work
from .._record.lease import Lease
from .._record.record_types import Terms
from .._record.step_types import RecorderSettings, RecorderStep
from .._steps import recorder
from .._system import clock
from .._system.address import primary_address
from .._system.errors import Failure, bad_argument
from .._system.quantities import GIB, KIB, show_duration, show_size
from .._system.text import counted
from . import leasing, options
from .call import Call, Options

INTERVALS = (0.1, 3600.0)
SIZES = (64 * KIB, GIB // 4)
_SUMMARY_TIMEOUT = 180.0
_TERMS: Terms = {**IMPLICIT, "exclusive": False, "idle_timeout": None}

OPTIONS: Options = {
    "state": {"type": "str", "choices": ["started", "stopped"], "default": "started"},
    "interval": {"type": "raw", "default": "1s"},
    "ttl": {"type": "raw", "default": "24h"},
    "dest": {"type": "raw"},
    "format": {"type": "str", "choices": ["csv", "dmon"], "default": "csv"},
    "address": {"type": "raw"},
    "max_size": {"type": "raw", "default": "16MiB"},
}


def run(call: Call) -> None:
    settings, ttl = _settings(call.params), options.limit(call.params, "ttl")
    # A lease of its own, so that a borrow under the same name neither joins it nor ends it.
    name = options.name(call.params["lease"], "lease")
    call.params["lease"] = options.name(recordings.OWN_LEASE + name, "lease")
    call.result.update(path=None, usage_path=None, running=False, expires_at=None, usage=[], token=call.params["token"])
    if call.params["state"] == "started":
        _require_writable(settings["dest"])  # outside the lock, since a shared folder can hang
        with leasing.enter(call) as account:
            account.make_ready()
            _start(call, account, settings, ttl)
    else:
        with leasing.enter(call) as account:
            last = _stop(call, account)
        _add_up(call, last)


def _settings(params: dict[str, Any]) -> RecorderSettings:
    """The devices are chosen later."""
    interval = options.duration(params, "interval")
    if not INTERVALS[0] <= interval <= INTERVALS[1]:
        raise bad_argument("interval", f"{params['interval']!r} is not between 100ms and 1h.")
    size = options.size(params, "max_size")
    if size and (size.percent or not SIZES[0] <= size.amount <= SIZES[1]):
        raise bad_argument("max_size", f"{size} is not between {show_size(SIZES[0])} and {show_size(SIZES[1])}.")
    dest = options.path(params, "dest")
    return {
        "devices": [],
        "interval": interval,
        "max_bytes": int(size.amount) if size else recorder.MAX_BYTES,
        "dest": dest and os.path.normpath(dest),
        "dmon_name": _dmon_name(params["address"]) if params["format"] == "dmon" else None,
    }


def _dmon_name(given: object) -> str:
    address = primary_address() if options.blank(given) else options.text(given, "address").strip()
    if not re.fullmatch(r"[A-Za-z0-9_.:%-]{1,200}", address):
        raise bad_argument("address", f"{address!r} is neither an address nor a host name.")
    return f"gpu_usage_{re.sub(r'[.:%]', '_', address)}.txt"


def _ours(lease: Lease | None) -> list[RecorderStep]:
    return [step for step in lease.recorders if not step["borrow"]] if lease else []


def _start(call: Call, account: Account, settings: RecorderSettings, ttl: float | None) -> None:
    existing = account.lease
    borrow = existing if existing and existing.record["exclusive"] else None
    device_ids = [device.id for device in read_devices(options.devices(call.params, borrow, "all"))]
    settings = {**settings, "devices": device_ids}
    for step in _ours(existing):
        if existing and work.is_alive(existing, step) and settings.items() <= step.items():
            call.result["token"] = account.ref.token or existing.id
            _go_on(call, existing, step, ttl)
            return
    if call.check_mode:
        call.changed = True
        every = show_duration(settings["interval"])
        call.summary.append(f"Would record {counted(len(device_ids), 'device')} every {every}.")
        return
    # Watching a device claims nothing, so a lease that we join keeps the devices that it has.
    lease = account.acquire(borrow.devices if borrow else device_ids, _TERMS)
    if not account.ref.token:
        account.take_over(lease)
    _end(call, lease)
    step = recorder.start(lease, code.install(account.store.folder), settings, borrow=False, ttl=ttl)
    try:
        recorder.first_sample(lease, step)
    except Failure:
        release.end_work(lease, [step])
        raise
    call.changed = True
    _describe(call, lease, step)


def _go_on(call: Call, lease: Lease, step: RecorderStep, ttl: float | None) -> None:
    if step["ttl"] != ttl:
        call.changed = True
        if call.check_mode:
            step = {**step, "expires": clock.after(ttl)}
        else:
            recorder.set_ttl(lease, step, ttl)
    _describe(call, lease, step)


def _require_writable(dest: str | None) -> None:
    existing = dest
    while existing and not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing and not os.path.isdir(existing):
        raise bad_argument("dest", f"{existing} is not a folder. Give the folder that the files go in.")
    if existing and not os.access(existing, os.W_OK | os.X_OK):
        raise bad_argument("dest", f"this account cannot write to {existing}.")


def _describe(call: Call, lease: Lease, step: RecorderStep) -> None:
    expires_at = clock.stamp_if_set(step["expires"])
    call.result.update(path=step["path"], usage_path=step["usage_path"], running=True, expires_at=expires_at)
    what = f"{counted(len(step['devices']), 'device')} every {show_duration(step['interval'])}"
    call.summary.append(f"Recording {what}, until {expires_at or 'it is stopped'}, to {step['path']}")
    if problem := recordings.status(lease.folder, step["id"]).get("error"):
        call.warnings.append(f"The recorder is missing samples: {problem}")


def _end(call: Call, lease: Lease) -> None:
    steps = _ours(lease)
    call.changed |= bool(steps)
    if not call.check_mode:
        release.end_work(lease, steps)


def _stop(call: Call, account: Account) -> recordings.Recording | None:
    """Returns the last run, which may have ended by itself long ago."""
    if account.lease:
        _end(call, account.lease)
    runs = [found for folder in account.ref.folders(account.store) for found in recordings.sampled(folder)]
    return max((found for found in runs if not found["borrow"]), key=lambda found: found["started_time"], default=None)


def _add_up(call: Call, last: recordings.Recording | None) -> None:
    if last is None:
        call.summary.append("Nothing is being recorded, and no earlier run was found.")
        return
    call.result.update(path=last["path"], usage_path=last["usage_path"])
    verb = "The last"
    if call.changed:
        verb = "Would stop the" if call.check_mode else "Stopped the"
    call.summary.append(f"{verb} recording: {last['path']}")
    if last.get("error"):
        call.warnings.append(f"The recorder missed samples: {last['error']}")
    try:
        call.result["usage"] = recorder.figures(last["usage_path"], None, _SUMMARY_TIMEOUT)["usage"]
    except Failure as failure:  # the recorder has stopped all the same
        call.warnings.append(f"The usage is unknown. {failure.msg}")
    call.summary += map(views.usage_line, call.result["usage"])
