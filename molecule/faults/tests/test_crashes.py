# SPDX-License-Identifier: GPL-3.0-or-later
"""A seeded slice of `make crashes` and of `make soak`, and the crashes that need more than a point to go wrong."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from lab import soak, wait_until
from lab.faults import crashes
from lab.faults.borrow import Borrow
from lab.faults.mishaps import MISHAPS
from lab.faults.rig import DEVICES


def test_the_verdict_sees_a_lost_and_a_doubled_service_a_signal_and_a_leftover(rig, monkeypatch):
    monkeypatch.setattr(rig, "await_quiet", lambda patience: None)
    (first,) = rig.copies("process")
    rig.host.systemctl("stop llm", "alice")
    rig.start(["process"])
    rig.host.run(["kill", "-USR1", *rig.copies("bystander")])
    holder = rig.host.out("simgpu hold 0=1G --detach")
    wait_until(lambda: {("process", "doubled"), ("bystander", "USR1")} <= set(rig.events()))
    problems = "\n".join(rig.verdict(["unit", "process"]))
    for expected in ("lost: unit", "doubled: process", "disturbed: bystander", f"left behind: holder {holder}"):
        assert expected in problems
    rig.host.run(["kill", "-KILL", holder, *set(rig.copies("process")) - {first}])
    rig.start(["unit"])


def test_every_service_returns_after_a_crash_at_a_write_or_an_act(rigs):
    tally, failures = crashes.run(rigs, each=2)
    assert not failures
    assert tally["found"] > 50 * len(crashes.STORIES)
    # Where a module and the keeper race for the same work, a run can miss its point.
    assert tally["crashed"] >= 1.5 * len(crashes.STORIES)


def test_every_service_returns_after_each_kind_of_fault(rigs):
    trials = [(1, number, fault, fault == "controller killed") for number, fault in enumerate(MISHAPS)]
    table, failures = soak.run(rigs, trials)
    assert not failures
    assert table["all"]["borrows"] == len(MISHAPS)
    assert min(table["all"]["struck"], table["all"]["paused"]) > len(MISHAPS) / 2, soak.report(table)


@pytest.mark.parametrize("kind", ["unit", "container"])
def test_a_slow_stop_cannot_outlive_its_module_and_land_after_the_restore(rig, kind):
    def stops():
        return [argv for argv in rig.processes().values() if "stop" in argv]

    borrow = Borrow(rig, "slow", DEVICES[kind])
    assert borrow.acquire(), borrow.result
    rig.control.stop_lags = 1
    with ThreadPoolExecutor() as pool:
        pool.submit(borrow.pause)
        wait_until(lambda: rig.control.stop_lags == 2)
        assert rig.kill(lambda argv: "llm_pause" in argv)
    assert borrow.always(), borrow.result
    rig.control.stop_lags = 0
    wait_until(lambda: not stops())
    assert rig.verdict([kind]) == []


def test_a_copy_of_the_code_that_was_cut_short_is_never_run(rig):
    rig.state_dir = "/home/alice/first-use"
    rig.crash_at("gpu_lease write keeper.py")
    assert not Borrow(rig, "first", DEVICES["unit"]).acquire()
    assert rig.control.crashed
    borrow = Borrow(rig, "first", DEVICES["unit"])
    assert borrow.acquire() and borrow.pause() and borrow.job(release_on_exit=True), borrow.result
    assert rig.verdict(["unit"]) == []
    assert rig.life_of("unit") == ["TERM", "start"]
