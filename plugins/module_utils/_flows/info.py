# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_info: devices, holders, leases and receipts. It only reads."""

from __future__ import annotations

import os
from typing import Any

from .._probe import devices
from .._probe.model import Device, Holder, Snapshot
from .._probe.snapshot import snapshot
from .._record import holds, joblog, jobs, neighbours, views
from .._record.lease import Lease
from .._record.marker import marker_of
from .._record.neighbours import Neighbour
from .._record.store import Store, name_and_id, visible_stores
from .._record.tokens import LeaseRef
from .._system import clock, processes
from .._system.errors import Failure, explain
from .._system.quantities import show_size
from .._system.text import listed, printable
from . import options
from .call import Call, Options
from .stakes import stakes

OPTIONS: Options = {}
_MOST_RECEIPTS = 10
# By the id of each job and hold, what its processes show of their lease.
LeasesByMarker = dict[str, dict[str, Any]]


def run(call: Call) -> None:
    call.result.update(devices=[], holders=[], leases=[], claims=[], receipts=[], complete=False, gaps=[])
    lines: list[str] = []
    by_marker: LeasesByMarker = {}
    stores = visible_stores(call.params["state_dir"])
    for store in stores:
        lines += _read_leases(call, store, by_marker)
        lines += _read_receipts(call, store)
    claims = neighbours.read(neighbours.names(), call.warnings)
    call.result["claims"] = [view for other in claims for view in _claim_views(other)]
    try:
        seen = snapshot(options.devices(call.params, _lease_of_token(call, stores), "all"))
    except Failure as failure:
        if failure.reason != "no_device" or call.params["devices"] is not None:
            call.summary += lines  # a broken driver must not hide what is paused
            raise
        seen = Snapshot([], [], [])
    call.result.update(devices=[device.view() for device in seen.devices], complete=seen.complete, gaps=seen.gaps)
    call.warnings += devices.warnings()
    call.result["holders"] = [_holder_view(holder, seen, by_marker) for holder in seen.holders]
    for device in seen.devices:
        call.summary.append(_device_line(device, seen))
        call.summary += [f"  Claimed by {stake}." for stake in stakes(claims, device)]
    call.summary += [] if seen.devices else ["No accelerator."]
    call.summary += [f"Not seen: {gap}" for gap in seen.gaps]
    call.summary += lines


def _lease_of_token(call: Call, stores: list[Store]) -> Lease | None:
    if not call.params["token"]:
        return None
    ref = LeaseRef("", call.params["token"])
    return next((lease for store in stores for lease in store.leases() if ref.means(lease.folder)), None)


def _claim_views(other: Neighbour) -> list[dict[str, Any]]:
    claim = other.claim
    return [
        {
            "device": printable(device_id, 100),
            "owner": processes.user_name(other.uid),
            "name": printable(claim["name"], 64),
            "state": "closing" if claim["closing"] else "open",
            "need_bytes": share["need"],
            "owed_bytes": share["owed"],
            "expires_at": clock.stamp_if_set(claim["until"]),
        }
        for device_id, share in claim["devices"].items()
    ]


def _device_line(device: Device, seen: Snapshot) -> str:
    name = device.label[0].upper() + device.label[1:]
    line = f"{name}: {show_size(device.free_bytes)} free of {show_size(device.total_bytes)}"
    line += f"; its health is {printable(device.health)}" if device.health else ""
    users = listed((holder.describe(seen.pool_of(device)) for holder in seen.users_of(device.id)), most=4)
    line += f"; used by {users}" if users else ""
    unsized = listed((f"{holder.name} (pid {holder.pid})" for holder in seen.may_hold(device)), most=4)
    return f"{line}; open in {unsized}" if unsized else line


