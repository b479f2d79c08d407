# SPDX-License-Identifier: GPL-3.0-or-later
"""Where the driver does not say who holds what: guess, pause, measure, and find what need not have been paused."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence

from ..._probe.access import variables
from ..._probe.devices import siblings
from ..._probe.model import CPU, Device, Snapshot
from ..._system import clock
from ..._system.quantities import MIB
from . import cheapest, measure
from .plan import dependants
from .target import Target

NOTABLE_BYTES = 64 * MIB
# Memory comes back in pieces. It has all come once the figures have stood still for this long.
_QUIET, _QUIET_WHILE_SHORT = 0.3, 2.0
# A server can take a little more at its next start.
_REGROWTH = 1.05


def with_guesses(targets: Sequence[Target], seen: Snapshot) -> list[Target]:
    """The host's pids rise in the order in which ours do, so as many sizes as there are openers can be paired.

    Failing that, those whose variables point to the device get equal shares.
    """
    likely: dict[str, dict[str, int]] = {target.key: {} for target in targets}
    for device in measure.one_per_pool(seen.devices):
        pool = seen.pool_of(device)
        foreign = sorted((one.pid, one.bytes_on(pool)) for one in seen.holders if not one.identity)
        sizes, owners = [size for _pid, size in foreign if size], []
        for holder in sorted(seen.may_hold(device), key=lambda holder: holder.pid):
            if variables.seems_to_show(holder.pid, device):
                owners.append(next((target.key for target in targets if measure.belongs(holder, target)), ""))
        for key in filter(None, owners):
            likely[key][device.id] = seen.hidden(device) // len(set(owners))
        # A server's first process can have the device open and no context, and so can a monitor.
        for keys in (owners, list(dict.fromkeys(owners)), list(dict.fromkeys(filter(None, owners)))):
            if len(keys) == len(sizes):
                for key in filter(None, keys):
                    likely[key][device.id] = sum(size for owner, size in zip(keys, sizes) if owner == key)
                break
    return [target._replace(likely=likely[target.key]) for target in targets]


def within_reach(target: Target, chosen: list[Device]) -> list[Device]:
    """As they are now. A lease on its other devices must know what we freed there."""
    others = [device for device in siblings(chosen) if device.id in target.opened and not device.fault]
    return measure.now([device for device in measure.one_per_pool([*chosen, *others]) if device.id != CPU])


def await_freed(before: list[Device], patience: float, enough: Callable[[dict[str, int]], bool]) -> dict[str, int]:
    """What comes free. Nothing, if nothing does within `patience`."""
    amounts: dict[str, int] = {}
    moved = clock.now()

    def settled(now: list[Device]) -> bool:
        nonlocal amounts, moved
        latest = notably_freed(before, now)
        if abs(sum(latest.values()) - sum(amounts.values())) >= NOTABLE_BYTES:
            amounts, moved = latest, clock.now()
        return bool(amounts) and clock.now() - moved >= (_QUIET if enough(latest) else _QUIET_WHILE_SHORT)

    return notably_freed(before, measure.until(before, settled, patience))


def notably_freed(before: list[Device], now: list[Device]) -> dict[str, int]:
    amounts = {new.id: freed(old, new) or 0 for old, new in zip(before, now)}
    first = {device.id for device in measure.one_per_pool(now)}
    return {key: size for key, size in amounts.items() if size >= NOTABLE_BYTES and key in first}


def freed(old: Device, new: Device) -> int | None:
    pairs = ((old.used_bytes, new.used_bytes), (new.free_bytes, old.free_bytes))
    return max((first - second for first, second in pairs if first is not None and second is not None), default=None)


def needless(
    paused: Sequence[Target], tried: Mapping[str, Mapping[str, int]], ids: Collection[str], spare: Mapping[str, int]
) -> set[str]:
    """The keys of those to put back. `tried` is what each trial freed; `spare` is beyond the need, if there is one."""
    back = {key for key, sizes in tried.items() if not any(sizes.get(device_id) for device_id in ids)}
    optional = [target for target in paused if spare and target.key in tried and not target.blocks]
    offers = [
        cheapest.Offer(one.key, 0, False, {key: int(tried[one.key].get(key, 0) * _REGROWTH) for key in spare})
        for one in optional
    ]
    short = {key: sum(offer.frees[key] for offer in offers) - room for key, room in spare.items()}
    if (kept := cheapest.choose(offers, short)) is not None:
        back |= {offer.name for offer in offers if offer not in kept}
    # What went down with a server returns with it, and not without it: its start would start that one too.
    for target in (target for target in paused if target.key in back):
        back |= {one.key for one in dependants(target, paused) if one.key not in tried and not one.bytes_on(ids)}
    for target in (target for target in paused if target.key not in back):
        back -= {one.key for one in dependants(target, paused)}
    return back
