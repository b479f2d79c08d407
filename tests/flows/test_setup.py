# SPDX-License-Identifier: GPL-3.0-or-later
"""The work folder as a job sees it, its setup, and what a run says about the one before it."""

import json
from pathlib import Path

from flows.host import JOB, wait_until

WAITS = "echo began >>~/setups; until [ -e ~/done ]; do sleep 0.02; done"


def setups(host):
    path = host.folder / "setups"
    return len(path.read_text().split()) if path.exists() else 0


def test_a_setup_makes_the_program_in_a_folder_that_lasts(host):
    job = {"command": "bin/train", "work": True}
    assert host.failure("process", state="prepared", **job)["reason"] == "command_missing"
    setup = "mkdir bin && printf '#!/bin/sh\\necho $PWD $GPULEASE_WORK $GPULEASE_RUN' >bin/train && chmod +x bin/*"
    assert not host.call("process", state="prepared", setup=setup, **job)["work_ready"]
    assert host.call("process", state="set_up", setup=setup, **job)["work_ready"]
    for _run in range(2):
        result = host.call("process", **job)
        assert result["log_tail"] == ["{work_path} {work_path} {job_id}".format(**result)]
    assert host.call("process", command="pwd")["log_tail"] == [str(host.folder)], "a plain job stays in the home"
    assert host.call("process", command="pwd", chdir="bin", work=True)["log_tail"] == [f"{result['work_path']}/bin"]


def test_a_setup_claims_no_device_and_its_failure_has_its_own_reason(host):
    caller = host.start("process", state="set_up", command="true", setup=f"{WAITS}; echo no uv; exit 3")
    wait_until(lambda: setups(host))
    assert host.call("process", lease="other", command="true", devices="all")["exit_code"] == 0
    (host.folder / "done").touch()
    result = caller.result()
    assert (result["reason"], result["log_tail"]) == ("setup_failed", ["no uv"])
    wait_until(lambda: not host.open_leases())


def test_a_setup_waits_for_the_lease_while_a_job_is_in_the_folder(host):
    host.call("process", command=["sh", "-c", WAITS], work=True, state="started")
    result = host.call("process", state="set_up", command="true", setup="touch ~/too-early")
    assert not result["work_ready"] and not (host.folder / "too-early").exists()


def test_a_rerun_follows_the_same_setup_and_replaces_an_abandoned_one(host):
    first = host.start("process", state="set_up", command="true", setup=WAITS)
    wait_until(lambda: setups(host))
    first.kill()
    again = host.call("process", state="set_up", command="true", setup=WAITS, wait=0)
    assert (again["running"], setups(host)) == (True, 1)
    assert not host.call("process", state="set_up", command="true", setup="true")["work_ready"]
    token = host.call("lease", devices=0)["token"]
    next(host.lease_folder("default.setup").glob("*.beat")).write_text(json.dumps({"at": 0}))
    assert host.call("process", state="set_up", command="true", setup="echo new", token=token)["log_tail"] == ["new"]


def test_a_lease_does_not_go_idle_during_its_setup(host):
    token = host.call("lease", devices=0, idle_timeout="1s")["token"]
    host.call("process", state="set_up", command="true", setup=WAITS, token=token, wait=0)
    host.call("lease", lease="clock", devices=1, idle_timeout="2s")
    host.receipt("clock")
    assert "default" in host.open_leases()
    (host.folder / "done").touch()
    host.receipt()


def test_a_job_never_starts_on_another_upload(host):
    job = {"command": "touch ~/ran", "upload": "abc123"}
    assert not host.call("process", state="prepared", **job)["work_ready"]
    assert host.failure("process", **job)["reason"] == "busy"
    keys = {host.call("process", state="prepared", command="true", upload=one)["job"] for one in ("aa", "bb", None)}
    assert len(keys) == 3


def test_a_run_says_whether_it_attaches_and_how_an_unseen_one_ended(host):
    first = host.start_job(devices=1)
    assert first["notices"][0].startswith(f"Started the run {first['job_id']} on device 1 ")
    (said,) = host.call("lease", devices=1, job=first["job"])["notices"]
    assert "No new one is started. It may lack your later edits." in said
    host.end_job(7)
    wait_until(lambda: host.record()["jobs"])
    said = " ".join(host.call("process", command=JOB, state="prepared")["notices"])
    assert "nobody was following" in said and first["job_id"] in said and "This is a new run" in said
    host.failure("process", job_id=first["job_id"])
    assert "notices" not in host.call("process", command=JOB, state="prepared")


def test_a_job_that_one_has_stopped_is_not_news(host):
    host.start_job()
    host.call("lease", state="released")
    assert "notices" not in host.call("process", command=JOB, state="prepared")


def test_fetching_an_old_run_says_that_a_later_one_has_used_its_folder(host):
    first, second = (host.call("process", command="touch out", work=True, fetch="out")["job_id"] for _run in range(2))
    assert not host.call("fetch", job_id=second)["warnings"]
    (warning,) = host.call("fetch", job_id=first)["warnings"]
    assert second in warning


def test_the_accounts_own_programs_and_folders_are_found(host):
    tool = host.folder / ".local/bin/tool"
    tool.parent.mkdir(parents=True)
    tool.write_text("#!/bin/sh\npwd\n")
    tool.chmod(0o755)
    for command in ("tool", "~/.local/bin/tool"):
        assert host.call("process", command=command, chdir="~/.local")["log_tail"] == [f"{host.folder}/.local"]


def test_a_secret_in_the_command_is_not_kept(host):
    result = host.call("process", command="echo --key=open-sesame", secret_env={"KEY": "open-sesame"})
    assert "********" in host.receipt()["jobs"][0]["command"]
    assert not [path for path in Path(result["log_path"]).parent.iterdir() if b"open-sesame" in path.read_bytes()]


def test_a_service_whose_command_is_a_shell_is_told_what_to_do(host):
    message = host.failure("process", command="sh", state="started", ready="false")["msg"]
    assert "foreground" in message and "succeeded" not in message
