# SPDX-License-Identifier: GPL-3.0-or-later
"""Coming back: which run is meant, how it ended, and what status says of it."""

import json
import os

import pytest

from .host import JOB, kill, wait_until


def finished(host, script="true", **options):
    """The id of a job that has run to its end, in a lease that has ended too."""
    result = host.start("process", command=["sh", "-c", script], devices=0, **options).result()
    host.receipt(options.get("lease", "default"))
    return result["job_id"]


def set_up(host, script):
    result = host.start("process", state="set_up", lease="a", command="true", setup=["sh", "-c", script]).result()
    host.receipt("a.setup")
    return result["job_id"]


def words(text):
    return " ".join(text.split())


def test_a_run_is_chosen_by_id_then_by_name_then_as_running_or_latest(host):
    assert host.failure("run")["reason"] == "no_run"
    running = host.start_job(lease="slow", devices=1)["job_id"]
    first, second = finished(host, lease="a"), finished(host, "exit 3", lease="a")
    assert host.call("run")["job_id"] == running
    latest = host.call("run", lease="a")
    assert (latest["job_id"], latest["outcome"], latest["failure"]["reason"]) == (second, "failed", "job_failed")
    assert f"Run {second} (a, the latest)" in latest["chosen"] and "exit 3" in latest["chosen"]
    assert host.call("run", lease="slow", run=first[:9])["job_id"] == first
    for wrong in ({"run": "zz"}, {"lease": "b"}):
        refusal = host.failure("run", **wrong)
        assert refusal["reason"] == "no_run" and all(one in refusal["msg"] for one in (running, first, second))
    host.end_job()
    host.receipt("slow")
    assert host.call("run")["job_id"] == second


def test_a_beginning_that_two_ids_share_is_refused(host):
    one = finished(host)
    status = host.lease_folder() / f"job-{one}.status"
    status.with_name(f"job-{one[:4]}-twin.status").write_text(status.read_text())
    refusal = host.failure("run", run=one[:4])
    assert refusal["reason"] == "no_run" and "Give more of it" in refusal["msg"] and one in refusal["msg"]


def test_a_setup_counts_only_while_it_runs_or_as_the_last_failure(host):
    job = finished(host, lease="a")
    good = set_up(host, "true")
    assert host.call("run")["job_id"] == job and host.call("run", run=good)["is_setup"]
    bad = set_up(host, "exit 1")
    seen = host.call("run", lease="a")
    assert (seen["job_id"], seen["name"], seen["failure"]["reason"]) == (bad, "a", "setup_failed")
    later = finished(host, "true;", lease="a")
    assert [run["job_id"] for run in host.call("info")["runs"]] == [later, job]


def test_restoring_a_name_ends_its_running_setup(host):
    setup = host.start("process", state="set_up", lease="a", command="true", setup="sleep 600")
    wait_until(lambda: [run for run in host.call("info")["runs"] if run["running"]])
    assert host.call("run", lease="a")["is_setup"]
    assert not host.call("lease", state="released", lease="b")["changed"]
    assert host.call("lease", state="released", lease="a")["changed"]
    assert setup.result()["reason"] == "setup_failed" and host.open_leases() == []


def test_a_run_of_the_first_release_has_no_command_and_is_read_all_the_same(host):
    job = finished(host, "echo old")
    folder = host.lease_folder()
    (folder / f"job-{job}.about").unlink()
    status = json.loads((folder / f"job-{job}.status").read_text())
    del status["command"]
    (folder / f"job-{job}.status").write_text(json.dumps(status))
    seen = host.call("run", collect=True)
    assert (seen["command"], seen["fetch"], seen["log_tail"], seen["outcome"]) == (None, [], ["old"], "succeeded")
    assert job in host.call("info")["summary"]


def test_collecting_waits_for_the_restore_and_marks_the_run_as_seen(host):
    server = host.server()
    host.call("pause", devices=0)
    job = host.start_job(devices=0, release_on_exit=True)["job_id"]
    server.fault("unhealthy")
    host.end_job()
    wait_until(server.listening)
    waiting = host.start("run", collect=True)
    assert host.call("run")["receipt"] is None and not waiting.ended()
    server.fault(None)
    seen = waiting.result()
    seen = host.call("run", collect=True) if seen["restoring"] else seen
    assert seen["receipt"]["paused"][0]["healthy"] and "It answers again" in seen["summary"]
    assert f"Run {job}." in seen["summary"] and "Gave back device 0 (lease default)." in seen["summary"]
    assert host.call("process", command=JOB, devices=0)["job_id"] != job


