# SPDX-License-Identifier: GPL-3.0-or-later
"""The search for the cheapest set, against brute force."""

import itertools
import random

from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.cheapest import (
    PROCESS,
    SERVICE,
    UNLOAD,
    Offer,
    choose,
)


def cost(offers):
    """Lower is gentler: how many there are of each rank, from the costliest down, and then their size."""
    counts = [sum(offer.rank == rank for offer in offers) for rank in range(2 * PROCESS + 1, -1, -1)]
    return [*counts, sum(offer.size for offer in offers)]


def enough(offers, short):
    return all(sum(offer.frees[device] for offer in offers) >= size for device, size in short.items())


def problem(rng, count, most=40):
    devices = "abcd"[: rng.randint(1, 4)]
    offers = [
        Offer(str(n), rng.randrange(3), rng.random() < 0.3, {d: rng.choice([0, rng.randint(1, most)]) for d in devices})
        for n in range(count)
    ]
    return offers, {d: rng.randint(-5, int(sum(offer.frees[d] for offer in offers) * 0.9) + 3) for d in devices}


def names(offers, short):
    return [offer.name for offer in choose(offers, {"a": short})]


def test_the_plan_is_as_cheap_as_the_best_of_all_subsets():
    rng, outcomes = random.Random(4), set()
    for _case in range(400):
        offers, short = problem(rng, rng.randint(0, 9))
        subsets = (some for size in range(len(offers) + 1) for some in itertools.combinations(offers, size))
        best = min((cost(some) for some in subsets if enough(some, short)), default=None)
        plan = choose(offers, short)
        assert (None if plan is None else cost(plan)) == best
        assert plan is None or enough(plan, short)
        outcomes.add(None if plan is None else len(plan))
    assert {None, 0, 1, 5} <= outcomes


def test_the_ladder_then_idle_then_fewer_then_smaller():
    def offer(name, rung, size, busy=False):
        return Offer(name, rung, busy, {"a": size})

    assert names([offer("unit", SERVICE, 9), offer("x", UNLOAD, 4), offer("y", UNLOAD, 5, True)], 9) == ["x", "y"]
    assert names([offer("process", PROCESS, 9), offer("unit", SERVICE, 50, True)], 9) == ["unit"]
    assert names([offer("busy", SERVICE, 9, True), offer("x", SERVICE, 5), offer("y", SERVICE, 4)], 9) == ["x", "y"]
    assert names([offer("one", SERVICE, 20), offer("x", SERVICE, 5), offer("y", SERVICE, 4)], 9) == ["one"]
    assert names([offer("large", SERVICE, 20), offer("small", SERVICE, 10)], 9) == ["small"]
    assert names([offer("process", PROCESS, 9), offer("needless", UNLOAD, 3)], 9) == ["process"]


def test_with_many_servers_the_search_is_bounded_and_pauses_nobody_needlessly(monkeypatch):
    monkeypatch.setattr(f"{choose.__module__}.MOST_BRANCHES", 2000)
    offers, _unused = problem(random.Random(1), 300, most=1 << 36)
    short = {device: sum(offer.frees[device] for offer in offers) // 2 for device in offers[0].frees}
    plan = choose(offers, short)  # 2**300 subsets: it returns only because it is bounded
    assert enough(plan, short)
    assert not any(enough([other for other in plan if other is not offer], short) for offer in plan)
