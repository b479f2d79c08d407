# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs that wait on the host: their order, the pause that they share, and how they end without having run."""

import os
import signal
import time

from flows.host import kill, wait_until
from flows.queueing import (
    await_nothing_left,
    await_start,
    begin,
    edit_ticket,
    ending,
    finish,
    freeze_starter,
    options,
    order,
    starts,
    status,
    stored_pid,
    submit,
    ticket_folder,
    waits_for,
)

SECRET = "hf_do_not_show_this"


def test_runs_of_one_name_go_in_order_under_one_pause_and_a_failure_does_not_stop_the_next(host):
    server = host.server("0=30G")
    first = begin(host, "a", lease="train")
    second, third = (submit(host, job, lease="train")["job_id"] for job in "bc")
    assert waits_for(host, second) == f"the run {first} (train) to end."
    assert waits_for(host, third) == f"the run {second}, which is ahead of it."
    assert host.open_leases() == ["train"]

    finish(host, "a", 3)
    await_start(host, "b")
    finish(host, "b")
    await_start(host, "c")
    finish(host, "c")

    ends = [ending(host, run) for run in (first, second, third)]
    assert [end["exit_code"] for end in ends] == [3, 0, 0]
    paused = [end["receipt"]["paused"] for end in ends]
    assert [[one.get("left_to") for one in each] for each in paused] == [["train"], ["train"], [None]]
    assert paused[2][0]["healthy"] and server.healthy()
    assert [end["receipt"]["missing"] for end in ends] == [[], [], []]
    assert starts(host) == [("a", first, "0"), ("b", second, "0"), ("c", third, "0")]
    await_nothing_left(host)


def test_a_run_that_the_controller_started_hands_its_pause_over_too(host):
    server = host.server("0=30G")
    token = host.call("lease", devices=0, job="mine", record=False)["token"]
    host.call("pause", token=token)
    queued = submit(host, "a")
    assert queued["waits_for"] == "the lease default to end."

    assert host.call("lease", state="released", token=token)["receipt"]["paused"][0]["left_to"] == "a"
    await_start(host, "a")
    assert not server.listening()


def test_a_pause_that_the_next_run_does_not_need_or_may_not_make_is_ended_first(host):
    server = host.server("0=30G")
    for following in ({"need": "10G"}, {"need": None, "pause": {"protect": "vllm"}}):
        first, second = f"a{len(starts(host))}", f"b{len(starts(host))}"
        begin(host, first)
        run = submit(host, second, **following)["job_id"]
        finish(host, first)
        await_start(host, second)
        assert server.healthy()
        finish(host, second)
        assert ending(host, run)["receipt"]["paused"] == []


def test_a_closing_lease_restores_if_the_starter_dies_or_never_answers(host):
    server = host.server("0=30G")
    begin(host, "a")
    submit(host, "b")
    asleep = freeze_starter(host)
    finish(host, "a")
    wait_until(lambda: host.record("a").get("offered_until"), "the offer")
    kill(asleep)

    assert host.receipt("a")["paused"][0]["healthy"] and server.healthy()
    assert "The starter is not running" in status(host)["summary"]
    host.call("lease", lease="other", state="released")  # any changing call
    await_start(host, "b")


def test_runs_wait_only_for_the_devices_that_they_want_and_a_pick_takes_the_first_that_is_free(host):
    begin(host, "a")
    submit(host, "b")
    begin(host, "c", devices=1)
    picking = submit(host, "d", devices=None, acquire={"pick": 1})["job_id"]
    submit(host, "e", devices=1)
    assert "1 of 0,1" in status(host)["summary"]

    finish(host, "c")
    await_start(host, "d")
    assert host.record("d")["indexes"].popitem()[1] == 1
    assert order(host) == ["a", "c", "d"]
    assert [one["name"] for one in status(host)["queue"]] == ["b", "e"]
    assert host.call("run", run=picking)["outcome"] == "running"


def test_a_run_waits_for_memory_that_cannot_be_freed_and_meanwhile_claims_and_pauses_nothing(host):
    server, colleague = host.server("0=10G"), host.holder("0=50G")
    (before,) = server.pids()
    queued = submit(host, "a")
    assert queued["waiting"] and f"pid {colleague}" in queued["waits_for"]
    assert server.pids() == [before] and not list(host.state_dir.glob("*/leases/*"))

    kill(colleague)
    await_start(host, "a")
    assert server.pids() == [before]