def test_collecting_an_old_run_does_not_hide_a_later_unseen_one(host):
    ids = []
    for script in ("true", "true;"):
        ids.append(host.call("process", command=["sh", "-c", script], devices=0, state="started")["job_id"])
        host.receipt()
    host.call("run", run=ids[0], collect=True)
    assert host.call("process", command=["sh", "-c", "true;"], devices=0)["job_id"] == ids[1]


def test_collecting_fails_if_the_host_could_not_restore(host):
    server = host.server()
    host.call("pause", devices=0, health_timeout=1)
    host.start_job(devices=0, release_on_exit=True)
    server.fault("unhealthy")
    host.end_job()
    wait_until(lambda: any("error" in step for step in host.steps()))
    seen = host.failure("run", collect=True)
    assert (seen["reason"], seen["exit_code"], len(seen["pending"])) == ("restore_failed", 0, 1)


def test_each_run_of_a_lease_that_a_hold_keeps_is_its_own(host):
    host.call("hold", devices=0, size="10GiB")
    ids = [host.start("process", command=["sh", "-c", f"exit {code}"]).result()["job_id"] for code in (4, 0)]
    seen = host.call("run", run=ids[0], collect=True)
    assert (seen["exit_code"], seen["receipt"]) == (4, None) and "stays for its hold" in seen["summary"]
    host.call("lease", state="released")
    summary = host.call("run", run=ids[0], collect=True)["summary"]
    assert summary.startswith("Job default failed") and f"the last of which was {ids[1]}" in summary


@pytest.mark.parametrize(
    ("end", "why"),
    [
        (lambda host: host.call("lease", state="released"), "it was released, which stopped its job"),
        (lambda host: host.call("process", state="absent"), "its job was stopped"),
        (lambda host: kill(host.daemon(kind="job")), "its job was lost"),
        (None, "its job reached its max_time"),
    ],
    ids=["restore", "absent", "lost", "max_time"],
)
def test_a_lease_whose_job_was_cut_short_does_not_say_that_its_work_ended(host, end, why):
    host.call("lease", devices=0)
    host.call("process", command=JOB, state="started", release_on_exit=True, max_time=None if end else 0.3)
    if end:
        end(host)
    assert host.receipt()["released_because"] == why


def test_a_lease_that_ends_with_its_hold_says_so(host):
    token = host.call("lease", devices=0)["token"]
    host.call("hold", size="10GiB", token=token)
    host.call("process", command="true", max_time=60, token=token, release_on_exit=True)
    host.call("hold", state="released", token=token)
    assert host.receipt()["released_because"] == "its hold ended"


@pytest.mark.profile("nvidia-8")
def test_status_says_who_has_what_and_until_when_in_100_columns(host):
    assert host.call("info")["summary"].endswith("No leases.\n\nNo runs.")
    pid = host.holder("7=15G --name notebook")
    old = finished(host, "exit 3 # " + "long " * 40, lease="earlier", work=True)
    until = host.call("lease", lease="big", devices="0,1,2,3,6", ttl="2h")["lease"]["expires_at"]
    job = host.start_job(lease="big")["job_id"]
    seen = host.call("info")
    text, user = words(seen["summary"]), seen["leases"][0]["owner"]
    assert f"notebook {pid} {user} 7 15" in text and f"big {user} 0-3,6 open {until[:11]}" in text
    assert f"{old} earlier {seen['runs'][1]['started_at'][:10]}" in text and "failed (3) sh -c 'exit 3" in text
    assert [(run["job_id"], run["outcome"]) for run in seen["runs"]] == [(job, "running"), (old, "failed")]
    assert os.path.isdir(seen["work_folders"][0]["path"]) and seen["work_folders"][0]["path"] in text
    assert "GPU-" not in text and max(map(len, seen["summary"].split("\n"))) <= 100
    assert seen["receipts"][0]["jobs"][0]["command"].startswith("sh -c 'exit 3")


def test_a_broken_driver_hides_no_lease_and_no_run(host):
    job = host.start_job(devices=1)["job_id"]
    host.run("simgpu fault mismatch")
    seen = host.failure("info")
    assert seen["reason"] == "probe_failed" and [run["job_id"] for run in seen["runs"]] == [job]
    assert " 1 open its job ends" in words(seen["summary"])
