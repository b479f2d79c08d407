# SPDX-License-Identifier: GPL-3.0-or-later
"""train.yml and the borrow role, with real jobs on this machine's own memory."""

import json
import re
import sys
from pathlib import Path

from lab import wait_until


def alive(pid):
    path = Path(f"/proc/{pid}/stat")
    return path.exists() and ") Z " not in path.read_text()


def test_the_bundled_job_learns_and_its_lines_are_shown_once(play):
    run = play("train.yml", {}, "-e", "@examples/local.yml")
    assert run.rc == 0, run
    losses = [float(loss) for loss in re.findall(r"^\[localhost\] epoch +\d+  loss (\S+)$", run.output, re.MULTILINE)]
    assert len(losses) == 6
    assert losses[-1] < losses[0] / 100
    assert "Nothing was paused." in run.output
    assert play.receipts()["train"]["exit_code"] == 0


def test_arguments_and_variables_arrive_byte_for_byte_and_secrets_stay_out(play, tmp_path):
    words = ["$HOME", "~", "%h", "a b", "a,b", "\\d", "", "3.10", "é", "x\ny"]
    script = (
        "import json, os, sys; json.dump([sys.argv[1:], dict(os.environ)], open('seen', 'w')); print(os.environ['KEY'])"
    )
    variables = {"train_command": [sys.executable, "-c", script, *words], "train_chdir": str(tmp_path)}
    variables.update(train_env="A=$B c\nN=1", train_secret_env={"KEY": "open-sesame", "TINY": "1"})
    run = play("train.yml", variables, "-vvv")
    assert run.rc == 0, run
    arguments, env = json.loads((tmp_path / "seen").read_text())
    assert arguments == words
    assert [env[name] for name in ("A", "N", "KEY", "TINY")] == ["$B c", "1", "open-sesame", "1"]
    assert "ANSIBLE_CONFIG" not in env
    assert "open-sesame" not in run.output
    assert "sys.argv[1:]" in run.output, "a secret as short as 1 must not be blanked everywhere"
    assert play.receipts()["train"]["log_tail"] == ["********"]
    assert not [path for path in play.state_dir.rglob("*") if path.is_file() and b"open-sesame" in path.read_bytes()]


def test_a_job_past_its_time_is_stopped_with_all_that_it_started(play, tmp_path):
    script = f"(trap '' TERM; setsid env -i sleep 600 & echo $! > {tmp_path}/worker); echo '\033[2Jstarted'; sleep 600"
    run = play("train.yml", {"train_command": ["sh", "-c", script], "train_max_time": "2s", "train_grace": "0.2s"})
    assert (run.rc, run.failure["reason"], run.failure["exit_code"]) == (2, "job_failed", 143), run
    assert "max_time" in run.failure["msg"]
    assert "[localhost] started" in run.output
    assert not alive(int((tmp_path / "worker").read_text()))


def test_bad_values_are_named_and_take_no_lease(play):
    cases = {
        "quote it": {"command": ["echo", 3.10]},
        "No closing quotation": {"command": "echo 'a"},
        "no program": {"command": "no-such-program"},
        "not a duration": {"command": "true", "max_time": "soon"},
        "absolute path": {"command": "true", "chdir": "work"},
        "not a name": {"command": "true", "lease": "../up"},
        "value of state": {"command": "true", "state": "done"},
    }
    run = play(
        "".join(
            f"- {{gpulease.core.gpu_process: {json.dumps(args)}, ignore_errors: true}}\n" for args in cases.values()
        )
    )
    for words, result in zip(cases, run.results, strict=True):
        assert words in result["msg"]
        assert result["reason"] == ("command_missing" if words == "no program" else "bad_argument")
    assert not play.state_dir.exists()


def test_several_hosts_must_be_named(play):
    run = play("train.yml", {"train_command": "true"}, hosts="one,two")
    assert run.failure["reason"] == "bad_argument"
    assert "--limit" in run.failure["msg"]
    assert not play.state_dir.exists()


def test_a_misspelt_variable_is_named_and_ones_own_are_left_alone(play):
    slips = ("train_maxtime", "train_max_tiem", "train-max-time", "TRAIN_MAX_TIME", "train_max_times")
    own = {"train_seed": 1, "train_data": "/data", "train_commands": "set beside the real one"}
    tasks = "- ansible.builtin.debug: {msg: \"{{ query('gpulease.core.misspelt', 'train') }}\"}\n"
    (result,) = play(tasks, {"train_command": "true", **own, **dict.fromkeys(slips, "1h")}).results
    assert [message.split()[0] for message in result["msg"]] == sorted(slips)


BORROW = """
- block:
    - ansible.builtin.include_role: {name: gpulease.core.borrow}
      vars: {borrow_tasks: mine.yml}
  rescue:
    - ansible.builtin.debug: {msg: "caught {{ ansible_failed_result.reason }}"}
"""


def test_borrow_runs_the_callers_tasks_in_its_lease_and_releases_after_a_failure(play, tmp_path):
    (tmp_path / "mine.yml").write_text("- gpulease.core.gpu_process: {command: sh -c 'exit 5'}\n")
    run = play(BORROW)
    assert "caught job_failed" in run.output, run
    assert "System memory" in run.failure["host_state"]
    assert not play.records()
    assert play.receipts()["borrow"]["exit_code"] == 5


def test_borrow_takes_nothing_for_tasks_that_cannot_be_parsed(play, tmp_path):
    (tmp_path / "mine.yml").write_text("- no_such_module: {}\n")
    assert play(BORROW).rc != 0
    assert not play.state_dir.exists()


def test_a_second_borrow_is_busy_and_leaves_the_first_alone(play, tmp_path):
    (tmp_path / "mine.yml").write_text("- ansible.builtin.wait_for: {path: '{{ folder }}/go'}\n")
    first = play(BORROW, background=True)
    wait_until(play.records)
    assert "caught busy" in play(BORROW).output
    assert play.records()
    (tmp_path / "go").touch()
    assert first.rc == 0, first
    assert "caught" not in first.output
