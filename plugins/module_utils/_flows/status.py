# SPDX-License-Identifier: GPL-3.0-or-later
"""The tables of gpu_info's summary: who has what, and until when."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from .._probe.model import CPU, Device, Holder, Snapshot
from .._record import claim, holds, tickets, views, work
from .._record.lease import Lease
from .._record.neighbours import Neighbour
from .._record.record_types import Receipt
from .._system import clock, processes, tables
from .._system.quantities import show_duration, show_size
from .._system.text import listed, printable

Indexes = Mapping[str, int]
_MOST_HOLDERS = 40
# Every process holds system memory.
_MOST_HOLDERS_OF_CPU = 5


def device_lines(seen: Snapshot) -> list[str]:
    rows = [
        {
            "DEVICE": device.id if device.index is None else device.index,
            "MODEL": "System memory" if device.id == CPU else device.name,
            "FREE": _size(device.free_bytes),
            "TOTAL": _size(device.total_bytes),
            "BUSY": None if device.utilization_percent is None else f"{device.utilization_percent:.0f}%",
            "HEALTH": device.health,
        }
        for device in seen.devices
    ]
    lines = tables.lines(rows) or ["No accelerator."]
    for device in seen.devices:
        if unsized := listed((f"{holder.name} (pid {holder.pid})" for holder in seen.may_hold(device)), most=4):
            lines.append(f"On {device.label}, the driver does not say who holds what; open in {unsized}.")
    return lines


def holder_lines(seen: Snapshot, holder_views: Sequence[Mapping[str, Any]], indexes: Indexes) -> list[str]:
    on: dict[int, list[Device]] = {}  # by a holder's place in the snapshot, since the driver's pids can repeat
    for device in seen.devices:
        users = [*seen.users_of(device.id), *seen.may_hold(device)]
        for holder in users[:_MOST_HOLDERS_OF_CPU] if device.id == CPU else users:
            on.setdefault(seen.holders.index(holder), []).append(device)
    rows = []
    for place, devices in on.items():
        holder, view = seen.holders[place], holder_views[place]
        rows.append(
            {
                "HOLDER": printable(holder.name or "unknown", 24),
                "PID": holder.pid,
                "USER": view["user"] or "unknown",
                "DEVICES": views.numbered([device.id for device in devices], indexes),
                "MEMORY": _size(holder.bytes_on({key for one in devices for key in seen.pool_of(one)}) or None) or "?",
                "PART OF": _part_of(holder, view["lease"]),
            }
        )
    more = [f"And {len(rows) - _MOST_HOLDERS} more."] if len(rows) > _MOST_HOLDERS else []
    return [*tables.lines(rows[:_MOST_HOLDERS]), *more, *(f"Not seen: {gap}" for gap in seen.gaps)]


def _part_of(holder: Holder, lease: Mapping[str, Any] | None) -> str | None:
    if lease:
        return f"the {lease['kind']} of the lease {lease['name']}"
    name = holder.owner.name
    return f"container {name[:12]}" if name and holder.owner.kind == "container" and len(name) == 64 else name


def _size(count: int | None) -> str | None:
    return None if count is None else show_size(count)


def lease_entry(lease: Lease, view: Mapping[str, Any], indexes: Indexes) -> tuple[dict[str, object], list[str]]:
    """Its row, and the lines under that."""
    lines = [views.job_line(view["job"], with_log=False)] if view["job"] else []
    if hold := view["hold"]:
        lines.append(_hold_line(lease, hold))
        lines += filter(None, [hold["problem"]])
    lines += [f"Not given back: {step['name']}: {step['error']}" for step in view["steps"] if step["error"]]
    lines += [views.pause_line(lease, step, "paused") for step in lease.pauses if "error" not in step]
    lines += [f"Warning: {warning}" for warning in view["warnings"]]
    if not view["keeper_running"]:
        lines.append("Its keeper is not running, so other accounts do not see its claim.")
        lines.append("The next changing call starts it; the restore playbook ends the lease.")
    devices = views.numbered(lease.devices, {**lease.indexes, **indexes})
    return _lease_row(lease.name, view["owner"], devices, view["state"], _until(lease)), lines


def claim_entry(other: Neighbour, indexes: Indexes) -> tuple[dict[str, object], list[str]]:
    """The same, for a lease of which we see only the claim."""
    alike: dict[str, list[str]] = {}
    for device_id, share in other.claim["devices"].items():
        parts = [f"needs {show_size(share['need'])}"] if share["need"] else []
        parts += [f"owes paused servers {show_size(share['owed'])}"] if share["owed"] else []
        if parts:
            alike.setdefault(" and ".join(parts), []).append(device_id)
    lines = [f"On {views.device_words(ids, indexes)}, it {wants}." for wants, ids in alike.items()]
    closing, until = other.claim["closing"], other.claim["until"]
    devices, owner = views.numbered(list(other.claim["devices"]), indexes), processes.user_name(other.uid)
    ends = "it has restored" if closing else _moment(until) if until else "no time limit"
    return _lease_row(
        printable(other.claim["name"], 64), owner, devices, "closing" if closing else "claimed", ends
    ), lines


def queue_lines(queue: Sequence[Mapping[str, Any]], indexes: Indexes, *, with_owner: bool) -> list[str]:
    entries: list[tuple[dict[str, object], list[str]]] = []
    for run in queue:
        devices = views.numbered(run["devices"], indexes)
        row = {
            "WAITING": run["job_id"],
            "NAME": run["name"],
            "OWNER": run["owner"] if with_owner else None,
            "DEVICES": f"{run['pick']} of {devices}" if run["pick"] else devices,
            "RAN": show_duration(run["duration_seconds"]) if run["duration_seconds"] else None,
            "COMMAND": " ".join(run["command"].split()),
        }
        entries.append((row, [f"It waits for {run['waits_for']}"] if run.get("waiting") else []))
    return lease_lines(entries)


def lease_lines(entries: Sequence[tuple[dict[str, object], list[str]]]) -> list[str]:
    """A table, with some lines under each row."""
    table = tables.lines([row for row, _notes in entries])
    lines = table[:1]
    for line, (_row, notes) in zip(table[1:], entries):
        lines += [line, *(f"  {note}" for note in notes)]
    return lines


def _lease_row(name: str, owner: str, devices: str, state: str, until: str) -> dict[str, object]:
    return {"LEASE": name, "OWNER": owner, "DEVICES": devices or "none", "STATE": state, "UNTIL": until}


def _until(lease: Lease) -> str:
    if lease.closing:
        return "it has restored"
    if deadline := claim.of(lease)["until"]:
        return _moment(deadline)
    record = lease.record
    if work.any_alive(lease) and (record["release_when_done"] or (record["implicit"] and not lease.pauses)):
        return "its hold ends" if lease.hold else "its job ends"
    if record["implicit"] and not lease.pauses:
        return "its recording ends"
    if lease.hold:  # it is not idle before that
        return "it is released, or after its hold"
    return (
        f"it is released, or idle for {show_duration(idle)}" if (idle := record["idle_timeout"]) else "it is released"
    )


def _moment(at: float) -> str:
    left = at - clock.now()
    return f"{clock.stamp(at)} ({f'in {show_duration(round(left))}' if left > 0 else 'passed'})"


def _hold_line(lease: Lease, hold: holds.View) -> str:
    until, goals = hold["expires_at"] or "after the job", lease.hold["goals"] if lease.hold else {}
    if not hold["lent_devices"]:
        return f"Holds {show_size(hold['held_bytes'])} until {until}."
    sizes = [goals[key]["bytes"] for key in hold["lent_devices"]]
    lent = sum(filter(None, sizes)) - sum(hold["held_bytes_by_device"][key] for key in hold["lent_devices"])
    amount = "the rest" if None in sizes else show_size(lent)
    return f"Holds {show_size(hold['held_bytes'])}, and has lent {amount} to its job. The hold lasts until {until}."


def last_lease_lines(receipt: Receipt, indexes: Indexes, *, with_owner: bool) -> list[str]:
    """What the table of runs lacks: what was paused, what went wrong, and the end of the log."""
    lines = [views.job_line(job, with_log=False) for job in receipt["jobs"][-1:]]
    lines += [*views.peak_lines(receipt), *map(views.restored_line, receipt["paused"])]
    lines += [f"Warning: {warning}" for warning in receipt["warnings"]]
    lines += [] if receipt["released_because"] in views.USUAL_ENDS else [views.ending_line(receipt, indexes)]
    lines += [f"| {printable(line, tables.WIDTH - 2)}".rstrip() for line in receipt["log_tail"][-5:]]
    whose = f" of {receipt['owner']}" if with_owner else ""
    what = "FINISHED RUN" if receipt["jobs"] else "PAUSE"
    if receipt["jobs"] and receipt["jobs"][-1]["stopped_by"] in tickets.INTERRUPTIONS:
        what = "TURN"
    return [
        f"LAST {what}{whose}, given back at {receipt['released_at']}",
        *lines,
    ]
