# SPDX-License-Identifier: GPL-3.0-or-later
"""The entries of the result file, and the words after Ctrl-C."""

import os
import re

import pytest
from ansible import constants
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.plugin_utils import _parting, _result_file, _screen
from ansible_collections.gpulease.core.plugins.plugin_utils._notes import Standing
from lab import REPO

ENDED = {"job_id": "a1", "running": False, "exit_code": 7, "stopped_by": None}


@pytest.fixture
def standing(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    return Standing("me@gpu/1")


def test_the_hosts_faults_are_those_that_the_docs_list():
    table = (REPO / "docs/reasons.md").read_text().partition("## The host")[2].partition("\n## ")[0]
    listed = set(re.findall(r"^\| `(\w+)`", table, re.MULTILINE))
    assert listed - {"internal_error"} | {"unreachable"} == _result_file.HOST_FAULTS


def test_a_modules_own_verdict_on_the_host_stands():
    assert _result_file.entry({}, {"reason": "unattributed_memory"})["host_fault"] is True
    assert _result_file.entry({}, {"reason": "unattributed_memory", "host_fault": False})["host_fault"] is False


def test_the_jobs_exit_code_is_kept_beside_a_later_failure(standing):
    standing.take(ENDED)
    standing.take({"failed": True, "reason": "restore_failed"})
    entry = _result_file.entry(standing.read(), {"reason": "restore_failed"})
    assert (entry["reason"], entry["exit_code"], entry["run"], entry["host_fault"]) == ("restore_failed", 7, "a1", True)
    assert [one.host for one in Standing.of_all()] == ["me@gpu/1"]


def test_a_setups_exit_code_is_not_the_runs(standing):
    standing.begin(is_setup=True)
    standing.take({**ENDED, "exit_code": 0})
    assert _result_file.entry(standing.read(), {"reason": "busy"})["exit_code"] is None


@pytest.mark.parametrize("given", ["folder", "new/", "missing/result.json", "pipe", "/dev/stdout", True])
def test_what_cannot_be_replaced_by_a_file_is_refused(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_screen.setting, "observed", True)
    (tmp_path / "folder").mkdir()
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(Failure, match="gpulease_result_file"):
        _result_file.reserve(given)
    assert sorted(os.listdir()) == ["folder", "pipe"]


def test_a_path_can_begin_at_home_and_an_earlier_file_goes_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(_screen.setting, "observed", True)
    (tmp_path / "result.json").write_text("{}")
    assert _result_file.reserve("~/result.json") == str(tmp_path / "result.json")
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize(
    ("facts", "words", "playbooks"),
    [
        ({"stage": "early"}, "had started no job on gpu1, and paused nothing", []),
        ({"stage": "setup"}, "The setup on gpu1 goes on", []),
        ({"stage": "early", "leased": True, "idle_timeout": "2m"}, "ends by itself after 2m", ["restore"]),
        ({"stage": "starting", "stops_after": False}, "may have started. If so, it goes on.", ["attach", "restore"]),
        ({"stage": "job", "stops_after": 30}, "is stopped in 30s unless you attach", ["attach", "restore"]),
        ({"stage": "job"}, "unless it was started with on_disconnect=stop", ["attach", "restore"]),
        ({"stage": "releasing", "run": "a1", "leased": True}, "had ended", []),
        ({"playbook": "pause"}, "lasts until its time is up", ["restore"]),
    ],
)
def test_ctrl_c_says_how_the_host_stands(facts, words, playbooks):
    state, *ways = _parting.after_interrupt({"gpu1": {"playbook": "train", "name": "mine", **facts}})
    assert words in state
    assert [re.search(r"-l gpu1 -e (\w+)_name=mine$", way)[1] for way in ways] == playbooks


def test_hosts_that_stand_alike_share_their_lines_and_a_look_says_nothing():
    running = {"playbook": "train", "stage": "job", "stops_after": False}
    lines = _parting.after_interrupt({"a": running, "b": running, "c": {**running, "playbook": "logs"}})
    assert len(lines) == 3
    assert lines[0].startswith("The job on a, b goes on.") and " -l a,b " in lines[1]
