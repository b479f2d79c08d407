# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_info: devices, holders, leases, runs and receipts. It only reads."""

from __future__ import annotations

import os
from typing import Any

from .._probe import devices
from .._probe.model import Holder, Snapshot
from .._probe.snapshot import snapshot
from .._record import (
    claim,
    daemons,
    holds,
    joblog,
    jobs,
    neighbours,
    run_views,
    runs,
    tickets,
    views,
    waiting,
    work_folder,
)
from .._record.lease import Lease
from .._record.marker import marker_of
from .._record.neighbours import Neighbour
from .._record.record_types import Receipt
from .._record.store import Store, name_and_id, visible_stores
from .._record.tokens import LeaseRef
from .._system import clock, processes
from .._system.errors import Failure, explain
from .._system.text import printable
from . import options, status
from .call import Call, Options

OPTIONS: Options = {}
_MOST_RECEIPTS = 10
_MOST_RUNS = 10
# By the id of each job and hold, what its processes show of their lease.
LeasesByMarker = dict[str, dict[str, Any]]


def run(call: Call) -> None:
    call.result.update(devices=[], holders=[], leases=[], claims=[], queue=[], runs=[], receipts=[], work_folders=[])
    call.result.update(complete=False, gaps=[])
    stores = visible_stores(call.params["state_dir"])
    seen, broken = Snapshot([], [], []), None
    try:
        seen = snapshot(options.devices(call.params, _lease_of_token(call, stores), "all"))
    except Failure as failure:  # a broken driver must not hide what is paused
        if failure.reason != "no_device" or call.params["devices"] is not None:
            broken = failure
    indexes, by_marker = devices.indexes(), LeasesByMarker()
    leases = _read_leases(call, stores, indexes, by_marker)
    parts = [leases, *(_read_queue(call, store, indexes) for store in stores), _read_runs(call, stores)]
    parts += [_read_receipts(call, store, indexes) for store in stores]
    parts.append(_read_work_folders(call, stores))
    if not broken:
        call.result.update(devices=[device.view() for device in seen.devices], complete=seen.complete, gaps=seen.gaps)
        call.warnings += devices.warnings()
        call.result["holders"] = [_holder_view(holder, seen, by_marker) for holder in seen.holders]
        parts[:0] = [status.device_lines(seen), status.holder_lines(seen, call.result["holders"], indexes)]
    for part in filter(None, parts):
        call.summary += ["", *part] if call.summary else part
    if broken:
        call.summary.append("")
        raise broken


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


def _read_leases(call: Call, stores: list[Store], indexes: status.Indexes, by_marker: LeasesByMarker) -> list[str]:
    """Adds to the result and to `by_marker`. Like the other readers, it returns lines for the summary."""
    entries, problems, shown = [], {}, set()
    for store in stores:
        leases, unreadable = store.scan()
        problems.update({folder: failure.msg for folder, failure in unreadable})
        for lease in leases:
            try:
                view = _lease_view(lease, ours=store.owner == os.geteuid())
                entries.append(status.lease_entry(lease, view, indexes))
            except Exception as error:  # root reads what other users wrote, also in the files beside the record
                problems[lease.folder] = f"Cannot read the lease in {lease.folder}: {explain(error)}"
                continue
            call.result["leases"].append(view)
            shown.add((store.owner, lease.id))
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
    for other in neighbours.read(neighbours.names(), call.warnings):
        call.result["claims"] += _claim_views(other)
        if other.claim["devices"] and (other.uid, other.lease_id) not in shown:
            entries.append(status.claim_entry(other, indexes))
    return [*status.lease_lines(entries), *problems.values()] or ["No leases."]


def _read_queue(call: Call, store: Store, indexes: status.Indexes) -> list[str]:
    found, unreadable = tickets.scan(store)
    entries: list[dict[str, Any]] = []
    problems = [one.failure.msg for one in unreadable]
    for ticket in found:
        try:
            if ticket.is_waiting:
                entries.append({**waiting.view(ticket), "position": len(entries) + 1})
        except Exception as error:  # root reads what other users wrote
            problems.append(f"Cannot read the ticket in {ticket.folder}: {explain(error)}")
    call.result["queue"] += entries
    if entries and not daemons.running(tickets.queue_folder(store), "starter"):
        problems.append("The starter is not running, so none of these starts. Your next run, yield or stop starts it.")
    return [*status.queue_lines(entries, indexes, with_owner=store.owner != os.geteuid()), *problems]


def _read_runs(call: Call, stores: list[Store]) -> list[str]:
    """Of each account, the latest and all that still run."""
    recent = [
        one
        for store in stores
        for rank, one in enumerate(run for run in runs.counted(runs.of(store)) if not run.is_waiting)
        if rank < _MOST_RUNS or one.state["running"]
    ]
    call.result["runs"] = [one.view() for one in sorted(recent, key=lambda one: one.began, reverse=True)]
    with_owner = any(one.owner != os.geteuid() for one in recent)
    return run_views.table(call.result["runs"], with_owner=with_owner) or ["No runs."]


def _read_receipts(call: Call, store: Store, indexes: status.Indexes) -> list[str]:
    by_folder, unreadable = store.receipts()
    lines = [f"bad_record: {one.failure.msg}" for one in unreadable]
    call.warnings += lines
    newest_first = sorted(by_folder.values(), key=lambda receipt: receipt["events"][-1]["time"], reverse=True)
    call.result["receipts"] += newest_first[:_MOST_RECEIPTS]
    last = next(filter(_is_a_borrow, newest_first), None)
    return lines + (status.last_lease_lines(last, indexes, with_owner=store.owner != os.geteuid()) if last else [])


def _is_a_borrow(receipt: Receipt) -> bool:
    """A setup has no devices."""
    return bool(receipt["paused"] or (receipt["jobs"] and receipt["devices"]))


def _read_work_folders(call: Call, stores: list[Store]) -> list[str]:
    found = call.result["work_folders"] = [
        {"name": name, "owner": processes.user_name(store.owner), "path": work_folder.path(store, name)}
        for store in stores
        if not os.path.islink(os.path.dirname(work_folder.path(store, "any"))) or store.owner == os.geteuid()
        for name in work_folder.names(store)
    ]
    return ["WORK FOLDERS", *(one["path"] for one in found)] if found else []


def _lease_view(lease: Lease, ours: bool) -> dict[str, Any]:
    view = {**views.lease_view(lease), "job": None, "hold": holds.view(lease, lease.hold) if lease.hold else None}
    view["ends_by"] = clock.stamp_if_set(claim.of(lease)["until"])
    if job := jobs.latest(lease):
        # Root does not open a path that another user chose.
        view["job"] = {**job, "log_tail": joblog.tail(job["log_path"]) if ours else []}
    return view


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
