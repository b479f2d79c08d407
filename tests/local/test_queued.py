# SPDX-License-Identifier: GPL-3.0-or-later
"""The train role with a run that the host starts, and the playbook yield."""

import json

from lab import wait_until

SECRET = "tk_do_not_show_this"
JOB = """
trap 'exit 0' TERM
printf 'turn %s %s\\n' $GPULEASE_RESTARTS "$0" | tee -a turns
[ $GPULEASE_RESTARTS = 1 ] && exit 3
while :; do sleep 0.1; done
"""


def test_a_run_is_followed_through_its_wait_and_a_yield_to_its_results_and_no_secret_shows(play, tmp_path):
    variables = {
        "train_command": ["sh", "-c", JOB, "1.10 {a: b}"],
        "train_at": "+1s",
        "train_resumable": "yes",
        "train_notify": f"cat >{tmp_path}/told # {SECRET}",
        "train_fetch": "turns",
        "train_fetch_dest": str(tmp_path / "back"),
        "gpulease_result_file": str(tmp_path / "result.json"),
    }
    run = play("train.yml", variables, "-vvv", background=True)
    wait_until(lambda: "[localhost] turn 0" in run.output, 200, lambda: run.output)
    yielded = play("gpulease.core.yield", {"yield_for": "1s"})
    assert yielded.rc == 0 and "was interrupted to give the host back" in yielded.output, yielded

    assert run.rc == 2 and [run.output.count(f"[localhost] turn {turn} ") for turn in (0, 1)] == [1, 1], run
    assert "It ran in 2 turns" in run.output and SECRET not in run.output
    assert (tmp_path / "back/localhost/train/turns").read_text() == "turn 0 1.10 {a: b}\nturn 1 1.10 {a: b}\n"
    result = json.loads((tmp_path / "result.json").read_text())["localhost"]
    assert (result["reason"], result["exit_code"], len(result["receipt"]["run"]["turns"])) == ("job_failed", 3, 2)
    wait_until(lambda: not list(play.state_dir.glob("*/queue")))
    assert "(exit code 3)" in (tmp_path / "told").read_text()


def test_refusals_come_before_the_upload_and_a_detached_run_gives_its_time(play, tmp_path):
    (tmp_path / "hosts.yml").write_text(
        """
        all:
          hosts:
            unquoted: {train_at: 22:00}
            distributed: {train_queue: true, train_distributed: true}
            dated: {train_at: 2020-01-04T01:00:00Z}
            later: {train_at: +2h}
        """
    )
    (tmp_path / "code").mkdir()
    (tmp_path / "code/train.py").touch()
    variables = {"train_command": "true", "train_upload": str(tmp_path / "code"), "train_wait": False}
    variables.update(train_name="{{ inventory_hostname }}", gpulease_result_file=str(tmp_path / "result.json"))
    run = play("train.yml", variables, "-l", "all", hosts=str(tmp_path / "hosts.yml"))

    assert run.rc == 2, run
    results = json.loads((tmp_path / "result.json").read_text())
    for host, words in (("unquoted", "quote it"), ("distributed", "train_distributed"), ("dated", "has passed")):
        assert results[host]["reason"] == "bad_argument" and words in results[host]["msg"], results
    later = results["later"]
    assert (later["reason"], later["running"], later["waiting"]) == (None, False, True), run
    assert later["starts_at"][:10] in run.output and f"restore_run={later['run']}" in run.output
    assert [path.name for path in play.state_dir.glob("*/work/*")] == ["later"]
