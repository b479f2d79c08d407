# SPDX-License-Identifier: GPL-3.0-or-later
"""What people and CI read: Ansible's default callback with no configuration, brief, the result file and Ctrl-C."""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest
from lab import REPO, wait_until
from lab.plays import ANSIBLE_PLAYBOOK, DEPRECATION, TARGET_PYTHON

BRIEF = {"ANSIBLE_STDOUT_CALLBACK": "gpulease.core.brief"}
CRASH = [sys.executable, "-c", "print('::error::{' + '{ 7*7 }}\\033[2J'); raise KeyError('lost' + 'key')"]
# Without the lab's callback, which would be given whole results.
BARE = {"ANSIBLE_CALLBACK_PLUGINS": "/nonexistent"}
# Stands in for ssh, so that no connection is made.
NO_ROUTE = "#!/bin/sh\necho 'ssh: connect to host far port 22: No route to host' >&2\nexit 255\n"


class Call:
    """ansible-playbook from a folder with no ansible.cfg, with its two streams in files."""

    def __init__(self, folder, argv, env, stdout):
        self.folder = folder
        (folder / "result.json").write_text('{"here": {"reason": null}, "stale": {}}')
        with open(folder / "out", "wb") as out, open(folder / "err", "wb") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": stdout or out, "stderr": err}
            self.process = subprocess.Popen(argv, cwd=folder, env=env, start_new_session=True, **streams)

    def __repr__(self):
        return self.out + self.err

    @property
    def rc(self):
        return self.process.wait(120)

    @property
    def out(self):
        return (self.folder / "out").read_text()

    @property
    def err(self):
        return (self.folder / "err").read_text()

    @property
    def result(self):
        self.process.wait(120)
        return json.loads((self.folder / "result.json").read_text())

    def interrupt_at(self, text):
        wait_until(lambda: text in repr(self), 120, self.__repr__)
        os.killpg(self.process.pid, signal.SIGINT)
        self.process.wait(120)


@pytest.fixture
def call(play, tmp_path):
    """The host `here` is this machine, and `far` cannot be reached."""
    (tmp_path / "ssh").write_text(NO_ROUTE)
    (tmp_path / "ssh").chmod(0o755)
    (tmp_path / "empty.cfg").touch()
    here = {"ansible_connection": "local", "ansible_python_interpreter": TARGET_PYTHON}
    hosts = {"here": here, "far": {"ansible_ssh_executable": str(tmp_path / "ssh")}}
    (tmp_path / "hosts.json").write_text(json.dumps({"all": {"hosts": hosts}}))
    calls = []

    def call(playbook, variables=None, *args, env=None, hosts="here", stdout=None):
        folder = tmp_path / f"call-{len(calls)}"
        folder.mkdir()
        if "\n" in playbook:
            (tmp_path / "play.yml").write_text(f"- hosts: all\n  gather_facts: false\n  tasks:\n{playbook}")
        given = {f"{name}_state_dir": str(play.state_dir) for name in ("train", "borrow", "status", "monitor")}
        # A need that is always met: nothing of this machine's is ever paused.
        given.update(train_devices="cpu", borrow_devices="cpu", train_need="1MiB", borrow_need="1MiB")
        given.update(gpulease_result_file="result.json")
        (folder / "vars.json").write_text(json.dumps({**given, **(variables or {})}))
        settings = {
            "ANSIBLE_CONFIG": str(tmp_path / "empty.cfg"),
            "ANSIBLE_COLLECTIONS_PATH": str(REPO / "collections"),
            "ANSIBLE_CALLBACK_PLUGINS": str(REPO / "tests/lab/callback"),
            "GPULEASE_LAB_EVENTS": str(folder / "events"),
            "LC_ALL": "C.UTF-8",
        }
        inherited = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
        name = tmp_path / "play.yml" if "\n" in playbook else f"gpulease.core.{playbook}"
        argv = [ANSIBLE_PLAYBOOK, "-i", tmp_path / "hosts.json", "-l", hosts, "-e", "@vars.json", name, *args]
        calls.append(Call(folder, argv, {**inherited, **settings, **(env or {})}, stdout))
        return calls[-1]

    yield call
    for one in calls:
        one.process.kill()
    assert not [one for one in calls if DEPRECATION.search(repr(one)) or "allback" in one.err]


def until_go(folder):
    return ["sh", "-c", f"until [ -e {folder}/go ]; do echo working; sleep 0.2; done"]


def test_with_no_configuration_a_crash_is_told_once_and_in_lines(call):
    run = call("train", {"train_command": CRASH, "train_secret_env": {"KEY": "open-sesame"}}, env=BARE)
    assert run.rc == 2, run
    assert repr(run).count("lostkey") == 1, run
    assert "\nhere: Nothing was paused.\n" in run.out
    assert "\\n" not in repr(run)
    (outcome,) = run.result.values()
    assert (outcome["reason"], outcome["exit_code"], outcome["host_fault"]) == ("job_failed", 1, False)
    assert outcome["run"] == outcome["receipt"]["jobs"][0]["job_id"]
    assert "lostkey" in outcome["msg"]
    assert "sesame" not in json.dumps(outcome)


