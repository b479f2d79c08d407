# SPDX-License-Identifier: GPL-3.0-or-later
"""Leases, receipts and usage for people. Recorded environments and keys stay out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from .._system import clock
from .._system.quantities import show_duration, show_size
from .._system.text import counted, listed
from . import daemons, returns
from .lease import Lease
from .record_types import JobState, Missing, Receipt, Restored
from .step_types import HoldStep, JobStep, PauseStep

USUAL_ENDS = ("its work ended", "nothing was left in it", "it was released")
_ENDINGS = {
    "max_time": "was stopped at its max_time",
    "disconnect": "was stopped because the controller went away",
    "request": "was stopped",
    "lost": "was lost, in a reboot or with its runner",
    "window": "was interrupted for the end of its window",
    "yield": "was interrupted to give the host back",
    "shutdown": "was interrupted by a shutdown",
    "cancelled": "was cancelled",
    "not_started": "could not start",
}
_INTERRUPTIONS = {"window": "the end of its window", "yield": "a yield"}


def lease_view(lease: Lease) -> dict[str, Any]:
    record = lease.record
    return {
        "id": lease.id,
        "name": lease.name,
        "owner": record["owner"],
        "devices": lease.devices,
        "exclusive": record["exclusive"],
        "acquired_at": record["acquired_at"],
        "state": "closing" if lease.closing else "open",
        "expires_at": clock.stamp_if_set(record["expires"]) if lease.same_boot else None,
        "keeper_running": daemons.running(lease.folder, "keeper"),
        "steps": [
            {"kind": step["kind"], "name": step["label"], "state": step.get("state"), "error": step.get("error")}
            for step in lease.steps
        ],
        "warnings": [*record["warnings"], *returns.lines(lease), *missing_lines(record.get("missing", []))],
        "missing": record.get("missing", []),
        "events": record["events"],
    }


def numbered(device_ids: Sequence[str], indexes: Mapping[str, int]) -> str:
    """As `devices` takes them, such as 0-3,6. One whose index is not known keeps its id."""
    spans: list[list[int]] = []
    for index in sorted({indexes[key] for key in device_ids if key in indexes}):
        if spans and spans[-1][-1] == index - 1:
            spans[-1].append(index)
        else:
            spans.append([index])
    parts = [f"{span[0]}-{span[-1]}" if len(span) > 2 else ",".join(map(str, span)) for span in spans]
    return ",".join([*parts, *(key for key in device_ids if key not in indexes)])


def device_words(device_ids: Sequence[str], indexes: Mapping[str, int]) -> str:
    if list(device_ids) in ([], ["cpu"]):
        return "system memory" if device_ids else "no device"
    return f"device{'s' if len(device_ids) > 1 else ''} {numbered(device_ids, indexes)}"


def job_line(job: JobState, *, with_log: bool = True, with_cause: bool = True) -> str:
    seconds = job["duration_seconds"]
    where = f"Run {job['job_id']}." + (f" Log: {job['log_path']}" if with_log else "")
    if job.get("waiting"):
        return f"Job {job['name']} is waiting for {job['waits_for']} {where}"
    if job["running"]:
        so_far = "" if seconds is None else f", for {show_duration(seconds)} now"
        return f"Job {job['name']} is running{so_far}{', and is being stopped' if job['stopped_by'] else ''}. {where}"
    took = "" if seconds is None else f" after {show_duration(seconds)}"
    code = "" if job["exit_code"] is None else f" (exit code {job['exit_code']})"
    cause = f"\n{job['cause']['msg']}".rstrip() if with_cause and "cause" in job else ""
    return f"Job {job['name']} {ending_words(job)}{took}{code}. {where}{cause}"


def ending_words(job: JobState) -> str:
    by_itself = "succeeded" if job["exit_code"] == 0 else "failed"
    return _ENDINGS.get(job["stopped_by"], "was stopped") if job["stopped_by"] else by_itself


def turn_lines(receipt: Receipt) -> list[str]:
    """For a run that was interrupted: how often, and what the earlier turns left down."""
    turns = receipt["run"]["turns"] if "run" in receipt else []
    earlier = [turn for turn in turns if turn["lease_id"] != receipt["id"]]
    if not earlier:
        return []
    causes = Counter(_INTERRUPTIONS.get(turn["stopped_by"] or "", "a reboot") for turn in earlier)
    told = " and by ".join(cause if times == 1 else f"{cause} ({times} times)" for cause, times in causes.items())
    lines = [f"It ran in {counted(len(turns), 'turn')}, interrupted by {told}."]
    for number, turn in enumerate(earlier, 1):
        lines += [f"After turn {number}: {line}" for line in missing_lines(turn["missing"])]
    return lines


def restored_line(entry: Restored) -> str:
    freed = f", which freed {show_size(entry['held_bytes'])}" if entry.get("held_bytes") else ""
    if entry.get("left_to"):
        return f"Paused {entry['name']}{freed}. It stays paused for the lease {entry['left_to']}."
    if entry["healthy"] is False:
        return f"Paused {entry['name']}{freed}. It is not back."
    if entry.get("how") == "told to stop":
        return f"Ran the stop and start commands of {entry['name']}, which freed nothing that could be measured."
    if entry.get("came_back"):  # so it was not away for all of that time
        return (
            f"Paused {entry['name']}{freed}. It came back unasked, and {'answers' if entry['healthy'] else 'runs'} now."
        )
    unasked = "Its start command was run" if entry["kind"] == "command" else "It runs again"
    back = "It answers again" if entry["healthy"] else unasked
    after = "" if entry["downtime_seconds"] is None else f", after {show_duration(entry['downtime_seconds'])} away"
    return f"Paused {entry['name']}{freed}. {back}{after}."


def missing_lines(missing: list[Missing]) -> list[str]:
    """One line, or none."""
    names = []
    for one in missing:
        name = f"{one['kind']} {one['name']}" + (f" of {one['user']}" if "user" in one else "")
        if "port" in one:
            port = f"port {one['port']}"
            name = port if one["name"] == port else f"{port} ({one['name']})"
        names.append(name)
    return [f"Up before the pause, and down after the restore: {listed(names, most=len(names))}."] if names else []


def pause_line(lease: Lease, step: PauseStep, paused: str) -> str:
    comeback = returns.of(lease, step)
    if returns.is_up(comeback):
        return f"{step['label']} should be paused, but has come back."
    if comeback and comeback["times"] > returns.MOST_TIMES:
        return f"{step['label']} should be paused, but keeps coming back."
    return f"{step['label']} is {paused if step['state'] == 'paused' else step['state']}."


def receipt_lines(receipt: Receipt, job: JobState | None = None) -> list[str]:
    """With its last job, or the given one."""
    last = receipt["jobs"][-1] if receipt["jobs"] else None
    job = job or last
    lines = [job_line(job)] if job else []
    if job and last and job["job_id"] != last["job_id"]:
        lines.append(f"Its lease went on to later runs, the last of which was {last['job_id']}.")
    else:
        lines += [*turn_lines(receipt), *peak_lines(receipt)]
    lines += [restored_line(entry) for entry in receipt["paused"]]
    if not receipt["paused"] and receipt["devices"]:
        did_pause = any(event["event"] == "paused" for event in receipt["events"])
        lines.append("Nothing was brought back." if did_pause else "Nothing was paused.")
    lines += [f"Warning: {warning}" for warning in receipt["warnings"]]
    return lines if "run" in receipt and not receipt["devices"] else [*lines, ending_line(receipt, {})]


def ending_line(receipt: Receipt, indexes: Mapping[str, int]) -> str:
    """`indexes` are today's, where they are known. A receipt of release 0.1.0 has its own only in its usage."""
    used = {str(one.get("id")): one["index"] for one in receipt["usage"] if isinstance(one.get("index"), int)}
    devices = device_words(receipt["devices"], {**used, **receipt.get("indexes", {}), **indexes})
    if not receipt["devices"]:
        return f"The lease {receipt['name']} ended."
    if receipt["released_because"] in USUAL_ENDS:
        return f"Gave back {devices} (lease {receipt['name']})."
    return f"Lease {receipt['name']} on {devices} ended: {receipt['released_because']}."


