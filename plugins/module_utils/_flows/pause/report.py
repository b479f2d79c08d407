# SPDX-License-Identifier: GPL-3.0-or-later
"""What llm_pause tells: the entries of `paused`, and lines for a person."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..._probe import apu
from ..._probe.model import Device, Holder, Snapshot
from ..._record.step_types import PauseStep
from ..._system.errors import Failure
from ..._system.quantities import GIB, show_size
from ..._system.text import listed
from . import hints
from .need import Need
from .plan import Move, Verdict
from .target import Target


def entry(step: PauseStep, device_ids: list[str], already: bool) -> dict[str, Any]:
    held = sum(step["held_bytes"].get(device_id, 0) for device_id in device_ids)
    companions = []
    if step["kind"] == "unit":
        companions = [name for name in (*step["triggers"], *step["units"]) if name != step["unit"]]
    elif step["kind"] == "container":
        companions = [f"container {sidecar['name']}" for sidecar in step.get("sidecars", ())]
    elif step["kind"] == "process" and "launcher" in step:
        launcher = step["launcher"]
        others = [f"{memo['kind']} (pid {memo['identity'][1]})" for memo in step["servers"][1:] if memo["identity"]]
        beside = [] if launcher["on_request"] else [f"port {port}" for port in launcher["ports"]]
        companions = [launcher["name"], *others, *beside]
    return {
        **step["view"],
        "kind": step["kind"],
        "how": step["how"],
        "held_bytes": held if held or step["view"]["held_bytes"] is not None else None,
        "models": [model["name"] for memo in step["servers"] for model in memo["models"] or ()],
        "also_stopped": companions,
        "can_reload": step["kind"] == "models" and step["reloads"],
        "shared_with": step.get("shared_with"),
        "already": already,
    }


def left_entry(target: Target, verdict: Verdict, device_ids: list[str], is_next: bool = False) -> dict[str, Any]:
    """`is_next` is for check mode, where another is tried first."""
    why = "it is tried only if that does not free enough" if is_next and verdict.way else None
    return {**target.view(device_ids), "why": why or _why_left(target, verdict, device_ids)}


def _why_left(target: Target, verdict: Verdict, device_ids: list[str]) -> str:
    if verdict.why and target.no_stop and not verdict.way and not target.commands and not target.excluded:
        item = target.allow or hints.commands(target)
        return f"{verdict.why}. To allow a stop, {hints.sentence(item)}" if item else verdict.why
    if why := target.excluded or verdict.why:
        return why
    if target.bytes_on(device_ids) or target.blind or target.may_hold:
        return "enough is free without it"
    if target.memory_unknown:
        return "how much it holds is unknown, which is no reason to stop it"
    return "it holds memory only on other devices" if target.memory else "it holds no memory there"


def problems(target: Target, verdict: Verdict) -> list[str]:
    """Warnings about the servers whose API is of no use."""
    found = []
    for server, answer in zip(target.servers, target.answers or ()):
        if answer.problem:
            lost = ", so what it has loaded will not be loaded again" if verdict.way and server.api.reloads() else ""
            handled = " It is handled through its owner." if verdict.way else ""
            found.append(f"{target.label} {answer.problem}{lost}.{handled}")
    return found


def paused_line(item: dict[str, Any], step: PauseStep, check_mode: bool) -> str:
    name = item["name"] + (f" (with {listed(item['also_stopped'])})" if item["also_stopped"] else "")
    models = f" Models: {listed(item['models'])}." if item["models"] else ""
    if item["already"] or item["shared_with"]:
        by = f" by the lease {item['shared_with']}; the last lease to end restores it" if item["shared_with"] else ""
        return f"{name} is {item['how']} already{by}."
    amount = f"{'would free' if check_mode else 'freed'} {show_size(item['held_bytes'])}"
    is_blind = step["kind"] == "command" and (not item["server"] or step["how"] != "stopped")
    if item["held_bytes"] is None or (is_blind and not item["held_bytes"]):
        amount = "frees an unknown amount" if check_mode else "freed nothing that could be measured"
    elif item["held_bytes"] == 0:
        amount = "held nothing yet"
    line = f"{'Would pause' if check_mode else 'Paused'} {name}: {item['how']}, which {amount}.{models}"
    if item["busy"] and check_mode:
        line += " It is answering a request, which would finish first."
    if step["kind"] == "models" and step["reloads"]:
        why = f"It is not stopped, since {step['no_stop']}. " if step["no_stop"] else ""
        line += f" {why}A client can load a model again; the keeper then unloads it again."
    return line


def put_back_line(name: str, freed: int) -> str:
    outcome = f"{show_size(freed)}, but enough is free without that" if freed else "nothing that could be measured"
    return f"Tried pausing {name}. It freed {outcome}, so it was put back."


def trial_lines(devices: list[Device], unsure: Mapping[str, int], moves: list[Move], exclusive: bool) -> list[str]:
    """For check mode."""
    undo = "" if exclusive else ", and what does not help would be put back"
    return [
        f"The driver does not say who holds {show_size(unsure[device.id])} on {device.label}. It may be "
        f"{listed(move.target.label for move in moves if device.id in move.target.may_hold)}. "
        f"Each pause would be measured{undo}."
        for device in devices
        if device.id in unsure
    ]


def unknown_server(item: str) -> str:
    return f"it listens, but is no server that we know. To pause it, {hints.sentence(item)}"


def left_line(item: dict[str, Any]) -> str:
    held = "" if item["held_bytes"] == 0 else f", holding {show_size(item['held_bytes'])}"
    return f"Left {item['name']}{held}: {item['why']}."


def room_line(
    devices: list[Device], room: dict[str, int], need: dict[str, int], predicted: bool, unsure: Mapping[str, int]
) -> str:
    parts = [
        show_size(max(0, room[device.id]))
        + (f" to {show_size(room[device.id] + unsure[device.id])}" if device.id in unsure else "")
        + f" {'in' if device.index is None else 'on'} {device.label}"
        + "".join(f" and {one.label} together" for one in devices if one.pool == device.pool and one != device)
        + (f" (need {show_size(need[device.id])})" if need else "")
        for device in devices
        if device.id in room
    ]
    return f"{'Would be free' if predicted else 'Free'}: {listed(parts)}." if parts else ""


def room_notes(seen: Snapshot, need: Need) -> list[str]:
    """What that line counts, though the driver does not call it free."""
    lines = [
        f"The driver does not say what the job has on {one.label}; it is taken to be enough."
        for one in need.job_is_hidden
        if need.by_device
    ]
    for device in seen.devices:
        if (kept := seen.lingering(device) - need.doubted.get(device.id, 0)) > device.slack:
            lines.append(f"Of that, {device.label} shows {show_size(kept)} as used until a process asks for it.")
    return lines


def too_little(
    seen: Snapshot,
    need: dict[str, int],
    most: dict[str, int],
    hoped: dict[str, int],
    counted: set[int],
    whys: dict[int, str],
    items: dict[int, str],
    outcome: str,
) -> Failure:
    """`most` is what can be had on each device, with the memory of the `counted` processes; and they may have `hoped`.

    `whys` and `items` are by pid: why a server was left, and the item of `servers` that would pause another holder.
    """
    lines, whys = [], {**{pid: unknown_server(item) for pid, item in items.items()}, **whys}
    for device in seen.devices:
        if device.id not in need or most[device.id] + hoped.get(device.id, 0) >= need[device.id]:
            continue
        asked = f"{show_size(need[device.id])} is needed on {device.label}"
        if device.total_bytes is not None and need[device.id] > device.total_bytes:
            lines.append(f"{asked}, which has only {show_size(device.total_bytes)} in all.{apu.limit_advice(device)}")
            continue
        rest = _rest(seen, device, counted, whys, with_hidden=device.id not in hoped)
        who = "; ".join(rest[:5]) + (f"; and {len(rest) - 5} more" if len(rest) > 5 else "")
        who = who or ("the system" if device.unified else "the driver")
        reach = ("at most " if device.id in hoped else "") + show_size(most[device.id] + hoped.get(device.id, 0))
        lines.append(f"{asked}, but pausing frees it only to {reach}. The rest is held by {who}.")
    advice = "Lower need, name what else may be paused in servers, or clear leftovers with gpu_vram_clear."
    if any(device.total_bytes is not None and need.get(device.id, 0) > device.total_bytes for device in seen.devices):
        advice = "Lower need, which is for each device."
    return Failure("not_enough_memory", "\n".join([*lines, f"{outcome} {advice}"]))


def _rest(seen: Snapshot, device: Device, counted: set[int], whys: dict[int, str], with_hidden: bool) -> list[str]:
    """Who keeps the device's memory, and why."""

    def named(holders: list[Holder]) -> list[str]:
        alike: dict[object, list[str]] = {}  # the workers of one server share its reason
        for holder in (holder for holder in holders if holder.pid not in counted):
            sized = holder._replace(memory={device.id: seen.held([holder], device)})
            why = whys.get(holder.pid) if holder.identity else None
            alike.setdefault(why or holder.pid, []).append(sized.describe([device.id]))
        return [listed(names) + (f", left because {why}" * isinstance(why, str)) for why, names in alike.items()]

    pool, suspects = seen.pool_of(device), seen.may_hold(device) if with_hidden else []
    users = [
        one for one in seen.holders if seen.held([one], device) or any(one.memory.get(key, 0) is None for key in pool)
    ]
    known = [one for one in users if (one.identity or with_hidden) and one not in suspects]
    rest = named(sorted(known, key=lambda holder: -seen.held([holder], device)))
    unlisted = (
        seen.unexplained(device) - seen.lingering(device) - sum(one.bytes_on(pool) for one in users if not one.identity)
    )
    if with_hidden and unlisted > GIB:
        rest.append(f"{show_size(unlisted)} with no visible holder")
    if perhaps := named(suspects):
        rest.append(f"what the driver does not explain may be held by {'; or '.join(perhaps[:4])}")
    return rest