def test_a_good_run_names_nothing_alarming_and_a_lost_host_does_not_hide_it(call):
    run = call("train", {"train_command": "true"}, hosts="here,far")
    assert run.rc == 4, run
    tasks = [line for line in run.out.splitlines() if line.startswith("TASK")]
    assert tasks and not [line for line in tasks if any(word in line for word in ("Fail", "Refuse", "Give up"))]
    here, far = run.result["here"], run.result["far"]
    assert (here["reason"], here["exit_code"], here["running"]) == (None, 0, False)
    assert (far["reason"], far["exit_code"], far["host_fault"], far["receipt"]) == ("unreachable", None, True, None)
    assert "No route to host" in far["msg"]


def test_a_rescue_still_reads_the_whole_failure(call):
    tasks = """
    - block:
        - ansible.builtin.import_role: {name: gpulease.core.train}
      rescue:
        - ansible.builtin.copy: {content: "{{ ansible_failed_result | to_json }}", dest: "{{ seen }}"}
    """
    run = call(tasks, {"train_command": CRASH, "seen": "{{ playbook_dir }}/seen"})
    assert run.rc == 0, run
    seen = json.loads((run.folder.parent / "seen").read_text())
    assert (seen["reason"], seen["exit_code"], seen["log_tail"][-1]) == ("job_failed", 1, "KeyError: 'lostkey'")
    assert "lostkey" in seen["msg"]


def test_brief_has_the_jobs_lines_alone_on_standard_output(call):
    run = call("train", {"train_command": CRASH, "train_cwd": "/"}, env=BRIEF)
    assert run.rc == 2, run
    assert run.out.startswith("::error::{{ 7*7 }}\nTraceback") and run.out.endswith("KeyError: 'lostkey'\n")
    assert run.err.splitlines()[-1].startswith("Job train failed")
    assert [run.err.count(words) for words in ("Job train failed", "Nothing was paused", "train_chdir")] == [1, 1, 1]
    assert not [word for word in ("lostkey", "TASK", "PLAY", "{", "[here]") if word in run.err]


def test_brief_names_the_host_among_several_and_an_unreachable_one_gets_one_line(call):
    run = call("status", {"status_devices": "cpu"}, env=BRIEF, hosts="here,far")
    assert run.rc == 4, run
    assert "System memory" in run.out and all(line.startswith("[here] ") for line in run.out.splitlines())
    assert run.err == "far is unreachable: ssh: connect to host far port 22: No route to host\n"
    assert run.result["here"]["status"]["devices"][0]["id"] == "cpu"
    assert run.result["far"]["status"] is None


def test_brief_shows_ones_own_messages_diffs_and_failures_but_nothing_under_no_log(call, tmp_path):
    (tmp_path / "mine.yml").write_text(
        """
        - ansible.builtin.debug: {msg: "first\\nsecond"}
        - {ansible.builtin.debug: {msg: "{{ 'private' | upper }}"}, no_log: true}
        - {ansible.builtin.fail: {msg: "{{ 'private' | upper }}"}, no_log: true, ignore_errors: true}
        - ansible.builtin.copy: {content: "new line\\n", dest: "{{ playbook_dir }}/file"}
        - {name: Try it, ansible.builtin.command: "sh -c 'echo {{ item }}ken >&2; exit 3'", loop: [bro]}
        """
    )
    tasks = "    - ansible.builtin.import_role: {name: gpulease.core.borrow}\n"
    run = call(tasks, {"borrow_tasks": "mine.yml"}, "--diff", env=BRIEF)
    assert run.rc == 2, run
    assert run.out.startswith("first\nsecond\n") and "\n+new line\n" in run.out
    assert (run.err.count("The task 'Try it' failed for bro"), run.err.count("broken")) == (1, 1), run
    assert "items failed" not in run.err
    assert "PRIVATE" not in repr(run)


def test_borrow_does_not_pass_on_what_no_log_has_hidden(call, tmp_path):
    (tmp_path / "mine.yml").write_text("""- {ansible.builtin.fail: {msg: "{{ 'private' | upper }}"}, no_log: true}""")
    run = call("    - ansible.builtin.import_role: {name: gpulease.core.borrow}\n", {"borrow_tasks": "mine.yml"})
    assert run.rc == 2, run
    passed_on = run.out.partition("Pass the failure on")[2]
    assert "task_failed" in passed_on and "PRIVATE" not in passed_on


def test_brief_shows_the_end_of_a_log_that_was_not_followed(call, play):
    job = {"command": CRASH, "state": "started", "ready": "false", "devices": "cpu", "state_dir": str(play.state_dir)}
    run = call(f"    - gpulease.core.gpu_process: {json.dumps(job)}\n", env=BRIEF)
    assert run.rc == 2, run
    assert repr(run).count("lostkey") == 1


