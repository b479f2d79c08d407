# SPDX-License-Identifier: GPL-3.0-or-later
"""A seeded slice of the borrows on generated hosts, and proof that their oracle can fail."""

import pytest
from lab import Lab, wait_until
from lab.generated import run
from lab.generated.launches import LAUNCHES
from lab.generated.mishaps import MISHAPS
from lab.generated.neighbours import NEIGHBOURS
from lab.generated.oracle import GIB, Facts, Sight, judge
from lab.generated.plan import ASKS, Plan, draw
from lab.generated.servers import SERVERS
from lab.generated.stage import Stage
from lab.generated.trial import Trial

SEED, SLICE = 1, range(1, 11)
UP, DOWN = Sight(True, (7,)), Sight(False)


@pytest.fixture(scope="module")
def stages():
    with Lab() as lab:
        yield [Stage(lab), Stage(lab)]


def test_generated_hosts_are_given_back_as_they_were(stages):
    table, failures = run.run(stages, [draw(SEED, number) for number in SLICE])
    assert not failures
    assert table["all"]["borrows"] == len(SLICE)
    assert table["all"]["refused"] <= len(SLICE) / 4, run.report(table)


def test_the_oracle_sees_what_goes_wrong_on_a_real_host(stages):
    trial = Trial(stages[0], Plan("by hand", "alice", "alice", neighbours=("bystander",)))
    trial.set_up()
    trial.borrow()
    trial.log_out()
    assert (trial.outcome, trial.verdict()) == ("stopped", [])
    trial.scene.start()
    trial.host.run(["kill", *trial.facts.before["bystander"].pids])
    wait_until(lambda: [len(sight.pids) for sight in trial.look().values()] == [2, 0])
    found = [(finding.kind, finding.text.split()[0]) for finding in trial.verdict()]
    stages[0].sweep()
    assert found == [("lost", "bystander"), ("doubled", "server")]


def facts(receipt=None, failure=None, **seen):
    sights = {
        moment: {"server": UP, "web UI": UP, **seen.pop(moment, {})} for moment in ("before", "at_release", "after")
    }
    words = {"server": ["8001", "llm"], "web UI": ["8003"]}
    return Facts(words, releases=[failure or {"receipt": receipt or {}}], **sights, **seen)


NO_UI, NO_SERVER = {"web UI": DOWN}, {"server": DOWN}
MISSING_UI = {"missing": [{"kind": "port", "name": "busybox", "port": 8003}]}
FAILURE = {"failed": True, "reason": "restore_failed", "msg": "llm.service: it exited."}
FREE = {"summary": "Free: 79.2 GiB on device 0."}


@pytest.mark.parametrize(
    ("seen", "kinds"),
    [
        (facts(), []),
        (facts(after=NO_UI), ["lost"]),
        (facts(after=NO_UI, explained={"web UI"}), ["lost"]),
        (facts({"warnings": ["llm.service now writes to the journal."]}, after=NO_SERVER), ["lost"]),
        (facts(MISSING_UI, at_release=NO_UI, after=NO_SERVER), ["lost"]),
        (facts(MISSING_UI, at_release=NO_UI, after=NO_UI), ["named"]),
        (facts(MISSING_UI, at_release=NO_UI, after=NO_UI, explained={"web UI"}), ["excused"]),
        (facts(failure=FAILURE, after=NO_SERVER), ["named"]),
        (facts(after={"server": Sight(True, (7, 8))}), ["doubled"]),
        (facts(scripts={"start.sh": [5, 6]}), ["doubled"]),
        (facts(held_before=30 * GIB, held_after=60 * GIB), ["doubled"]),
        (facts(MISSING_UI), ["false"]),
        (facts(failure=FAILURE), ["false"]),
        (facts({"paused": [{"name": "llm.service", "healthy": True}]}, at_release=NO_SERVER), ["false"]),
        (facts(failure={"summary": "Paused llm. It answers again, after 2s."}, at_release=NO_SERVER), ["false"]),
        (facts(pause=FREE, free_after_pause=79 * GIB), []),
        (facts(pause=FREE, free_after_pause=49 * GIB), ["false"]),
        (facts(returned=True), ["false"]),
        (facts({"warnings": ["llm.service came back during the lease."]}, returned=True), []),
        (facts(pause={"changed": False}, at_refusal={"server": Sight(True, (8,))}), ["false"]),
    ],
)
def test_the_oracle_keeps_its_findings_apart(seen, kinds):
    assert [finding.kind for finding in judge(seen)] == kinds


def test_a_full_run_draws_every_part_and_each_borrow_can_be_drawn_alone():
    plans = [draw(SEED, number) for number in range(1, 501)]
    for name, parts in (("launch", LAUNCHES), ("server", SERVERS), ("mishap", MISHAPS), ("ask", ASKS)):
        assert {getattr(plan, name) for plan in plans} == set(parts)
    assert {name for plan in plans for name in plan.neighbours} == set(NEIGHBOURS)
    assert draw(SEED, 77) == plans[76] != draw(SEED + 1, 77)
