# SPDX-License-Identifier: GPL-3.0-or-later
"""What a hold may take, and how its worker grows and shrinks."""

import os

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._daemons import hold as daemon
from ansible_collections.gpulease.core.plugins.module_utils._flows.hold import plan
from ansible_collections.gpulease.core.plugins.module_utils._probe.cpu import SystemMemory
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device
from ansible_collections.gpulease.core.plugins.module_utils._steps import hold_worker
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import GIB, MIB, Size

CARD = Device("GPU-1", 0, "nvidia", "card", False, 80 * GIB, 30 * GIB, 50 * GIB, runtime_id="GPU-1")
APU = Device("apu", 0, "amd", "apu", True, 100 * GIB, 0, 20 * GIB, pools={"vram_total_bytes": 512 * MIB})
CARVED = APU._replace(total_bytes=96 * GIB, free_bytes=96 * GIB, pools={"vram_total_bytes": 96 * GIB})
SYSTEM = SystemMemory(120 * GIB, 20 * GIB, 0)


@pytest.mark.parametrize(
    ("device", "size", "keep_free", "held", "expected"),
    [
        (CARD, 60, None, 0, 50),
        (CARD, 60, None, 20, 70),
        (CARD, None, 2, 0, 48),
        (CARD, None, 60, 20, 10),
        (CARD, None, 60, 0, -10),
        (APU, None, 1, 0, 14),
        (APU, None, 10, 0, 10),
        (CARVED, None, 1, 0, 95),
    ],
)
def test_the_most_that_may_be_held(device, size, keep_free, held, expected):
    request = plan.Request(*(None if amount is None else Size(amount * GIB) for amount in (size, keep_free)))
    assert plan.most(plan.limits(request, device, SYSTEM), device, SYSTEM, held * GIB) == expected * GIB


def test_a_small_system_keeps_two_gib_and_a_hold_may_shrink_while_the_system_is_short():
    short = SystemMemory(8 * GIB, GIB, 0)
    goal = plan.limits(plan.Request(Size(4 * GIB), None), APU, short)
    assert goal["reserve"] == 2 * GIB
    assert plan.enough(goal, plan.most(goal, APU, short, 4 * GIB))
    assert not plan.enough(goal, plan.most(goal, APU, short, 3 * GIB))


def test_on_a_full_device_the_context_counts_towards_the_size():
    assert plan.enough({"size": 10 * GIB}, 10 * GIB - 400 * MIB, context=500 * MIB)
    assert not plan.enough({"size": 10 * GIB}, 9 * GIB, context=500 * MIB)
    assert not plan.enough({"size": None}, 0, context=500 * MIB)


class Memory:
    """A runtime with a context of 500 MiB, and no free piece above `largest`."""

    def __init__(self, free, largest=1 << 62):
        self.free, self.largest, self.levels = free, largest, []

    def bind(self):
        self.take(500 * MIB)

    def unbind(self):
        self.give(500 * MIB)

    def free_bytes(self):
        return self.free

    def take(self, size):
        if size > min(self.free, self.largest):
            raise hold_worker.Full
        self.give(-size)
        return size

    def give(self, size):
        self.free += size
        self.levels.append(self.free)


def pile_of(memory, wanted, keep_free=0, reserve=0):
    pile = hold_worker.Pile(memory)
    pile.wanted, pile.keep_free, pile.reserve = wanted, keep_free, reserve
    pile.adjust()
    return pile


def test_shrinking_never_dips_below_the_new_size():
    memory = Memory(20 * GIB)
    pile = pile_of(memory, 10 * GIB)
    memory.levels, pile.wanted = [], 2 * GIB + 12345
    pile.adjust()
    assert pile.held == 2 * GIB + 12345 and max(memory.levels) == memory.free


def test_growing_stops_at_keep_free_and_goes_on_when_memory_returns():
    memory = Memory(5 * GIB)
    pile = pile_of(memory, 9 * GIB, keep_free=GIB)
    assert GIB <= min(memory.levels) < GIB + 8 * MIB
    memory.free += 10 * GIB
    pile.adjust()
    assert pile.held == 9 * GIB


def test_fragmented_memory_is_taken_in_smaller_pieces():
    assert pile_of(Memory(20 * GIB, largest=600 * MIB), 3 * GIB).held == 3 * GIB


@pytest.mark.parametrize("free", [100 * MIB, 1200 * MIB])
def test_a_context_that_does_not_fit_is_not_kept(free):
    memory = Memory(free)
    pile = pile_of(memory, GIB, keep_free=GIB)
    assert (pile.held, pile.bound, memory.free) == (0, False, free)


def test_on_unified_memory_the_systems_figure_counts_and_not_the_runtimes(monkeypatch):
    memory = Memory(100 * GIB)
    monkeypatch.setattr(hold_worker, "system_available", lambda _pool: memory.free - 90 * GIB)
    pile_of(memory, 50 * GIB, reserve=4 * GIB)
    assert 94 * GIB <= memory.free < 94 * GIB + 8 * MIB


def report_of(script):
    worker = daemon.Worker({"argv": ["/bin/sh", "-c", script], "env": {}, "attempt": 0})
    worker.tell(7, (GIB, 0, 0, 0), None, "title")
    while not worker.failed and not worker.answered:
        worker.listen()
    os.close(worker.input)
    os.close(worker.output)
    os.waitpid(worker.identity.pid, 0)
    return worker.report


def test_a_librarys_chatter_and_answers_to_older_orders_are_passed_over():
    script = r"read serial size rest; printf '[INFO] \377\n@hold 0 5 1\n@hold %s %s 1\n' $serial $size"
    assert report_of(script) == {"revision": 7, "held": GIB, "bound": True}


def test_a_worker_that_ends_is_reported_with_its_last_words():
    assert report_of("printf 'no such device' >&2")["error"] == ["hold_failed", "no such device"]
