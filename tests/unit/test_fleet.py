# SPDX-License-Identifier: GPL-3.0-or-later
"""Watching a job and deciding about a fleet, against a scripted host and clock."""

import json
import math

import pytest
from ansible import constants
from ansible.errors import AnsibleConnectionFailure
from ansible_collections.gpulease.core.plugins.module_utils._daemons.follower import ANSWER_PREFIX
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.plugin_utils import _fleet, _watch
from ansible_collections.gpulease.core.plugins.plugin_utils._notes import Alarm

PATIENCE = 60
DOWN = AnsibleConnectionFailure("No route to host")
CUT_OFF = {"failed": True, "rc": 137, "msg": "MODULE FAILURE"}
STOPPED = {"summary": "", "changed": True}


def module(lines=(), cursor="m", **result):
    return {"summary": "", "running": False, "log_lines": list(lines), "log_cursor": cursor, **result}


def follower(lines=(), cursor="f", running=True):
    return ANSWER_PREFIX + json.dumps({"running": running, "log_lines": list(lines), "log_cursor": cursor})


class Host:
    """Gives `answers` in order, and the last one for ever: text from the follower, a mapping from the module."""

    host = "gpu1"

    def __init__(self):
        self.now, self.answers, self.asked, self.said = 0.0, [], [], []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += seconds

    def _answer(self, kind, question):
        self.asked.append(question)
        self.now += 1
        answer = self.answers.pop(0) if len(self.answers) > 1 else self.answers[0]
        if isinstance(answer, Exception):
            raise answer
        return kind(answer)

    def call_module(self, args):
        return self._answer(dict, f"module {args.get('state') or args['log_cursor']}")

    def run_program(self, argv):
        return self._answer(str, f"follower {argv[-2]}")

    def forget_remote_folder(self):
        pass

    def say(self, lines):
        self.said += lines

    answer = say

    def turn(self, seconds=math.inf, lost_peers=None, follow=True):
        """As a new task does, which has only the job's result."""
        watch = _watch.Watch(self, {"job_id": "1", "log_cursor": "start"}, PATIENCE)
        return _fleet.take_turn(watch, self.now + seconds, lost_peers, follow)


@pytest.fixture
def host(tmp_path, monkeypatch):
    host = Host()
    monkeypatch.setattr(constants, "DEFAULT_LOCAL_TMP", str(tmp_path))
    monkeypatch.setattr(_watch, "time", host)
    _watch.Watch(host, {"job_id": "1"}, PATIENCE).take(module(running=True, follower=["python"]))
    return host


def test_each_call_goes_on_from_the_last_and_the_module_has_the_last_word(host):
    host.answers = [follower("a", "1"), follower("b", "2", running=False), module("c", exit_code=0)]
    result = host.turn()
    assert (result["outcome"], result["exit_code"]) == ("succeeded", 0)
    assert host.asked == ["follower start", "follower 1", "module 2"]
    assert host.said == ["a", "b", "c"]


def test_an_answer_is_found_in_what_a_terminal_makes_of_it():
    assert _watch.find_answer(f"Last login\r\n\r\n{follower('a')}\r\nlogout\r\n")["log_lines"] == ["a"]


@pytest.mark.parametrize("output", ["", "Traceback", follower("lost")[:-5]])
def test_without_a_whole_answer_the_module_reads_from_the_same_place(host, output):
    host.answers = [output, module("a", running=True, follower=["python"]), follower("b")]
    assert host.turn(3)["outcome"] == "running"
    assert host.asked == ["follower start", "module start", "follower m"]
    assert host.said == ["a", "b"]


def test_a_failure_needs_no_message_and_a_message_is_no_failure():
    assert _fleet.outcome_of({"failed": True, "running": True}) == "failed"
    assert _fleet.outcome_of({"msg": "a remark", "running": False}) == "succeeded"


def test_a_lost_host_gives_up_its_turns_and_is_unreachable_only_after_the_timeout(host):
    host.answers = [DOWN]
    outcomes = []
    while host.now < PATIENCE:
        outcomes.append(host.turn(5)["outcome"])
        host.sleep(10)
    assert outcomes == ["running"] * 4
    result = host.turn(5)
    assert (result["outcome"], result["reason"]) == ("unreachable", "unreachable")
    assert len(host.said) == 1