def peak_lines(receipt: Receipt) -> list[str]:
    """One line, or none. A receipt of release 0.1.0 may have advice that counted a neighbour, so that is left out."""
    own = max((size for one in receipt["usage"] if isinstance(size := one.get("job_peak_bytes"), int)), default=0)
    if own:
        advice = f" Next time, ask for need: {receipt['suggested_need']}." if receipt["suggested_need"] else ""
        return [f"Peak memory of the {'jobs' if receipt['jobs'][1:] else 'job'}: {show_size(own)}.{advice}"]
    peak = receipt["peak_used_bytes"]
    return [f"Peak memory in use, by everyone together: {show_size(peak)}."] if peak else []


def staying_lines(lease: Lease, work: list[JobStep | HoldStep]) -> list[str]:
    """For a lease that outlasts the run, because of its job or its hold."""
    lines = [pause_line(lease, step, "still paused") for step in lease.pauses]
    if not work:
        return [*lines, f"Lease {lease.name} is {'being given back' if lease.closing else 'still open'}."]
    whys = []
    for step in work:
        until = clock.stamp_if_set(step["expires"]) if step["kind"] == "hold" else None
        whys.append(f"its {step['kind']}, until {until}" if until else f"its {step['kind']}")
    lines.append(f"Lease {lease.name} stays for {' and '.join(whys)}. Then the host gives everything back by itself.")
    return lines


def usage_line(device: Mapping[str, Any]) -> str:
    parts = [f"peak memory {show_size(device['peak_used_bytes'])}"] if device["peak_used_bytes"] is not None else []
    if device["mean_utilization_percent"] is not None:
        parts.append("mean utilisation {mean_utilization_percent:g}% (p95 {p95_utilization_percent}%)".format(**device))
        parts.append(f"idle {device['idle_percent']:g}% of the time")
    if device["energy_watt_hours"] is not None:
        parts.append(f"{device['energy_watt_hours']:.1f} Wh")
    name = device["name"] if device["index"] is None else f"Device {device['index']} ({device['name']})"
    return f"{name}: {', '.join(parts) or 'no readings'}."
