# SPDX-License-Identifier: GPL-3.0-or-later
"""Which targets to pause, how, and in what order. Pure: it is made anew from the facts after every step."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Literal, NamedTuple

from . import cheapest
from .arguments import Settings
from .target import Target

Way = Literal["unload", "stop"]


class Done(NamedTuple):
    """What this call has done to a target."""

    way: Way
    problem: str | None = None  # why an unload did not work


class Facts(NamedTuple):
    targets: Sequence[Target]
    device_ids: list[str]
    short: Mapping[str, int]  # of the need, on each device that lacks some
    unloaded_earlier: Collection[str] = ()  # the keys of the targets that an earlier call or another lease unloaded
    done: Mapping[str, Done] = {}  # by key
    attainable: bool = True  # the need is no more than the devices have
    hidden: Mapping[str, int] = {}  # by device, the most that those who `may_hold` can have between them


class Verdict(NamedTuple):
    way: Way | None = None  # how it can be paused now
    why: str | None = None  # why it is left, if there is more to say than that it is not needed
    emptied: bool = False  # it has no model loaded, so only a need justifies a stop


class Move(NamedTuple):
    target: Target
    way: Way
    apart: frozenset[str] = frozenset()  # the dependants and side-cars that have steps of their own


class Plan(NamedTuple):
    verdicts: dict[str, Verdict]  # for every target, by key
    moves: list[Move] | None  # None if the need cannot be met


def plan(facts: Facts, settings: Settings) -> Plan:
    verdicts = {target.key: _judge(target, facts, settings) for target in facts.targets}
    ways = {key: verdict.way for key, verdict in verdicts.items() if verdict.way}
    by_key = {target.key: target for target in facts.targets}
    takes_all = settings.exclusive or not settings.need
    certain: list[cheapest.Offer] = []
    optional: list[cheapest.Offer] = []
    for key, way in ways.items():
        offer = _offer(by_key[key], way, facts.device_ids)
        if (takes_all and not verdicts[key].emptied) or by_key[key].blocks:
            certain.append(offer)
        else:
            optional.append(offer)
    lacking = {key: size - sum(offer.frees[key] for offer in certain) for key, size in facts.short.items()}
    more = cheapest.choose(optional, lacking)
    if more is None:
        more = _with_a_trial(certain, optional, lacking, facts)
    if more is None:  # then, one at a time, those whose memory shows only once they are stopped
        more = [offer for offer in optional if by_key[offer.name].blind][:1]
        if not facts.attainable or not any(by_key[offer.name].blind for offer in (*certain, *more)):
            return Plan(verdicts, None)
    moves = [Move(by_key[offer.name], ways[offer.name]) for offer in cheapest.in_order([*certain, *more])]
    # Trials come first: they may make the rest needless or futile, and nothing else drains while they are measured.
    moves.sort(key=lambda move: (not move.target.may_hold, _is_long_shot(move.target, facts)))
    return Plan(verdicts, _with_dependants(moves, facts))


def _with_a_trial(
    certain: list[cheapest.Offer], optional: list[cheapest.Offer], lacking: Mapping[str, int], facts: Facts
) -> list[cheapest.Offer] | None:
    """What is needed even if all the hidden memory comes free, and one of those that may hold it."""
    by_key = {target.key: target for target in facts.targets}
    short = {key for key, size in lacking.items() if size > 0 and facts.hidden.get(key)}
    suspects = [offer for offer in (*certain, *optional) if by_key[offer.name].may_hold & short]
    hoped = {key: facts.hidden[key] for offer in suspects for key in by_key[offer.name].may_hold & short}
    more = cheapest.choose(optional, {key: size - hoped.get(key, 0) for key, size in lacking.items()})
    if more is None or any(offer in (*certain, *more) for offer in suspects):
        return more
    guesses = [offer._replace(frees=by_key[offer.name].likely or offer.frees) for offer in optional]
    promising = [offer.name for offer in cheapest.choose(guesses, lacking) or ()]

    def order(offer: cheapest.Offer) -> tuple[bool, bool, int, int, str]:
        target = by_key[offer.name]
        return (
            _is_long_shot(target, facts),
            offer.name not in promising,
            offer.rank,
            -sum(target.likely.values()),
            offer.name,
        )

    return [min(suspects, key=order), *more]


def _is_long_shot(target: Target, facts: Facts) -> bool:
    return bool(target.may_hold) and (target.empty or not target.likely or target.key in facts.done)


def in_the_way(target: Target, settings: Settings, device_ids: list[str]) -> bool:
    if target.bytes_on(device_ids) or target.blind or target.may_hold or target.blocks:
        return True
    holds_nothing_seen = not target.memory
    if target.named and not settings.need and holds_nothing_seen and (target.memory_unknown or not target.recognised):
        return bool(target.servers) or settings.exclusive
    could_use = target.could_use or target.attached
    return settings.exclusive and (target.memory_unknown or (holds_nothing_seen and could_use))


def preferred(target: Target, method: str) -> Way | None:
    """The gentlest way that a client cannot undo; failing that, any."""
    can_unload, can_stop = method != "stop" and not target.no_unload, method != "unload" and not target.no_stop
    if can_unload and not (can_stop and target.reloads):
        return "unload"
    return "stop" if can_stop else None


def dependants(target: Target, everyone: Sequence[Target]) -> list[Target]:
    """The other targets that would go down with it."""
    if target.unit_stop:
        return among_units(target.unit_stop["units"], target, everyone)
    sidecars = [sidecar["id"] for sidecar in target.sidecars]
    return [other for other in everyone if other.kind == "container" and other.owner.name in sidecars]


def among_units(units: Collection[str], target: Target, everyone: Sequence[Target]) -> list[Target]:
    """The other targets that are one of these units of the target's manager."""
    same_manager = [other for other in everyone if other.kind == "unit" and other.owner.uid == target.owner.uid]
    return [other for other in same_manager if other.key != target.key and other.owner.name in units]