def test_a_host_that_returns_has_the_whole_timeout_again(host):
    host.answers = [*[DOWN] * 25, follower(), *[DOWN] * 25, "", CUT_OFF, follower(running=False), module()]
    assert host.turn()["outcome"] == "succeeded"
    assert host.now > PATIENCE


def test_a_job_is_stopped_for_a_lost_peer_and_its_last_lines_are_shown(host):
    host.answers = [follower(), STOPPED, module(["saved"], failed=True, reason="job_failed", stopped_by="request")]
    result = host.turn(lost_peers=lambda: ["gpu2"] if host.asked else [])
    assert (result["outcome"], result["reason"], result["changed"]) == ("peer_failed", "peer_failed", True)
    assert result["msg"].endswith(": gpu2.")
    assert host.said == ["saved"]


def test_a_job_that_ended_before_the_stop_keeps_its_own_outcome(host):
    host.answers = [{**STOPPED, "changed": False}, module(exit_code=0, stopped_by=None)]
    assert host.turn(lost_peers=lambda: ["gpu2"])["outcome"] == "succeeded"


def test_a_stop_that_does_not_get_through_is_left_for_the_next_turn(host):
    host.answers = [DOWN]
    assert host.turn(5, lambda: ["gpu2"])["outcome"] == "running"
    assert set(host.asked) == {"module absent"}


def test_a_run_that_does_not_wait_calls_no_host_while_all_is_well(host):
    assert host.turn(lost_peers=list, follow=False)["outcome"] == "running"
    assert not host.asked


def test_only_the_hosts_at_fault_are_named():
    outcomes = {"a": "running", "b": "succeeded", "c": "failed", "d": "unreachable", "e": "peer_failed", "f": None}
    assert _fleet.dropped_out(outcomes) == ["c", "d", "f"]


def test_an_alarm_belongs_to_its_task_and_takes_any_host_name(host):
    for name in ("..", "rack/1"):
        Alarm("task").sound(name)
    assert (Alarm("task").hosts(), Alarm("another").hosts()) == (["..", "rack/1"], [])


def test_an_earlier_roll_call_does_not_count():
    _fleet.require_everyone("now", {"a": "now", "b": "now"})
    with pytest.raises(Failure, match=r"batch: b, c\.") as caught:
        _fleet.require_everyone("now", {"a": "now", "b": "earlier", "c": None})
    assert caught.value.reason == "peer_failed"


@pytest.mark.parametrize("strategy", ["free", "ansible.builtin.host_pinned", "mitogen_free"])
def test_only_one_host_may_go_at_its_own_pace(strategy):
    _fleet.require_lockstep(strategy, hosts=1)
    _fleet.require_lockstep("linear", hosts=2)
    with pytest.raises(Failure, match="strategy: linear"):
        _fleet.require_lockstep(strategy, hosts=2)


@pytest.mark.parametrize(("hosts", "forks"), [(3, 2), (6, 5), (100, 5)])
def test_all_hosts_have_had_a_turn_well_within_the_timeout(hosts, forks):
    assert _watch.turn_seconds(hosts, forks, PATIENCE) * math.ceil(hosts / forks) <= PATIENCE / 4
    assert _watch.turn_seconds(forks, forks, PATIENCE) == math.inf


def test_a_month_of_turns_nests_fewer_includes_than_ansible_can():
    taken, depth = 1, 1
    while taken * PATIENCE / 4 < 31 * 86400:
        taken += _fleet.next_turns(taken)
        depth += 1
    assert depth < 100


def test_a_result_keeps_what_the_start_said_and_repeats_no_warning():
    job = {"outcome": "running", "job": "key", "changed": True, "warnings": ["old"]}
    job = _fleet.after_turn(job, {"outcome": "running"})
    assert job["next_turns"] >= 1
    ended = _fleet.after_turn(job, {"outcome": "failed", "failed": True, "msg": "exit 3"})
    assert ended == {"outcome": "failed", "job": "key", "changed": False, "failed": False, "msg": "exit 3"}
    assert _fleet.after_turn(ended, {}) == ended