def test_a_run_waits_for_another_accounts_claim(host):
    theirs = {"state_dir": str(host.folder / "theirs"), "record": False}
    host.call("lease", devices=0, need="70G", **theirs)
    assert "is claimed by the lease 'default'" in submit(host, "a")["waits_for"]
    host.call("lease", state="released", **theirs)
    await_start(host, "a")


def test_without_queue_a_start_is_refused_and_with_a_wait_timeout_it_is_given_up(host):
    first = begin(host, "a")
    refused = host.failure("queue", resumable=True, state="started", **options("b"))
    assert refused["reason"] == "busy" and first in refused["msg"]

    end = ending(host, submit(host, "c", acquire={"wait_timeout": 1})["job_id"])
    assert (end["stopped_by"], end["failure"]["reason"]) == ("not_started", "busy")
    assert order(host) == ["a"] and "msg" not in end and "reason" not in end


def test_one_run_is_cancelled_by_its_id_and_all_of_a_name_or_an_account_at_once(host):
    server = host.server("0=30G")
    first = begin(host, "a", lease="sweep")
    second, third, fourth = (submit(host, job, lease="sweep")["job_id"] for job in "bcd")
    other = submit(host, "e", at="+1h")["job_id"]
    assert "Would cancel" in host.call("lease", state="released", run=third, check=True)["summary"]

    cancelled = host.call("lease", state="released", run=third[:6])
    assert cancelled["changed"] and cancelled["receipt"]["jobs"][0]["stopped_by"] == "cancelled"
    assert host.call("run", run=first)["running"]
    assert "has ended already" in host.call("lease", state="released", run=third)["summary"]

    assert host.call("lease", state="released", run=first)["receipt"]["paused"][0]["left_to"] == "sweep"
    await_start(host, "b")
    host.call("lease", state="released", lease="sweep")
    assert server.healthy()
    assert [one["job_id"] for one in status(host)["queue"]] == [other]

    host.call("lease", state="released", all=True)
    await_nothing_left(host)
    stops = {run["job_id"]: run["stopped_by"] for run in status(host)["runs"]}
    assert stops == {first: "request", second: "request", **dict.fromkeys((third, fourth, other), "cancelled")}
    assert order(host) == ["a", "b"]


def test_all_is_checked_again_at_the_start_and_a_run_that_fails_that_passes_the_pause_on(host):
    server, program = host.server("0=30G"), host.folder / "train.sh"
    program.write_text("#!/bin/sh\n")
    program.chmod(0o755)
    begin(host, "a")
    doomed = submit(host, "b", job_options={"command": [str(program)]})["job_id"]
    submit(host, "c")
    program.unlink()
    finish(host, "a")

    end = ending(host, doomed)
    assert (end["outcome"], end["failure"]["reason"]) == ("failed", "command_missing")
    assert end["receipt"]["jobs"][0]["stopped_by"] == "not_started"
    await_start(host, "c")
    assert host.steps("c")[0]["shared_with"] == "b" and not server.listening()


def test_what_can_be_known_at_the_submission_is_refused_then_and_leaves_nothing(host):
    begin(host, "a")  # so that no rehearsal gets far
    for wrong, reason, words in (
        ({"job_options": {"command": "no-such-trainer"}}, "command_missing", "no-such-trainer"),
        ({"need": "500G"}, "not_enough_memory", "in all"),
        ({"devices": 7}, "no_device", "7"),
        ({"devices": None, "acquire": {"pick": 3}}, "no_device", "can never offer"),
        ({"pause": {"method": "freeze"}}, "bad_argument", "method"),
        ({"pause": {"protect": "{"}}, "bad_argument", "protect"),
        ({"clear": {"scope": "targets"}}, "bad_argument", "targets"),
        ({"job_options": {"recreate": True}}, "bad_argument", "no option 'recreate'"),
        ({"at": 1320}, "bad_argument", "quote it"),
        ({"window": "22:00:00-22:00:10"}, "bad_argument", "no time to run"),
        ({"notify": "ntfy.example.org/topic"}, "bad_argument", "https://"),
        ({"notify": "me:pw@ntfy.example.org:8080/topic?auth=x"}, "bad_argument", "https://"),
    ):
        refused = host.failure("queue", queue=True, **options("b", **wrong))
        assert (refused["reason"], refused["changed"]) == (reason, False) and words in refused["msg"], refused
    assert "Would queue" in submit(host, "b", check=True)["summary"]
    assert status(host)["queue"] == []


def test_the_queue_has_a_limit(host):
    run = submit(host, "a", at="+1h")["job_id"]
    freeze_starter(host)
    text, queue = (ticket_folder(host, run) / "ticket.json").read_text().strip(), ticket_folder(host, run).parent
    for number in range(99):
        (queue / f"{number:012x}").mkdir(0o700)
        (queue / f"{number:012x}/ticket.json").write_text(text.replace(run, f"{number:012x}"))
    assert host.failure("queue", queue=True, **options("b"))["reason"] == "queue_full"


