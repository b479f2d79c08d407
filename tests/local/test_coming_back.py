# SPDX-License-Identifier: GPL-3.0-or-later
"""The playbooks attach and logs."""

import json

from lab import wait_until


def come_back(play, playbook, variables, *args, **options):
    return play(
        f"gpulease.core.{playbook}", {f"{playbook}_state_dir": str(play.state_dir), **variables}, *args, **options
    )


def test_attach_follows_a_run_fetches_its_results_and_fails_with_it(play, tmp_path):
    script = f"echo begun; until [ -e {tmp_path}/go ]; do sleep 0.1; done; echo 7 >loss.txt; echo ended; exit 3"
    train = {"train_command": ["sh", "-c", script], "train_fetch": "loss.txt", "train_wait": False}
    assert play("train.yml", train).rc == 0
    variables = {"attach_fetch_dest": str(tmp_path / "back"), "gpulease_result_file": str(tmp_path / "result.json")}
    run = come_back(play, "attach", variables, background=True)
    wait_until(lambda: "[localhost] begun" in run.output, 120, lambda: run.output)
    (tmp_path / "go").touch()
    assert run.rc == 2 and run.output.count("[localhost] ended\n") == 1, run
    result = json.loads((tmp_path / "result.json").read_text())["localhost"]
    assert (result["reason"], result["exit_code"], result["receipt"]["exit_code"]) == ("job_failed", 3, 3)
    assert (tmp_path / "back/localhost/train/loss.txt").read_text() == "7\n"

    later = come_back(play, "attach", {"attach_fetch_dest": str(tmp_path / "no"), "attach_fetch": False})
    assert later.rc == 2 and later.output.count("[localhost] ended\n") == 1, later
    assert "Gave back system memory" in later.output and not (tmp_path / "no").exists()
    assert len(list(play.state_dir.glob("*/leases/*/job-*.status"))) == 1


def test_logs_shows_every_line_of_a_failed_run_or_saves_its_bytes(play, tmp_path):
    text = "".join(f"step {number}\n" for number in range(3000)) + "{{ 6 * 7 }} \x1b[31m" + "x" * 5000 + "\n"
    (tmp_path / "text").write_text(text)
    play("- gpulease.core.gpu_process: {command: 'cat {{ folder }}/text missing'}\n")
    shown = come_back(play, "logs", {})
    lines = [line.removeprefix("[localhost] ") for line in shown.output.split("\n") if line.startswith("[localhost] ")]
    assert shown.rc == 0 and lines[:-1] == text.replace("\x1b[31m", "").splitlines()
    saved = come_back(play, "logs", {"logs_dest": str(tmp_path / "logs")}, hosts="one,two")
    assert saved.rc == 0 and "step 7" not in saved.output
    (log,) = play.state_dir.glob("*/leases/*/job-*.log")
    names = [f"{host}-default-{log.name.removeprefix('job-')}" for host in ("one", "two")]
    assert [(tmp_path / "logs" / name).read_bytes() for name in names] == [log.read_bytes()] * 2