@pytest.mark.parametrize(
    ("variables", "reason", "words"),
    [
        ({"train_maxtime": "1h"}, "bad_argument", "Did you mean train_max_time?"),
        ({"train_wait": "perhaps"}, "bad_argument", "train_wait"),
        ({"train_command": "no-such-program"}, "command_missing", "no-such-program"),
        ({"train_setup": "exit 3"}, "setup_failed", "exit code 3"),
    ],
)
def test_a_refusal_is_short_and_reaches_the_result_file(call, play, variables, reason, words):
    run = call("train", {"train_command": "true", **variables}, env=BARE)
    assert list(run.result) == ["here"]
    assert (run.result["here"]["reason"], run.result["here"]["exit_code"]) == (reason, None)
    assert words in run.result["here"]["msg"] and words in run.out
    assert max(map(len, run.out.splitlines())) < 600
    assert play.state_dir.exists() == (reason == "setup_failed")
    assert set(play.receipts()) <= {"train.setup"}  # it waits: the host ends that lease, not the play


def test_a_refusal_inside_the_lease_is_told_by_one_task(call):
    run = call("train", {"train_command": "true", "train_servers": [{"misspelt": 1}]}, env=BARE)
    outcome = run.result["here"]
    assert (outcome["reason"], outcome["receipt"]["name"]) == ("bad_argument", "train"), run
    assert outcome["msg"].startswith("servers: ")
    assert len([line for line in run.out.splitlines() if line.startswith("fatal") and "servers: " in line]) == 1


def test_a_result_file_that_cannot_be_written_is_refused_before_anything_is_done(call, play):
    run = call("train", {"train_command": "true", "gpulease_result_file": "missing/result.json"}, env=BRIEF)
    assert run.rc == 2
    assert run.err.startswith("gpulease_result_file: ") and len(run.err.splitlines()) == 1
    assert not play.state_dir.exists()


def test_an_earlier_result_does_not_outlast_a_run_that_matches_no_host(call):
    assert call("status", {"gpulease_hosts": "nobody"}).result == {}


def test_the_monitors_result_names_a_host_that_was_left_out_without_failing(call):
    run = call("monitor", {"monitor_state": "reported", "monitor_strict": False}, hosts="here,far")
    assert run.rc == 0, run
    assert {host: outcome["reason"] for host, outcome in run.result.items()} == {"here": None, "far": "unreachable"}
    assert "covers 0 of 2 hosts.\n" in run.out


def test_lines_reach_a_file_at_once_and_ctrl_c_gives_a_way_to_stop_the_job(call, play, tmp_path):
    run = call("train", {"train_command": until_go(tmp_path), "train_name": "mine"})
    run.interrupt_at("[here] working")
    assert "The job on here goes on." in run.err and "gpulease.core.attach" in run.err, run
    outcome = run.result["here"]
    assert (outcome["reason"], outcome["exit_code"], outcome["running"]) == ("interrupted", None, None)
    assert play.records()
    stop = shlex.split(run.err.partition("To stop it:")[2].splitlines()[0])
    settings = {**os.environ, "ANSIBLE_CONFIG": str(REPO / "ansible.cfg"), "LC_ALL": "C.UTF-8"}
    subprocess.run([ANSIBLE_PLAYBOOK, *stop[1:]], env=settings, stdin=subprocess.DEVNULL, check=True, timeout=300)
    assert play.receipts()["mine"]["jobs"][0]["job_id"] == outcome["run"]


def test_a_run_that_does_not_wait_says_the_ways_back_and_restore_can_remove_its_work(call, play, tmp_path):
    run = call("train", {"train_command": until_go(tmp_path), "train_wait": False, "train_work": True}, env=BRIEF)
    assert (run.result["here"]["reason"], run.result["here"]["running"]) == (None, True), run
    assert run.err.count("attach_name=train") == 1
    assert list(play.state_dir.glob("*/work/train"))
    restore = call("restore", {"restore_state_dir": str(play.state_dir), "restore_remove_work": True}, env=BRIEF)
    assert (restore.result["here"]["reason"], restore.result["here"]["run"]) == (None, run.result["here"]["run"])
    assert not list(play.state_dir.glob("*/work/train"))


def test_ctrl_c_in_ones_own_playbook_says_that_the_job_will_be_stopped(call, tmp_path):
    tasks = "    - ansible.builtin.import_role: {name: gpulease.core.train}\n"
    run = call(tasks, {"train_command": until_go(tmp_path), "train_on_disconnect": "stop"})
    run.interrupt_at("[here] working")
    assert "The job on here is stopped in 60s unless you attach" in run.err, run


def test_a_closed_pipe_ends_the_following_quietly(call, play, tmp_path):
    commands = {"GPULEASE_ATTACH_COMMAND": "gpulease attach here", "GPULEASE_STOP_COMMAND": "gpulease stop here"}
    run = call("train", {"train_command": until_go(tmp_path)}, env={**BRIEF, **commands}, stdout=subprocess.PIPE)
    assert run.process.stdout.readline() == b"working\n"
    run.process.stdout.close()
    assert run.rc != 0
    assert run.err.endswith("gpulease attach here --name train\n  To stop it:   gpulease stop here --name train\n"), run
    assert not [word for word in ("ERROR", "Traceback", "Broken") if word in run.err]
    assert play.records()
