# SPDX-License-Identifier: GPL-3.0-or-later
"""The cheapest set of offers that frees enough on every device. Pure."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

UNLOAD, SERVICE, PROCESS = range(3)
# The search is exact within this many branches. Past them, the best set so far will do.
MOST_BRANCHES = 20_000


class Offer(NamedTuple):
    name: str
    rung: int  # on the ladder above
    busy: bool
    frees: Mapping[str, int]  # by device

    @property
    def rank(self) -> int:
        return 2 * self.rung + self.busy

    @property
    def size(self) -> int:
        return sum(self.frees.values())


def in_order(offers: Sequence[Offer]) -> list[Offer]:
    """The gentlest first, and among equals the largest, which may turn out to be enough."""
    return sorted(offers, key=lambda offer: (offer.rank, -offer.size, offer.name))


def choose(offers: Sequence[Offer], short: Mapping[str, int]) -> list[Offer] | None:
    """The offers to take, in order, to free `short` bytes on each device. None if all of them are not enough."""
    devices = [device for device, amount in short.items() if amount > 0]
    useful = in_order([offer for offer in offers if any(offer.frees.get(device) for device in devices)])
    # Deciding the costliest first cuts the search soonest.
    useful.sort(key=lambda offer: -offer.rank)
    gives = [[offer.frees.get(device, 0) for device in devices] for offer in useful]
    base, unit = len(useful) + 1, sum(offer.size for offer in useful) + 1
    # Any number on a lower rung cost less than one on a higher, and idle ones less than a busy one. Then size decides.
    prices = [unit * base**offer.rank + offer.size for offer in useful]
    rest = [[0] * len(devices)]  # rest[n]: what the offers from n on free together
    for amounts in reversed(gives):
        rest.append([a + b for a, b in zip(amounts, rest[-1])])
    rest.reverse()
    missing = [short[device] for device in devices]
    if any(lack > there for lack, there in zip(missing, rest[0])):
        return None
    best = _sparing(useful, gives, [there - lack for lack, there in zip(missing, rest[0])])
    lowest = sum(prices[at] for at in best)
    stack: list[tuple[int, list[int], int, tuple[int, ...]]] = [(0, missing, 0, ())]
    for _branch in range(MOST_BRANCHES):
        if not stack:
            break
        at, lacks, price, taken = stack.pop()
        if price >= lowest:
            continue
        if all(lack <= 0 for lack in lacks):
            best, lowest = list(taken), price
        elif all(lack <= there for lack, there in zip(lacks, rest[at])):
            lacks_with_it = [lack - given for lack, given in zip(lacks, gives[at])]
            stack.append((at + 1, lacks_with_it, price + prices[at], (*taken, at)))
            stack.append((at + 1, lacks, price, taken))
    return in_order([useful[at] for at in best])


def _sparing(offers: Sequence[Offer], gives: list[list[int]], spare: list[int]) -> list[int]:
    """A good set to start from: take all, then let off whoever can be, the costliest rung and the smallest first."""
    kept = []
    for at in sorted(range(len(offers)), key=lambda at: (-offers[at].rank, offers[at].size)):
        if all(given <= room for given, room in zip(gives[at], spare)):
            spare = [room - given for given, room in zip(gives[at], spare)]
        else:
            kept.append(at)
    return kept
