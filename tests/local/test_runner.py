# SPDX-License-Identifier: GPL-3.0-or-later
"""The repository as an AWX project: train.yml through ansible-runner, with a survey's answers."""

import json
import re
import shlex

import pytest
import yaml
from lab import REPO, awx
from lab.plays import TARGET_PYTHON

OPTIONS = yaml.safe_load((REPO / "roles/train/meta/argument_specs.yml").read_text())["argument_specs"]["main"][
    "options"
]
SECRET = "open sesame=1"


@pytest.fixture
def launch(play, tmp_path):
    """Each host has a state folder of its own, as if it were another machine."""

    def launch(hosts, **given):
        here = {"ansible_connection": "local", "ansible_python_interpreter": TARGET_PYTHON}
        folders = [play.state_dir, *(tmp_path / name for name in hosts[1:])]
        members = {name: {**here, "train_state_dir": str(folder)} for name, folder in zip(hosts, folders)}
        # A need that is always met: nothing of this machine's is ever paused.
        variables = awx.answers(train_devices="cpu", train_need="1MiB", gpulease_hosts="all", **given)
        return awx.Job(tmp_path, "train.yml", {"all": {"hosts": members}}, variables)

    return launch


@pytest.mark.parametrize("question", awx.SURVEY, ids=lambda question: question["variable"])
def test_a_survey_question_fits_the_roles_variable(question):
    option = OPTIONS[question["variable"]]
    assert question["type"] in ("text", "textarea", "password", "multiplechoice")
    is_secret = "secret" in question["variable"] or question["variable"] == "train_notify"
    assert (question["type"] == "password") == is_secret
    assert question["required"] == bool(question["default"])
    if option["type"] == "bool":
        assert question["choices"] == ["yes", "no"]
        assert question["default"] == ("yes" if option["default"] else "no")
    elif "choices" in question:
        assert question["default"] in question["choices"]
        assert all(f"V({choice})" in option["description"] for choice in question["choices"])
    else:
        assert option["type"] in ("str", "raw")
        assert question["default"] in ("", option.get("default", question["default"]))


def test_awx_lists_the_playbooks():
    listed = re.compile(r"^[ -]*(hosts|import_playbook):", re.MULTILINE)
    for path in [REPO / "train.yml", *REPO.glob("playbooks/*.yml")]:
        assert listed.search(path.read_text()), path


def test_a_surveys_answers_give_live_lines_and_a_receipt_for_each_host(launch, tmp_path):
    script = f'echo "$GREETING, $TOKEN"; while [ ! -e {tmp_path}/go ]; do sleep 0.05; done; echo "$1 $SUM"; env > seen'
    given = {
        "train_command": f"sh -c {shlex.quote(script)} \\\r\n  job '{{{{ 7*7 }}}}'\r\n",
        "train_chdir": str(tmp_path),
        "train_env": "GREETING=hello there\r\n\r\nSUM={{ 6*6 }}\r\nRATE=1.10\n",
        "train_secret_env": f"TOKEN={SECRET}",
    }
    with launch(["one", "two"], **given) as job:
        job.wait_for("[one] hello there, ********").wait_for("[two] hello there, ********")
        assert job.status == "running"
        (tmp_path / "go").touch()
        assert job.wait().status == "successful", job
    assert {f"TOKEN={SECRET}", "RATE=1.10"} <= set((tmp_path / "seen").read_text().splitlines())
    assert "[one] {{ 7*7 }} {{ 6*6 }}" in job.output
    assert "sesame" not in json.dumps(job.events)
    assert "Clear stale holders" not in [event.get("event_data", {}).get("task") for event in ran(job)]
    receipts = job.artifacts["gpulease_receipts"]
    assert sorted(receipts) == ["one", "two"]
    assert receipts["one"]["id"] != receipts["two"]["id"]
    for receipt in receipts.values():
        assert (receipt["exit_code"], receipt["log_tail"][-1]) == (0, "{{ 7*7 }} {{ 6*6 }}")


def ran(job):
    return [event for event in job.events if event.get("event") in ("runner_on_ok", "runner_on_failed")]


def test_a_failed_job_still_publishes_its_receipt_and_the_result_file_and_its_failure_is_whole(launch, tmp_path):
    given = {"train_command": "sh -c 'echo {{ 7*7 }}; exit 3'", "gpulease_result_file": str(tmp_path / "result.json")}
    with launch(["one"], **given) as job:
        assert job.wait().status == "failed", job
    assert json.loads((tmp_path / "result.json").read_text())["one"]["exit_code"] == 3
    assert "Nothing was paused." in job.output
    assert [event["event"] for event in ran(job)].count("runner_on_failed") == 1
    receipt = job.artifacts["gpulease_receipts"]["one"]
    assert (receipt["exit_code"], receipt["log_tail"]) == (3, ["{{ 7*7 }}"])
    failure = ran(job)[-1]["event_data"]["res"]
    assert (failure["reason"], failure["exit_code"], failure["log_tail"]) == ("job_failed", 3, ["{{ 7*7 }}"])


def test_no_to_waiting_leaves_the_job_running(launch, play, tmp_path):
    command = f"sh -c 'while [ ! -e {tmp_path}/go ]; do sleep 0.05; done; sleep 2'"
    with launch(
        ["one"], train_command=command, train_wait="no", train_pause="no", train_disconnect_timeout="1s"
    ) as job:
        assert job.wait().status == "successful", job
    assert play.records()
    (tmp_path / "go").touch()
    assert play.receipts()["train"]["exit_code"] == 0
