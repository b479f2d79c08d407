# SPDX-License-Identifier: GPL-3.0-or-later
"""Real results: what an earlier release left is read, no key of its results has gone, and RETURN tells the truth."""

from pathlib import Path
from types import SimpleNamespace

import pytest
from lab import REPO, promises, specs

TOUR = Path(__file__).parents[1] / "tour.yml"
# What Ansible adds by itself; the second row to any result that has a `path`.
ANSIBLES = {"changed", "failed", "invocation", "warnings", "deprecations", "exception"}
ANSIBLES |= {"uid", "gid", "owner", "group", "mode", "state", "size"}
TYPES = {"str": str, "int": int, "float": (int, float), "bool": bool, "list": list, "dict": dict}


def by_task(play):
    """The module and the result of each of our tasks."""
    assert play.rc == 0, play
    found = {}
    for event in play.results:
        if event["action"].startswith("gpulease.core."):
            result = {key: value for key, value in event["result"].items() if key not in ANSIBLES}
            found[event["task"]] = SimpleNamespace(module=event["action"].split(".")[-1], result=result)
    return found


@pytest.fixture(scope="module")
def seen(release, fresh_for_module, furnish):
    """On one host: the release's tour, today's look at what that left, and then today's tour."""
    host = fresh_for_module("nvidia-1")
    furnish(host)
    then = by_task(release.playbook(host, TOUR))
    status = host.playbook("gpulease.core.status")
    info, usage = host.call("gpu_info"), host.call("gpu_usage_info", last=2)
    by_path = host.call("gpu_usage_info", path=then["Release"].result["receipt"]["usage_path"])
    # Or the release's receipts would stand in for keys that today's lack.
    host.run("rm -r ~/.local/state/gpulease/*/leases/*", "alice")
    now = {**by_task(host.playbook(TOUR)), **by_task(host.playbook(TOUR.with_name("tour_0_2.yml")))}
    return SimpleNamespace(then=then, status=status, info=info, usage=usage, by_path=by_path, now=now)


def trimmed(value, model):
    """The value without the keys that the model lacks, since a later release may add some."""
    if isinstance(value, dict) and isinstance(model, dict):
        return {key: trimmed(item, model[key]) for key, item in value.items() if key in model}
    if isinstance(value, list) and isinstance(model, list) and len(value) == len(model):
        return [trimmed(item, other) for item, other in zip(value, model)]
    return value


def test_its_receipts_open_in_status(seen):
    receipts = seen.then["Look at the receipts"].result["receipts"]
    assert len(receipts) == 2
    assert trimmed(seen.info["receipts"], receipts) == receipts
    assert seen.status.rc == 0, seen.status
    for words in ("Job default succeeded", "Paused llm.service", "| working"):
        assert words in seen.status.output


def test_its_usage_files_give_the_same_figures(seen):
    runs = seen.then["Read the usage"].result["runs"]
    assert [bool(run["usage"]) for run in runs] == [True, True]
    assert trimmed(seen.usage["runs"], runs) == runs
    (run,) = seen.by_path["runs"]
    assert trimmed(run["series"], runs[0]["series"]) == runs[0]["series"]


def test_every_key_that_it_returned_is_still_returned(seen):
    assert seen.then["Clear"].result["cleared"]
    gone = {}
    for task, then in seen.then.items():
        if keys := promises.key_paths(then.result) - promises.key_paths(seen.now[task].result):
            gone[task] = sorted(keys)
    assert gone == {}


def untrue(result, documented, prefix=""):
    """Where a result and its RETURN block disagree. Null is any type's unknown."""
    problems = []
    for key, value in result.items():
        if key not in documented:
            problems.append(f"{prefix}{key} is not documented")
        elif value is not None and not isinstance(value, TYPES[documented[key]["type"]]):
            problems.append(f"{prefix}{key} is {value!r}, not a {documented[key]['type']}")
        elif value and "contains" in documented[key]:
            for item in value if isinstance(value, list) else [value]:
                problems += untrue(item, documented[key]["contains"], f"{prefix}{key}.")
    for key, entry in documented.items():
        if entry.get("returned", "always") == "always" and key not in result:
            problems.append(f"{prefix}{key} is not always returned")
    return problems


def test_todays_results_are_as_ansible_doc_says(seen):
    assert {task.module for task in seen.now.values()} == set(specs.MODULES)
    pages = promises.pages(REPO, "module", specs.MODULES)
    problems = set()
    for task in seen.now.values():
        problems.update(untrue(task.result, pages[task.module]["return"], f"{task.module}: "))
    assert not problems, "\n".join(sorted(problems))
