# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_info: devices, holders, leases and receipts. It only reads."""

from __future__ import annotations

import os
from contextlib import suppress
from typing import Any

from .._probe.model import Holder, Snapshot
from .._probe.snapshot import snapshot
from .._record import joblog, views
from .._record.lease import GUEST, Lease, marker_of
from .._record.store import Store, visible_stores
from .._steps import hold, job
from .._system import processes
from .._system.errors import Failure, explain
from .._system.quantities import show_size
from .._system.text import listed, printable
from .call import Call, Options

_MOST_RECEIPTS = 10

OPTIONS: Options = {}


def run(call: Call) -> None:
    call.result.update(devices=[], holders=[], leases=[], receipts=[], complete=False, gaps=[])
    lines: list[str] = []
    work: dict[str, dict[str, Any]] = {}
    for store in visible_stores(call.params["state_dir"]):
        lines += _read_store(call, store, work)
    try:
        seen = snapshot(_wanted(call))
    except Failure as failure:
        if failure.reason != "no_device" or call.params["devices"] is not None:
            call.summary += lines  # a broken driver must not hide what is paused
            raise
        seen = Snapshot([], [], [])
    call.result.update(devices=[device.view() for device in seen.devices], complete=seen.complete, gaps=seen.gaps)
    call.result["holders"] = [_holder_view(holder, seen, work) for holder in seen.holders]
    for device in seen.devices:
        users = listed((holder.describe([device.id]) for holder in seen.users_of(device.id)), most=4)
        room = f"{show_size(device.free_bytes)} free of {show_size(device.total_bytes)}"
        call.summary.append(f"{device.label[0].upper()}{device.label[1:]}: {room}" + f"; used by {users}" * bool(users))
    call.summary += ["No accelerator."] * (not seen.devices) + [f"Not seen: {gap}" for gap in seen.gaps] + lines


def _wanted(call: Call) -> object:
    if call.params["devices"] is not None:
        return call.params["devices"]
    lease_id = (call.params["token"] or "").removesuffix(GUEST)
    readable = (lease for lease in call.result["leases"] if lease["state"] != "unreadable")
    return next((lease["devices"] for lease in readable if lease["id"] == lease_id), "all")


def _read_store(call: Call, store: Store, work: dict[str, dict[str, Any]]) -> list[str]:
    """Fills in `leases` and `receipts`, and `work`: the lease of each job and hold. Returns lines for the summary."""
    leases, unreadable = store.scan()
    lines = []
    for name, lease_id, failure in unreadable:
        call.result["leases"].append({"id": lease_id, "name": name, "state": "unreadable", "error": failure.msg})
        lines.append(failure.msg)
    for lease in leases:
        try:
            view = _lease_view(lease, ours=store.owner == os.geteuid())
        except Exception as error:  # root reads what other users wrote
            view = {"id": lease.id, "name": lease.name, "state": "unreadable", "error": explain(error)}
            lines.append(f"Cannot read the lease in {lease.folder}: {view['error']}")
        else:
            lines += _lease_lines(view)
            for step in lease.steps("job", "hold"):
                expires_at = view["hold"]["expires_at"] if step["kind"] == "hold" else view["expires_at"]
                work[step["id"]] = {
                    "name": lease.name,
                    "owner": view["owner"],
                    "kind": step["kind"],
                    "expires_at": expires_at,
                }
        call.result["leases"].append(view)
    receipts: list[dict[str, Any]] = []
    for folder in store.folders():
        with suppress(Failure):
            receipts += filter(None, [store.receipt(folder)])
    receipts.sort(key=lambda receipt: str(receipt.get("events", [{}])[-1].get("time", "")), reverse=True)
    call.result["receipts"] += receipts[:_MOST_RECEIPTS]
    telling = [receipt for receipt in receipts if receipt.get("jobs") or receipt.get("paused")]
    for receipt in telling[:1]:
        with suppress(KeyError, TypeError):
            told = [*views.receipt_lines(receipt), *(f"| {line}" for line in receipt["log_tail"][-5:])]
            lines += [f"Last borrow by {receipt['owner']}, until {receipt['released_at']}:", *(f"  {t}" for t in told)]
    return lines


def _lease_view(lease: Lease, ours: bool) -> dict[str, Any]:
    jobs = [job.view(lease, step) for step in lease.steps("job")] or lease.data["jobs"][-1:]
    # Root does not open a path that another user chose.
    latest = {**jobs[0], "log_tail": joblog.tail(jobs[0]["log_path"]) if ours else []} if jobs else None
    holds = [hold.view(lease, step) for step in lease.steps("hold")]
    return {**views.lease_view(lease), "job": latest, "hold": holds[0] if holds else None}


def _lease_lines(view: dict[str, Any]) -> list[str]:
    lines = [views.job_line(view["job"])] if view["job"] else []
    if held := view["hold"]:
        lines.append(f"Holds {show_size(held['held_bytes'])} until {held['expires_at'] or 'after the job'}.")
        lines += filter(None, [held["problem"]])
    for step in view["steps"]:
        if step["error"]:
            lines.append(f"Not given back: {step['name']}: {step['error']}")
        elif step["state"] and step["kind"] != "watch":
            lines.append(f"{step['name']} is {step['state']}.")
    if not view["keeper_running"]:
        advice = "The next changing call starts it; the restore playbook ends the lease."
        lines.append(f"Its keeper is not running. {advice}")
    head = f"Lease {view['name']} of {view['owner']} on {listed(view['devices'])} is {view['state']}."
    return [head, *(f"  {line}" for line in lines)]


def _holder_view(holder: Holder, seen: Snapshot, work: dict[str, dict[str, Any]]) -> dict[str, Any]:
    ids = [device.id for device in seen.devices]
    memory = {device_id: holder.memory[device_id] for device_id in ids if device_id in holder.memory}
    marker = marker_of(holder.pid) if work and holder.identity else None
    return {
        "pid": holder.pid,
        "user": None if holder.uid is None else processes.user_name(holder.uid),
        "name": holder.name and printable(holder.name),
        "used_bytes": None if not memory or None in memory.values() else holder.bytes_on(ids),
        "used_bytes_by_device": memory,
        "devices": [device_id for device_id in ids if device_id in memory or device_id in holder.opened],
        "owner": holder.owner._asdict(),
        "lease": work.get(marker or ""),
    }
