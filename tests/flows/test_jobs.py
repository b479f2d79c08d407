# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's start and its end, and a hold that makes way for it."""

from flows.host import JOB, alive, kill, pids_with, wait_until


def test_a_job_outlives_its_caller_and_the_next_call_attaches(host):
    caller = host.start("process", command=JOB)
    wait_until(host.job_starts)
    caller.kill()
    assert host.call("process", command=JOB, state="started")["attached"]
    assert host.failure("process", command="true")["reason"] == "busy"
    host.end_job(7)
    result = host.failure("process", command=JOB)
    assert (result["reason"], result["exit_code"], result["log_tail"]) == ("job_failed", 7, ["bye"])
    assert (host.receipt()["exit_code"], host.job_starts()) == (7, 1)


def test_a_job_that_ended_before_the_wait_began_does_not_run_twice(host):
    host.start_job()
    host.end_job()
    host.receipt()
    assert (host.call("process", command=JOB)["exit_code"], host.job_starts()) == (0, 1)
    # Its end has been reported now, so this is a new run.
    assert (host.call("process", command=JOB)["exit_code"], host.job_starts()) == (0, 2)


def test_a_job_that_must_stop_with_its_caller_does(host):
    caller = host.start("process", command=JOB, on_disconnect="stop", disconnect_timeout="1s")
    wait_until(host.job_starts)
    kill(caller.pid)
    assert host.receipt()["jobs"][0]["stopped_by"] == "disconnect"


def test_what_a_job_left_behind_ends_before_the_server_returns(host):
    server = host.server("0=60G")
    token = host.call("pause", devices=0)["token"]
    leak = "simgpu hold @0=70G --detach --drain 0.5"
    worker = int(host.call("process", token=token, command=leak, release_on_exit=True)["log_tail"][0])
    receipt = host.receipt()
    assert (alive(worker), server.healthy(), host.held()) == (False, True, 60)
    times = {event["event"]: event["time"] for event in receipt["events"]}
    assert times["paused"] <= times["job_started"] <= times["job_ended"] <= times["release"] <= times["restored"]
    # It would have died at a start that came before the memory had drained.
    assert (host.folder / "output.log").read_text().count("MemoryError") == 0


def test_a_killed_runner_leaves_no_job_and_no_made_up_exit_code(host):
    host.start_job()
    kill(host.daemon(kind="job"))
    (job,) = host.receipt()["jobs"]
    assert (job["stopped_by"], job["exit_code"], pids_with(JOB[-1])) == ("lost", None, [])


def test_a_hold_lends_its_memory_to_the_job_and_takes_it_back(host):
    token = host.call("hold", devices=0, size="70G")["token"]
    host.call("process", token=token, command="simgpu hold @0=75G --seconds 0.01")
    wait_until(lambda: host.held() >= 70)
    assert [step["kind"] for step in host.steps()] == ["hold"]


def test_a_container_with_no_engine_takes_no_lease(host):
    result = host.failure("container", image="localhost/trainer", command="true")
    assert (result["reason"], result["changed"], host.open_leases()) == ("no_engine", False, [])


def test_a_jobs_name_is_held_to_the_documented_form(host):
    for name in ("two words", "../up", "x" * 65, "red\x1b[31m"):
        failed = host.failure("process", name=name, devices=0, command="true")
        assert failed["reason"] == "bad_argument" and "up to 64 letters" in failed["msg"]
    assert host.open_leases() == []
    assert host.call("process", name="sweep_1.b-2", devices=0, command="true")["name"] == "sweep_1.b-2"
