# SPDX-License-Identifier: GPL-3.0-or-later
"""The train role's order: upload, setup, job and fetch, also when two runs want one work folder."""

import pytest
from lab import wait_until

SCRIPT = """#!/bin/sh
echo started; while [ -e {folder}/hold-{version} ]; do sleep 0.05; done
mkdir -p out; echo "{version} $(cat version built)" > out/{version}; exit {code}
"""


@pytest.fixture
def project(tmp_path):
    """Call it to edit the project. It gives the variables that run it."""

    def edit(version, code=0):
        folder = tmp_path / "project"
        folder.mkdir(exist_ok=True)
        (folder / "train.sh").write_text(SCRIPT.format(folder=tmp_path, version=version, code=code))
        (folder / "version").write_text(f"{version} ")
        setup = "cp version built && cp train.sh run && chmod +x run"
        given = {"upload": folder, "setup": setup, "command": "./run", "fetch": "out", "fetch_dest": tmp_path / "back"}
        return {f"train_{name}": str(value) for name, value in given.items()}

    return edit


def test_each_of_two_runs_sees_the_code_that_it_was_given(play, project, tmp_path):
    (tmp_path / "hold-one").touch()
    first = play("train.yml", project("one"), background=True)
    wait_until(lambda: "started" in first.output, 120, lambda: first.output)
    second = play("train.yml", {**project("two", code=3), "train_wait_timeout": "5m"}, background=True)
    wait_until(lambda: "Waiting." in second.output, 120, lambda: second.output)
    project("three")
    (tmp_path / "hold-one").unlink()
    assert first.rc == 0, first
    assert (second.rc, second.failure["reason"], second.failure["exit_code"]) == (2, "job_failed", 3), second
    results = tmp_path / "back/localhost/train/out"
    assert {path.name: path.read_text() for path in results.iterdir()} == {
        "one": "one one one \n",
        "two": "two two two \n",
    }


def test_a_failed_setup_takes_no_device_and_a_check_changes_nothing(play, project):
    check = play("train.yml", project("one"), "--check")
    assert check.rc == 0, check
    assert "train.sh" in check.output and "Would set up with" in check.output
    assert not play.state_dir.exists()
    run = play("train.yml", {**project("one"), "train_setup": "echo no compiler; exit 4"})
    assert run.failure["reason"] == "setup_failed", run
    assert run.output.count("] no compiler") == 1
    assert list(play.receipts()) == ["train.setup"]


def test_a_run_that_was_interrupted_before_its_job_does_not_lock_out_the_next(play, project, tmp_path):
    lease = "gpulease.core.gpu_lease: {lease: train, job: earlier, caller: controller}"
    first = play(f"- {lease}\n- ansible.builtin.wait_for: {{path: {tmp_path}/go}}\n", background=True)
    wait_until(play.records)
    second = play("train.yml", {**project("one"), "train_wait_timeout": "5m"}, background=True)
    wait_until(lambda: "Waiting." in second.output, 120, lambda: second.output)
    (record,) = play.records()
    (tmp_path / "go").touch()
    assert (first.rc, second.rc) == (0, 0), second
    assert play.receipts()["train"]["id"] in record.parent.name
    assert (tmp_path / "back/localhost/train/out/one").exists()


def test_a_second_use_of_the_role_starts_afresh_and_another_project_is_noticed(play, project, tmp_path):
    (tmp_path / "other").mkdir()
    (tmp_path / "other/file").touch()
    tasks = f"""
    - ansible.builtin.include_role: {{name: gpulease.core.train}}
      vars: {{train_command: "true", train_upload: {project("one")["train_upload"]}}}
    - gpulease.core.gpu_upload: {{lease: train, src: {tmp_path}/other, exclude: "a,b"}}
    - block:
        - ansible.builtin.include_role: {{name: gpulease.core.train}}
          vars: {{train_command: "true", train_upload: {tmp_path}/missing}}
      rescue:
        - ansible.builtin.debug: {{msg: "outcome {{{{ train_result.outcome | default('none') }}}}"}}
    """
    said = " ".join(play(tasks).output.split())
    assert "outcome none" in said and "last used for 'project'" in said and "'a,b' is one pattern" in said, said
