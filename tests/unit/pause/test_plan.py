# SPDX-License-Identifier: GPL-3.0-or-later
"""Which targets are paused, how, and in what order. The plan is pure, so no process or server is needed."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import report
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.arguments import Settings
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.plan import Done, Facts, plan
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.target import Answer, Server, Target
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Owner
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import Size


def target(name="llm", holds=40, models=("m",), takes_down=(), **facts):
    known = {
        "servers": (Server(1, "vllm", frozenset(), (), api=None),),
        "answers": (Answer({"models": [{"name": model} for model in models]}),),
        "memory": {"a": holds} if holds else {},
        "unit": {"Id": name},
        "unit_stop": {"units": [name, *takes_down]},
    }
    return Target("unit", name, name, Owner("system_unit", name), **{**known, **facts})


def planned(targets, short=None, method="auto", exclusive=False, **facts):
    settings = Settings(None if short is None else Size(99), [], [], method, exclusive, 1, 1, 1)
    return plan(Facts(targets, ["a"], {"a": short} if short else {}, **facts), settings)


def moves(*args, **options):
    found = planned(*args, **options).moves
    return None if found is None else [(move.target.key, move.way) for move in found]


@pytest.mark.parametrize(
    ("facts", "method", "way"),
    [
        ({}, "auto", "unload"),
        ({}, "stop", "stop"),
        ({"no_unload": "no"}, "auto", "stop"),
        ({"no_unload": "no"}, "unload", None),
        ({"reloads": True}, "auto", "stop"),
        ({"reloads": True}, "unload", "unload"),
        ({"reloads": True, "no_stop": "no"}, "auto", "unload"),
        ({"reloads": True, "no_stop": "no"}, "stop", None),
    ],
)
def test_auto_takes_the_gentlest_step_that_a_client_cannot_undo(facts, method, way):
    assert moves([target(**facts)], method=method) == ([("llm", way)] if way else [])


@pytest.mark.parametrize(("short", "expected"), [(None, []), (9, None)])
def test_unknown_memory_is_no_reason_to_stop(short, expected):
    unknown = target(holds=0, memory_unknown=True)
    assert moves([unknown], short) == expected
    assert "unknown" in report.left_entry(unknown, planned([unknown], short).verdicts["llm"], ["a"])["why"]


def test_a_need_takes_only_enough_and_exclusive_takes_all():
    targets = [target("large", 40), target("small", 10)]
    assert moves(targets, short=5) == [("small", "unload")]
    assert moves(targets, short=5, exclusive=True) == [("large", "unload"), ("small", "unload")]
    assert moves(targets, short=51) is None


def test_what_an_unload_left_is_stopped_only_for_a_need():
    emptied, done = [target(holds=2)], {"llm": Done("unload")}
    assert moves(emptied, done=done) == []
    assert moves(emptied, short=1, done=done) == [("llm", "stop")]


def test_an_unload_that_failed_is_followed_by_a_stop_or_explained():
    done = {"llm": Done("unload", "wants a key")}
    assert moves([target()], done=done) == [("llm", "stop")]
    assert (
        planned([target(no_stop="it is root's")], done=done).verdicts["llm"].why == "it is root's, and it wants a key"
    )


def test_a_server_that_was_unloaded_earlier_is_unloaded_again_only_if_a_client_loaded_it():
    options = {"method": "unload", "unloaded_earlier": {"llm"}}
    assert moves([target(holds=1, models=(), reloads=True)], **options) == []
    assert moves([target(reloads=True)], **options) == [("llm", "unload")]


def test_a_dependant_is_stopped_first_and_in_its_own_step():
    targets = [target("base", takes_down=["top", "proxy"], no_unload="no"), target("top", holds=0)]
    assert moves(targets, short=30) == [("top", "stop"), ("base", "stop")]
    (last,) = planned(targets, short=30, done={"top": Done("stop")}).moves
    assert (last.target.key, last.apart) == ("base", {"top"})