def test_the_same_job_is_not_queued_twice_and_keeps_its_time_unless_it_is_given_another(host):
    first = submit(host, "a", at="+1h")
    time.sleep(1)  # so that +1h would now be later
    again = submit(host, "a", at="+1h")
    assert (again["job_id"], again["starts_at"]) == (first["job_id"], first["starts_at"])
    assert again["attached"] and not again["changed"]

    moved = submit(host, "a", at="+2h", queue=False)
    assert "It has the new settings. Its time is" in moved["notices"][-1] and moved["starts_at"] > first["starts_at"]
    assert submit(host, "a", at="now")["changed"]
    await_start(host, "a")
    assert submit(host, "a", at="now")["running"]
    assert starts(host) == [("a", first["job_id"], "0")]


def test_a_run_starts_at_its_time_and_does_not_hold_up_those_that_are_due(host):
    later = submit(host, "a", at="+1h")["job_id"]
    due = time.time() + 2
    submit(host, "b", at="+2s")
    await_start(host, "b")
    assert (host.folder / "starts").stat().st_mtime > due - 0.05
    assert waits_for(host, later).startswith("its start time, ")


def test_a_start_that_the_host_slept_through_is_made_up_for_within_an_hour_and_not_after(host):
    runs = {late: submit(host, f"late{late}", at="+1h")["job_id"] for late in (3700, 3500)}
    kill(freeze_starter(host))
    for late, run in runs.items():
        edit_ticket(host, run, at=time.time() - late, starts_at=time.time() - late)
    host.call("lease", state="released")

    assert ending(host, runs[3700])["failure"]["reason"] == "missed_start"
    await_start(host, "late3500")
    assert order(host) == ["late3500"]


def test_secrets_are_owner_only_while_it_waits_reach_the_job_and_go_with_it(host):
    def files_with_it():
        return [path for path in host.state_dir.rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()]

    begin(host, "a")
    showing = {"command": ["sh", "-c", 'echo "$TOKEN" | tee got']}
    runs = [submit(host, name, secret_env={"TOKEN": SECRET}, job_options=showing)["job_id"] for name in "bc"]
    assert [(path.name, path.stat().st_mode & 0o777) for path in files_with_it()] == [("calls.json", 0o600)] * 2
    assert SECRET not in str(status(host))

    host.call("lease", state="released", run=runs[1])
    finish(host, "a")
    assert ending(host, runs[0])["outcome"] == "succeeded"
    assert (host.folder / "got").read_text().strip() == SECRET
    assert files_with_it() == []


def test_a_start_whose_worker_is_killed_is_tried_again_and_the_job_runs_once(host):
    server = host.server("0=30G")
    setup = "until [ -e ~/set.up ]; do sleep 0.02; done"
    run = submit(host, "a", job_options={"setup": setup, "chdir": "~"})["job_id"]
    wait_until(lambda: "a.setup" in host.open_leases())
    kill(stored_pid(host, f"*/queue/{run}/worker.lock"))
    wait_until(lambda: "will try again" in "".join(host.call("run", run=run)["log_tail"]))
    (host.folder / "set.up").touch()

    await_start(host, "a")
    finish(host, "a")
    assert ending(host, run)["outcome"] == "succeeded" and server.healthy()
    assert order(host) == ["a"]


def test_a_hold_keeps_the_lease_for_the_next_run_of_its_name(host):
    holding = {"lease": "sweep", "hold": {"size": "60G", "ttl": "1h", "after_job": True}}
    first = begin(host, "a", **holding)
    lease = host.record("sweep")["id"]
    second = submit(host, "b", **holding)["job_id"]
    finish(host, "a")
    finish(host, "b")
    assert [ending(host, run)["outcome"] for run in (first, second)] == ["succeeded"] * 2
    assert host.record("sweep")["id"] == lease
    wait_until(lambda: host.held(0) >= 59)


def test_a_damaged_ticket_is_named_and_kept_and_the_others_go_on(host):
    begin(host, "a")
    damaged = submit(host, "b")["job_id"]
    submit(host, "c")
    asleep = freeze_starter(host)
    edit_ticket(host, damaged, devices=7)
    os.kill(asleep, signal.SIGCONT)
    assert "is damaged (field devices). Its run will not start." in status(host)["summary"]
    finish(host, "a")
    await_start(host, "c")
    assert ticket_folder(host, damaged)
