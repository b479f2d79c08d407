# SPDX-License-Identifier: GPL-3.0-or-later
"""Who may hold what the driver does not explain, whom to try first, and whom to put back."""

from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import contexts, measure, trial
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.arguments import Settings
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.plan import Done, Facts, plan
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.target import Answer, Target
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Holder, Owner, Snapshot
from ansible_collections.gpulease.core.plugins.module_utils._system.processes import Identity
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import GIB, Size

CARD = Device("a", 0, "nvidia", "A", total_bytes=80 * GIB, used_bytes=60 * GIB, free_bytes=20 * GIB)


def holder(pid, memory, name="x", **facts):
    return Holder(pid, Identity("", pid, 0), name, 0, memory, frozenset("a"), Owner("process"), **facts)


def target(name, models=("m",), takes_down=(), **facts):
    answers = (Answer({"models": [{"name": model} for model in models]}),)
    known = {"answers": answers, "unit_stop": {"units": [name, *takes_down]}, "pids": frozenset([1])}
    return Target("unit", name, name, Owner("system_unit", name), **{**known, **facts})


def suspect(name, likely=10, **facts):
    return target(name, may_hold=frozenset("a"), likely={"a": likely} if likely else {}, **facts)


def moves(targets, short=None, hidden=50, **facts):
    settings = Settings(None if short is None else Size(99), [], [], "auto", False, 1, 1, 1)
    found = plan(Facts(targets, ["a"], {"a": short} if short else {}, hidden={"a": hidden}, **facts), settings).moves
    return None if found is None else [(move.target.key, move.way) for move in found]


def test_only_an_opener_that_the_driver_does_not_account_for_is_suspected():
    holders = [holder(1, {}), holder(2, {"a": None}), holder(3, {"a": 9 * GIB}), holder(4, {"b": 0})]
    assert [one.pid for one in Snapshot([CARD], holders, []).may_hold(CARD)] == [1, 2]
    assert Snapshot([CARD], [holders[0], holder(3, {"a": 60 * GIB - (30 << 20)})], []).may_hold(CARD) == []


def test_in_a_container_a_pid_that_cannot_be_checked_explains_nothing():
    holders = [holder(1, {}), holder(2, {"a": 60 * GIB}, confirmed=False)]
    assert [Snapshot([CARD], holders, [], contained=inside).hidden(CARD) for inside in (False, True)] == [0, 60 * GIB]


def test_a_trial_is_made_only_if_the_known_sizes_fall_short_and_it_could_do():
    targets = [suspect("unknown"), target("known", memory={"a": 10})]
    assert moves(targets, short=10) == [("known", "unload")]
    assert moves(targets, short=30) == [("unknown", "unload")]
    assert moves(targets, short=55) == [("unknown", "unload"), ("known", "unload")]
    assert moves(targets, short=61) is None


def test_the_empty_the_unlikely_and_the_tried_come_last():
    last = [suspect("empty", models=()), suspect("elsewhere", likely=0), suspect("tried")]
    done = {"tried": Done("unload", "freed nothing")}
    assert moves([*last, suspect("z", no_unload="no")], short=5, done=done) == [("z", "stop")]
    assert moves(last[:1]) == [] and moves(last[:1], short=5) == [("empty", "stop")]


def test_a_failed_unload_is_not_followed_by_a_stop_once_another_had_the_memory():
    assert moves([target("cleared")], done={"cleared": Done("unload", "freed nothing")}) == []


def test_a_dependant_returns_with_its_base_and_not_without_it():
    paused = [target("base", takes_down=["top"]), target("top")]
    assert trial.needless(paused, {"base": {}}, ["a"], {}) == {"base", "top"}
    assert trial.needless(paused, {"base": {"a": 9}, "top": {}}, ["a"], {}) == set()


def test_anonymous_memory_counts_for_each_of_a_gpu_and_cpu_and_once_in_the_sum():
    chip = Device("a", 0, "nvidia", "GB10", True, 120 * GIB, GIB, 30 * GIB)
    seen = Snapshot(
        [chip, Device("cpu", None, "cpu", "", True)], [holder(1, {"a": GIB, "cpu": 81 * GIB}, ram=80 * GIB)], []
    )
    found = measure.measured(target("llm"), seen)
    assert found.memory == {"a": 81 * GIB, "cpu": 81 * GIB}
    assert sum(found.held.values()) == found.view(["a", "cpu"])["held_bytes"] == 82 * GIB


def test_anonymous_memory_that_the_driver_counts_too_is_not_added():
    chip = Device("a", 0, "nvidia", "GB10", True, 120 * GIB, 80 * GIB, 40 * GIB)
    server = holder(1, {"a": 80 * GIB}, ram=80 * GIB)
    assert Snapshot([chip], [server], []).held([server], chip) == 80 * GIB


def test_system_memory_that_no_process_shows_may_be_a_small_users_of_an_apu():
    apu = Device("a", 0, "amd", "APU", True, 124 * GIB, GIB // 4, 38 * GIB, pools={"gtt_used_bytes": GIB // 4})
    server = holder(1, {"a": GIB // 4})
    assert Snapshot([apu], [server], [], resident=2 * GIB).may_hold(apu) == [server]
    assert Snapshot([apu], [server], [], resident=83 * GIB).may_hold(apu) == []


def test_neither_a_desktop_nor_the_clients_of_mps_take_the_one_context():
    card, desktop, job = CARD._replace(single_context=True), holder(1, {"a": 9}, computes=False), holder(2, {"a": 9})
    assert contexts.others(Snapshot([card], [desktop, job], []), ()) == [(card, job)]
    assert contexts.others(Snapshot([card], [holder(3, {"a": 9}, "nvidia-cuda-mps"), job], []), ()) == []
