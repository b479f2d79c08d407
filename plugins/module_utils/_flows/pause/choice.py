# SPDX-License-Identifier: GPL-3.0-or-later
"""Which targets are in the way, how each would be paused, and which to take next."""

from __future__ import annotations

from ..._probe.model import Device
from ..._record.lease import Step
from . import plan, survey, ways
from .arguments import Settings
from .target import Target


def weigh(targets: list[Target], settings: Settings, devices: list[Device], in_force: list[Step]) -> list[str]:
    """Give each target that is in the way either a `way` or a `why`. Returns warnings."""
    unloaded, warnings = {step["target"] for step in in_force if step["kind"] == "models"}, []
    for target in targets:
        hidden = ways.hidden(target) and survey.could_use(target, devices)
        if target.excluded or not (hidden or _in_the_way(target, settings, devices)):
            continue
        ways.examine(target, targets, settings, devices)
        if hidden:
            ways.credit_reported(target, devices)
        if not _in_the_way(target, settings, devices):
            continue
        target.way = ways.preferred(target, settings.method)
        if target.way == "unload" and not _worth_unloading(target, settings, target.key in unloaded):
            after_unload(target, settings, None)
        elif not target.way:
            target.why = ways.obstacle(target, settings.method)
        for server in (one for one in target.servers if one.trouble):
            lost = ", so what it has loaded will not be loaded again" if target.way and server.api.reloads() else ""
            handled = " It is handled through its owner." if target.way else ""
            warnings.append(f"{target.label} {server.trouble}{lost}.{handled}")
    return warnings


def after_unload(target: Target, settings: Settings, problem: str | None) -> None:
    """What it still holds takes a stop. If the unload worked, that is its overhead, which only a need justifies."""
    target.no_unload, target.spare = f"it {problem or 'has nothing more to unload'}", not problem
    target.way = ways.preferred(target, settings.method) if settings.need or problem else None
    if problem:
        target.why = f"it {problem}" if target.way else ways.obstacle(target, settings.method)
    else:
        target.why = "it has no model loaded"


def choose(
    targets: list[Target], settings: Settings, devices: list[Device], short: dict[str, int]
) -> list[Target] | None:
    """In the order to take them. None if the need cannot be met."""
    by_key, ids = {target.key: target for target in targets}, [device.id for device in devices]
    offers = [ways.offer(target, ids) for target in targets if target.way]
    sure = [offer for offer in offers if (settings.exclusive or not settings.need) and not by_key[offer.name].spare]
    lacking = {key: size - sum(offer.frees[key] for offer in sure) for key, size in short.items()}
    more = plan.choose([offer for offer in offers if offer not in sure], lacking)
    if more is None:
        return None
    chosen = []
    for target in (by_key[offer.name] for offer in plan.in_order([*sure, *more])):
        # A server that would go down with it is paused first and in its own right, so that its models return.
        going = ways.dependants(target, targets) if target.way == "stop" else []
        target.not_with |= {other.unit["Id"] for other in going if other.done}
        for other in (one for one in going if not one.done):
            if not other.stop_fields:
                ways.examine(other, targets, settings, devices)
            if not other.no_stop:
                other.way = "stop"
                target.not_with.add(other.unit["Id"])
                chosen.append(other)
        chosen.append(target)
    return list(dict.fromkeys(chosen))


def _in_the_way(target: Target, settings: Settings, devices: list[Device]) -> bool:
    if target.held_on([device.id for device in devices]):
        return True
    if target.named and not settings.need and not target.held and (target.unknown or not target.recognised):
        return bool(target.servers) or settings.exclusive
    return settings.exclusive and (target.unknown or (not target.held and survey.could_use(target, devices)))


def _worth_unloading(target: Target, settings: Settings, unloaded: bool) -> bool:
    if unloaded:  # only if a client has loaded something since
        return target.reloads and ways.loaded(target)
    return ways.loaded(target) or (settings.exclusive and target.reloads)  # the keeper then keeps it empty