def _read_leases(call: Call, store: Store, by_marker: LeasesByMarker) -> list[str]:
    """Adds to the result and to `by_marker`. Returns lines for the summary."""
    leases, unreadable = store.scan()
    problems = {folder: failure.msg for folder, failure in unreadable}
    lines = []
    for lease in leases:
        try:
            view = _lease_view(lease, ours=store.owner == os.geteuid())
            lines += _lease_lines(lease, view)
        except Exception as error:  # root reads what other users wrote, also in the files beside the record
            problems[lease.folder] = f"Cannot read the lease in {lease.folder}: {explain(error)}"
            continue
        call.result["leases"].append(view)
        for step in lease.work:
            by_marker[step["id"]] = {
                "name": lease.name,
                "owner": view["owner"],
                "kind": step["kind"],
                "expires_at": view["hold"]["expires_at"] if step["kind"] == "hold" else view["expires_at"],
            }
    for folder, problem in problems.items():
        name, lease_id = name_and_id(folder)
        entry = {"id": lease_id, "name": name, "state": "unreadable", "reason": "bad_record", "error": problem}
        call.result["leases"].append(entry)
    return [*problems.values(), *lines]


def _read_receipts(call: Call, store: Store) -> list[str]:
    by_folder, unreadable = store.receipts()
    lines = [f"bad_record: {one.failure.msg}" for one in unreadable]
    call.warnings += lines
    newest_first = sorted(by_folder.values(), key=lambda receipt: receipt["events"][-1]["time"], reverse=True)
    call.result["receipts"] += newest_first[:_MOST_RECEIPTS]
    last = next((receipt for receipt in newest_first if receipt["jobs"] or receipt["paused"]), None)
    if last:
        lines.append(f"Last borrow by {last['owner']}, until {last['released_at']}:")
        lines += [f"  {line}" for line in views.receipt_lines(last)]
        lines += [f"  | {line}" for line in last["log_tail"][-5:]]
    return lines


def _lease_view(lease: Lease, ours: bool) -> dict[str, Any]:
    view = {**views.lease_view(lease), "job": None, "hold": holds.view(lease, lease.hold) if lease.hold else None}
    if job := jobs.latest(lease):
        # Root does not open a path that another user chose.
        view["job"] = {**job, "log_tail": joblog.tail(job["log_path"]) if ours else []}
    return view


def _lease_lines(lease: Lease, view: dict[str, Any]) -> list[str]:
    lines = [views.job_line(view["job"])] if view["job"] else []
    if hold := view["hold"]:
        lines.append(_hold_line(lease, hold))
        lines += filter(None, [hold["problem"]])
    lines += [f"Not given back: {step['name']}: {step['error']}" for step in view["steps"] if step["error"]]
    lines += [views.pause_line(lease, step, "paused") for step in lease.pauses if "error" not in step]
    lines += [f"Warning: {warning}" for warning in view["warnings"]]
    if not view["keeper_running"]:
        advice = "The next changing call starts it; the restore playbook ends the lease."
        lines.append(f"Its keeper is not running, so other accounts do not see its claim. {advice}")
    head = f"Lease {view['name']} of {view['owner']} on {listed(view['devices'])} is {view['state']}."
    return [head, *(f"  {line}" for line in lines)]


def _hold_line(lease: Lease, hold: holds.View) -> str:
    until, goals = hold["expires_at"] or "after the job", lease.hold["goals"] if lease.hold else {}
    if not hold["lent_devices"]:
        return f"Holds {show_size(hold['held_bytes'])} until {until}."
    sizes = [goals[key]["bytes"] for key in hold["lent_devices"]]
    lent = sum(filter(None, sizes)) - sum(hold["held_bytes_by_device"][key] for key in hold["lent_devices"])
    amount = "the rest" if None in sizes else show_size(lent)
    return f"Holds {show_size(hold['held_bytes'])}, and has lent {amount} to its job. The hold lasts until {until}."


def _holder_view(holder: Holder, seen: Snapshot, leases: LeasesByMarker) -> dict[str, Any]:
    ids = [device.id for device in seen.devices]
    memory = {device_id: holder.memory[device_id] for device_id in ids if device_id in holder.memory}
    marker = marker_of(holder.pid) if leases and holder.identity else None
    return {
        "pid": holder.pid,
        "user": None if holder.uid is None else processes.user_name(holder.uid),
        "name": holder.name and printable(holder.name),
        "used_bytes": None if not memory or None in memory.values() else holder.bytes_on(ids),
        "used_bytes_by_device": memory,
        "ram_bytes": holder.ram or None,
        "devices": [device_id for device_id in ids if device_id in memory or device_id in holder.opened],
        "owner": holder.owner._asdict(),
        "lease": leases.get(marker or ""),
    }
