# SPDX-License-Identifier: GPL-3.0-or-later
"""Following a job through Ansible: every line once, by the follower if it works and by the module if not."""

import json
from pathlib import Path

import pytest
from lab import wait_until
from lab.common import children, start_time
from lab.nearby import Nearby, shown

COUNT = "n=0; until [ -e {0}/stop ]; do n=$((n+1)); echo $n; sleep 0.1; done; printf 'last of %s' $n"
IN_FOLLOWER = 'case "$command" in *" follower "*) {};; esac'
LOST = "Lost the connection. The host looks after the job; trying again."


@pytest.fixture
def box(play):
    with Nearby(play, "box") as hosts:
        yield hosts


def counting(box):
    return ["sh", "-c", COUNT.format(box.folder)]


def task(box, keywords="", **args):
    return f"- gpulease.core.gpu_process: {json.dumps({'command': counting(box), **args})}\n  {keywords}\n"


def calls(box):
    """F for each call of the follower, and M for each of the module."""
    if not (box.folder / "box/commands").exists():
        return ""
    return "".join("F" if " follower " in command else "M" for command in box.commands("box"))


def finish(box, run):
    (box.folder / "stop").touch()
    assert run.rc == 0, run
    assert not [result for result in run.results if "follower" in result or "log_lines" in result]


def assert_each_line_once(lines):
    *numbers, last = lines
    assert numbers == [str(number) for number in range(1, int(last.removeprefix("last of ")) + 1)]


@pytest.mark.parametrize("login", ["", "printf 'Welcome\\n{\"running\": false}\\nno newline'"], ids=["quiet", "noisy"])
def test_a_running_job_is_followed_with_no_module_and_its_end_is_read_by_one(box, login):
    box.at_login("box", IN_FOLLOWER.format(login))
    run = box.run(task(box), background=True)
    wait_until(lambda: "FF" in calls(box), what=lambda: run.output)
    finish(box, run)
    assert calls(box).replace("F", "") == "MM"
    assert_each_line_once(shown(run, "box"))
    assert (run.results[0]["outcome"], run.results[0]["changed"]) == ("succeeded", True)


def test_the_module_stands_in_for_a_follower_that_does_not_run(box):
    box.at_login("box", IN_FOLLOWER.format("echo No such file >&2; exit 2"))
    run = box.run(task(box), background=True)
    wait_until(lambda: calls(box).startswith("MFMFMFMM"), what=lambda: calls(box))
    finish(box, run)
    assert_each_line_once(shown(run, "box"))


def test_lines_in_an_answer_that_was_lost_are_read_again(box):
    box.at_login("box", IN_FOLLOWER.format('sh -c "$command" >/dev/null; : >login; exit 255'))
    run = box.run(task(box), background=True)
    wait_until(lambda: "FFF" in calls(box), what=lambda: run.output)
    finish(box, run)
    assert run.output.count(f"box: {LOST}") == 1
    assert_each_line_once(shown(run, "box"))


def test_a_timed_wait_returns_a_whole_result_and_a_cursor_to_go_on_from(box):
    go_on = {"job_id": "{{ job.job_id }}", "log_cursor": "{{ job.log_cursor }}", "wait": "turn", "together": True}
    stop = "- ansible.builtin.command: touch {{ folder }}/stop\n"
    run = box.run(task(box, "register: job", wait="6s") + stop + task(box, **go_on))
    assert run.rc == 0, run
    timed = run.results[0]
    assert (timed["running"], timed["outcome"]) == (True, "running")
    # Not by the clock: on a busy machine, the first call can use up the wait. The tail is read before the cursor.
    printed = Path(timed["log_path"]).read_text()[: int(timed["log_cursor"].split(":")[1])].split()
    assert int(timed["log_tail"][-1]) >= len(printed) - 10, "it is as of the end of the wait"
    assert_each_line_once(shown(run, "box"))


def test_no_log_shows_no_line_even_at_high_verbosity(box):
    script = f"until [ -e {box.folder}/stop ]; do echo private | tr a-z A-Z; sleep 0.1; done"
    run = box.run(task(box, "no_log: true", command=["sh", "-c", script]), {}, "-vvv", background=True)
    wait_until(lambda: "FF" in calls(box), what=lambda: run.output)
    finish(box, run)
    assert "PRIVATE" not in run.output


def test_check_mode_and_async_use_no_follower(box):
    brief = {"command": ["sh", "-c", "sleep 2; echo done"]}
    run = box.run(task(box, "check_mode: true", **brief) + task(box, "async: 120\n  poll: 1", **brief))
    assert run.rc == 0, run
    assert "Would run" in run.results[0]["summary"]
    assert run.results[-1]["log_tail"] == ["done"]
    assert "F" not in calls(box)


def test_a_worker_stops_following_once_its_controller_is_killed(box):
    run = box.run(task(box), background=True)
    wait_until(lambda: "F" in calls(box), what=lambda: run.output)
    workers = children(run.process.pid)
    assert workers
    run.process.kill()
    wait_until(lambda: not any(map(start_time, workers)), what="the worker to leave")
    assert list(box.folder.glob("state/*/leases/*/record.json")), "the job goes on"
