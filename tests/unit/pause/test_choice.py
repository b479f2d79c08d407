# SPDX-License-Identifier: GPL-3.0-or-later
"""Which way each server is paused."""

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import choice, ways
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.arguments import Settings
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.target import Server, Target
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Owner
from ansible_collections.gpulease.core.plugins.module_utils._system.quantities import Size

NO_PROCESS = 1 << 23
DEVICES = [Device("a", 0, "nvidia", "H100")]


def target(kind, **facts):
    made = Target("unit", kind, kind, Owner("system_unit", kind))
    made.servers.append(Server(NO_PROCESS, kind, set()))
    vars(made).update(facts)
    return made


@pytest.mark.parametrize(
    ("kind", "facts", "method", "way"),
    [
        ("vllm", {}, "auto", "unload"),
        ("vllm", {}, "stop", "stop"),
        ("vllm", {"no_unload": "no"}, "auto", "stop"),
        ("vllm", {"no_unload": "no"}, "unload", None),
        ("ollama", {}, "auto", "stop"),
        ("ollama", {}, "unload", "unload"),
        ("ollama", {"no_stop": "no"}, "auto", "unload"),
        ("ollama", {"no_stop": "no"}, "stop", None),
    ],
)
def test_auto_takes_the_gentlest_step_that_a_client_cannot_undo(kind, facts, method, way):
    assert ways.preferred(target(kind, **facts), method) == way


@pytest.mark.parametrize(("need", "short", "plan"), [(None, {}, []), (Size(9), {"a": 9}, None)])
def test_unknown_memory_is_no_reason_to_stop(need, short, plan):
    settings, targets = Settings(need, [], [], "auto", False, 1, 1, 1), [target("vllm", unknown=True)]
    choice.weigh(targets, settings, DEVICES, [])
    assert choice.choose(targets, settings, DEVICES, short) == plan
    assert "unknown" in targets[0].why_left(["a"])
