# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_monitor: start a recorder, or stop it and add up what it saw."""

from __future__ import annotations

import os
import re
from typing import Any

from .._record import code, views
from .._record.lease import Lease, Step
from .._steps import recorder
from .._system import clock
from .._system.errors import Failure, bad_argument
from .._system.quantities import GIB, KIB, show_duration, show_size
from . import options, tenancy
from .call import Call, Options

INTERVALS = (0.1, 3600.0)
SIZES = (64 * KIB, GIB // 4)
_SUMMARY_TIMEOUT = 180.0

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
    call.params["lease"] = options.name(recorder.OWN_LEASE + name, "lease")
    call.result.update(path=None, usage_path=None, running=False, expires_at=None, usage=[], token=call.params["token"])
    starting = call.params["state"] == "started"
    if starting:  # outside the lock, since a shared folder can hang
        _require_writable(settings["dest"])
    with tenancy.enter(call, must_be_open=starting) as held:
        if starting:
            _start(call, held, settings, ttl)
            return
        last = _stop(call, held)
    _add_up(call, last)


def _settings(params: dict[str, Any]) -> dict[str, Any]:
    interval = options.duration(params, "interval")
    if not INTERVALS[0] <= interval <= INTERVALS[1]:
        raise bad_argument("interval", f"{params['interval']!r} is not between 100ms and 1h.")
    size = options.size(params, "max_size")
    if size and (size.percent or not SIZES[0] <= size.amount <= SIZES[1]):
        raise bad_argument("max_size", f"{size} is not between {show_size(SIZES[0])} and {show_size(SIZES[1])}.")
    dest = None if options.blank(params["dest"]) else options.text(params["dest"], "dest")
    if dest and not os.path.isabs(dest):
        raise bad_argument("dest", f"{dest!r} is not an absolute path (~ and $ are not expanded).")
    return {
        "interval": interval,
        "max_bytes": int(size.amount) if size else recorder.MAX_BYTES,
        "dest": dest and os.path.normpath(dest),
        "dmon_name": _dmon_name(params["address"]) if params["format"] == "dmon" else None,
    }


def _dmon_name(given: object) -> str:
    from .._system.address import primary_address

    address = primary_address() if options.blank(given) else options.text(given, "address").strip()
    if not re.fullmatch(r"[A-Za-z0-9_.:%-]{1,200}", address):
        raise bad_argument("address", f"{address!r} is neither an address nor a host name.")
    return f"gpu_usage_{re.sub(r'[.:%]', '_', address)}.txt"


def _ours(lease: Lease | None) -> list[Step]:
    return [step for step in lease.steps("recorder") if not step["borrow"]] if lease else []


def _start(call: Call, held: tenancy.Tenancy, settings: dict[str, Any], ttl: float | None) -> None:
    from .._probe.devices import read_devices

    joined = held.lease is not None and held.lease.data["exclusive"]
    asked = call.params["devices"]
    device_ids = [device.id for device in read_devices(held.wanted_devices() if joined or asked is not None else "all")]
    wanted = {**settings, "devices": device_ids}
    lease, earlier = held.lease, _ours(held.lease)
    for step in earlier:
        if lease and recorder.view(lease, step)["running"] and all(step[key] == wanted[key] for key in wanted):
            call.result["token"] = held.token or lease.id
            if step["ttl"] != ttl:
                _set_ttl(call, lease, step, ttl)
            _describe(call, lease, step)
            return
    if call.check_mode:
        call.changed = True
        call.summary.append(f"Would record {_count(device_ids)} every {show_duration(settings['interval'])}.")
        return
    # Watching a device claims nothing, so a lease that we join keeps the devices that it has.
    lease = held.acquire(lease.devices if lease and joined else device_ids, exclusive=False, idle_timeout=None)
    call.result["token"] = held.token or lease.id
    _end(call, lease, earlier)
    step = recorder.start(lease, code.install(held.store.folder), device_ids, borrow=False, ttl=ttl, **settings)
    try:
        recorder.first_sample(lease, step)
    except Failure:
        recorder.undo(lease, step)
        lease.drop(step)
        raise
    call.changed = True
    _describe(call, lease, step)


def _set_ttl(call: Call, lease: Lease, step: Step, ttl: float | None) -> None:
    call.changed = True
    step.update(ttl=ttl, expires=None if ttl is None else clock.now() + ttl)
    if not call.check_mode:
        lease.save()
        lease.poke(recorder.daemon_of(step))


def _require_writable(dest: str | None) -> None:
    existing = dest
    while existing and not os.path.lexists(existing):
        existing = os.path.dirname(existing)
    if existing and not os.path.isdir(existing):
        raise bad_argument("dest", f"{existing} is not a folder. Give the folder that the files go in.")
    if existing and not os.access(existing, os.W_OK | os.X_OK):
        raise bad_argument("dest", f"this account cannot write to {existing}.")


def _describe(call: Call, lease: Lease, step: Step) -> None:
    view = recorder.view(lease, step)
    call.result.update(path=step["path"], usage_path=step["usage_path"], running=True, expires_at=view["expires_at"])
    until = f"until {view['expires_at']}" if view["expires_at"] else "until it is stopped"
    call.summary.append(
        f"Recording {_count(step['devices'])} every {show_duration(step['interval'])}, {until}, to {step['path']}"
    )
    if view["problem"]:
        call.warnings.append(f"The recorder is missing samples: {view['problem']}")


def _count(device_ids: list[str]) -> str:
    return f"{len(device_ids)} device{'s' * (len(device_ids) != 1)}"


def _end(call: Call, lease: Lease, steps: list[Step]) -> None:
    from .._lease.release import end_work

    call.changed |= bool(steps)
    if not call.check_mode:
        end_work(lease, steps)


def _stop(call: Call, held: tenancy.Tenancy) -> Step | None:
    """Returns the last run, which may have ended by itself long ago."""
    if held.lease:
        _end(call, held.lease, _ours(held.lease))
    folders = filter(None, [held.folder_of_token()]) if held.token else held.store.folders_named(held.name)
    runs = [found for folder in folders for found in recorder.runs(folder) if not found["borrow"]]
    return max(runs, key=lambda found: found["started_time"], default=None)


def _add_up(call: Call, last: Step | None) -> None:
    if last is None:
        call.summary.append("Nothing is being recorded, and no earlier run was found.")
        return
    call.result.update(path=last["path"], usage_path=last["usage_path"])
    verb = "Would stop the" if call.check_mode and call.changed else "Stopped the" if call.changed else "The last"
    call.summary.append(f"{verb} recording: {last['path']}")
    if last.get("error"):
        call.warnings.append(f"The recorder missed samples: {last['error']}")
    try:
        call.result["usage"] = recorder.figures(last, [], _SUMMARY_TIMEOUT)["usage"]
    except Failure as failure:  # the recorder has stopped all the same
        call.warnings.append(f"The usage is unknown. {failure.msg}")
    call.summary += map(views.usage_line, call.result["usage"])