def is_stopped(target: Target, facts: Facts) -> bool:
    return target.key in facts.done and facts.done[target.key].way == "stop"


def _judge(target: Target, facts: Facts, settings: Settings) -> Verdict:
    if is_stopped(target, facts):
        return Verdict()
    if target.key in facts.done:
        problem = facts.done[target.key].problem
        if problem and not in_the_way(target, settings, facts.device_ids):  # the memory turned out to be another's
            return Verdict()
        return _after_unload(target, settings, problem)
    if target.answers is None or not in_the_way(target, settings, facts.device_ids):
        return Verdict()
    way = preferred(target, settings.method)
    if target.may_hold and target.empty and not (settings.exclusive or target.blocks or target.memory):
        return _after_unload(target, settings, None)
    if way == "unload" and not _worth_unloading(target, settings, target.key in facts.unloaded_earlier):
        return _after_unload(target, settings, None)
    return Verdict(way, None if way else _obstacle(target, settings.method))


def _worth_unloading(target: Target, settings: Settings, unloaded_earlier: bool) -> bool:
    if unloaded_earlier:  # only if a client has loaded something since
        return target.reloads and target.loaded
    return target.loaded or (settings.exclusive and target.reloads)  # the keeper then keeps it empty


def _after_unload(target: Target, settings: Settings, problem: str | None) -> Verdict:
    """What it still holds takes a stop. If the unload worked, that is its overhead, which only a need justifies."""
    target = target._replace(no_unload=f"it {problem or 'has nothing more to unload'}")
    way = preferred(target, settings.method)
    if problem:
        return Verdict(way, target.no_unload if way else _obstacle(target, settings.method))
    return Verdict(way if settings.need or target.blocks else None, "it has no model loaded", emptied=True)


def _obstacle(target: Target, method: str) -> str:
    """Why there is no way."""
    stop = "method is unload" if method == "unload" else target.no_stop
    unload = "method is stop" if method == "stop" else target.no_unload
    return f"{stop}, and {unload}"


def _offer(target: Target, way: Way, device_ids: list[str]) -> cheapest.Offer:
    rung = cheapest.PROCESS if target.kind == "process" else cheapest.SERVICE
    frees = {device_id: target.memory.get(device_id, 0) for device_id in device_ids}
    return cheapest.Offer(target.key, cheapest.UNLOAD if way == "unload" else rung, target.busy, frees)


def _with_dependants(moves: list[Move], facts: Facts) -> list[Move]:
    """A server that would go down with another is stopped first and in its own right, so that its models return."""
    found: dict[str, Move] = {}
    for move in moves:
        if move.target.key in found:  # as another's dependant
            continue
        apart = set()
        for other in dependants(move.target, facts.targets) if move.way == "stop" else []:
            if is_stopped(other, facts):
                apart.add(other.owner.name or "")
            elif not other.no_stop:
                apart.add(other.owner.name or "")
                earlier = found.get(other.key, Move(other, "stop"))
                found[other.key] = earlier._replace(way="stop")
        found[move.target.key] = move._replace(apart=frozenset(apart))
    return list(found.values())
