# SPDX-License-Identifier: GPL-3.0-or-later
"""What is free only because another lease has paused it. Pure."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence

from ..._record.step_types import PauseStep
from . import cheapest
from .arguments import Settings
from .target import Target


def needed(
    theirs: Mapping[str, Sequence[PauseStep]],
    ours: Sequence[PauseStep],
    targets: Sequence[Target],
    device_ids: list[str],
    spare: Mapping[str, int] | None,
    exclusive: bool,
    fold: Callable[[Mapping[str, int]], dict[str, int]] = dict,
) -> list[PauseStep]:
    """Copies of those of the other leases' pauses, which are given by lease name, that must last as long as we do.

    `spare` is what is free beyond our need. With None, nothing that was on our devices may return.
    `fold` gives our devices what was on those that share their memory.
    """
    running = {target.key: target for target in targets}
    known = {step["key"] for step in ours}
    found: dict[str, PauseStep] = {}
    for name, steps in theirs.items():
        for step in steps:
            target = running.get(step["target"])
            if step["key"] in known or (target and step["kind"] != "models"):
                continue
            step = _copy(step, name, exclusive)
            step["held_bytes"] = fold(step["held_bytes"])
            idle = exclusive and not any(step["held_bytes"].values())
            # If we stop a server that they unloaded, its models are ours to load again.
            may_stop = spare is None and target is not None and target.bytes_on(device_ids) > 0
            if _was_on(step, device_ids) or idle or may_stop:
                found.setdefault(step["key"], step)
    if spare is None:
        return list(found.values())
    offers = [cheapest.Offer(key, 0, False, step["held_bytes"]) for key, step in found.items()]
    short = {key: sum(offer.frees.get(key, 0) for offer in offers) - room for key, room in spare.items()}
    targets_kept = {found[offer.name]["target"] for offer in cheapest.choose(offers, short) or ()}
    return [step for step in found.values() if step["target"] in targets_kept]


def concerns_us(settings: Settings, device_ids: list[str], step: PauseStep) -> bool:
    """Whether a service that another lease is bringing back is one that we might pause."""
    if _was_on(step, device_ids) or any(entry.matches(step["names"]) for entry in settings.servers):
        return True
    loads_on_request = any(memo["models"] is not None for memo in step["servers"])
    return settings.exclusive and (loads_on_request or not any(step["held_bytes"].values()))


def _was_on(step: PauseStep, device_ids: list[str]) -> bool:
    return any(step["held_bytes"].get(device_id) for device_id in device_ids)


def _copy(step: PauseStep, lease_name: str, exclusive: bool) -> PauseStep:
    ours = copy.deepcopy(step)
    ours["shared_with"], ours["exclusive"] = lease_name, exclusive
    ours.pop("error", None)
    ours.pop("restorer", None)
    return ours
