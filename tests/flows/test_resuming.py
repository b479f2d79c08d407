# SPDX-License-Identifier: GPL-3.0-or-later
"""Runs that give the host back in mid-run, and go on later."""

import os
import re
import signal
import time
from pathlib import Path

from flows.host import alive, kill, pids_with, wait_until
from flows.queueing import (
    await_nothing_left,
    await_start,
    begin,
    clock_time,
    edit_ticket,
    ending,
    finish,
    freeze_starter,
    order,
    starts,
    status,
    stored_pid,
    submit,
    waits_for,
)

EARLIER_BOOT = "00000000-0000-0000-0000-000000000000"


def cut_the_power(host, run, name):
    """Every process of ours dies, and what is stored is from an earlier boot."""
    starter, job = freeze_starter(host), stored_pid(host, f"*/leases/*/job-{run}.status")
    for pid in (starter, host.daemon(name), host.daemon(name, "job"), job):
        kill(pid)
    host.edit(name, "record.json", lambda record: record.update(boot_id=EARLIER_BOOT))
    edit_ticket(host, run, boot_id=EARLIER_BOOT)
    host.call("lease", lease="other", state="released")  # stands in for the boot triggers


def test_a_yield_gives_the_host_back_holds_up_the_queue_and_the_run_goes_on_as_the_same_run(host):
    server = host.server("0=30G")
    run = begin(host, "a", resumable=True)
    assert host.call("yield", check=True)["yielded"] == [run] and host.call("run")["running"]

    yielded = host.call("yield", duration="1h")
    assert yielded["receipt"]["jobs"][0]["stopped_by"] == "yield" and (host.folder / "a.saved").exists()
    assert server.healthy() and host.open_leases() == []
    behind = submit(host, "b")
    assert behind["waits_for"].startswith("the end of a yield") and waits_for(host, run) == behind["waits_for"]
    assert host.call("run", run=run)["outcome"] == "waiting"
    assert host.failure("lease", lease="a", devices=1, job="another")["reason"] == "busy"
    assert "notices" not in host.call("process", lease="a", state="prepared", command="true")
    assert submit(host, "a", window="00:00-23:59")["warnings"][-1].startswith("That run has started")
    assert "must wait" in host.call("process", lease="a", state="set_up", setup="true", command="true")["summary"]

    host.call("yield", duration=0)
    await_start(host, "a", times=2)
    host.call("yield", lease="a", duration="1s")
    await_start(host, "a", times=3)
    finish(host, "a")
    end = ending(host, run)
    assert starts(host)[:3] == [("a", run, "0"), ("a", run, "1"), ("a", run, "2")]
    turns = end["receipt"]["run"]["turns"]
    assert [turn["stopped_by"] for turn in turns] == ["yield", "yield", None]
    assert [turn["paused"][0]["healthy"] for turn in turns[:2]] == [True, True]
    assert abs(end["duration_seconds"] - sum(turn["running_seconds"] for turn in turns)) < 0.2
    assert "It ran in 3 turns, interrupted by a yield (2 times)." in end["summary"]
    assert Path(end["log_path"]).read_text().count("a starts") == 3
    assert [one["job_id"] for one in status(host)["runs"]].count(run) == 1


def test_a_yield_outlasts_its_run_and_covers_only_its_devices_until_it_is_widened(host):
    server = host.server("0=30G")
    run = begin(host, "a", resumable=True)
    behind = submit(host, "b")["job_id"]
    assert "no unit" in host.failure("yield", duration=2)["msg"]
    assert host.call("yield", lease="a")["yielded"] == [run, behind]
    host.call("lease", state="released", run=run)
    host.call("lease", state="released", run=behind)
    await_nothing_left(host)

    # Its time comes during the yield, so the yield's end is the time that it is given.
    fixed = submit(host, "c", at="+10s")
    assert fixed["waits_for"].startswith("the end of a yield") and re.search(", in (1h|59m)", fixed["notices"][-1])
    other = begin(host, "d", devices=1, resumable=True)
    assert server.healthy()
    assert host.call("yield", duration="2h")["yielded"] == [fixed["job_id"], other]
    assert "The yield is over too." in host.call("lease", state="released", all=True)["summary"]
    assert not list(host.state_dir.glob("*/yield.json"))


def test_a_yield_ends_the_hold_after_a_queued_run_and_names_a_pause_that_it_leaves(host):
    server, other = host.server("0=30G"), host.server("1=30G", port=8001, command="vllm serve other")
    run = begin(host, "a", hold={"size": "60G", "ttl": "1h", "after_job": True})
    host.call("by_hand", lease="mine", devices=1)
    finish(host, "a")
    ending(host, run)
    (warning,) = host.call("yield")["warnings"]
    assert server.healthy() and not other.listening() and warning.startswith("The lease mine stays, with vllm")


def test_a_start_that_a_yield_cuts_short_is_made_again_even_if_the_yield_is_over_first(host):
    run = submit(host, "a", job_options={"setup": "until [ -e ~/set.up ]; do sleep 0.02; done", "chdir": "~"})["job_id"]
    wait_until(lambda: "a.setup" in host.open_leases())
    worker = stored_pid(host, f"*/queue/{run}/worker.lock")
    asleep = stored_pid(host, "*/queue/starter.lock")
    os.kill(asleep, signal.SIGSTOP)
    host.call("yield")
    host.call("yield", duration=0)
    (host.folder / "set.up").touch()
    wait_until(lambda: not alive(worker))
    os.kill(asleep, signal.SIGCONT)
    await_start(host, "a")


def test_a_job_that_is_not_resumable_is_not_yielded(host):
    assert not host.call("yield")["changed"]
    run = begin(host, "a")
    submit(host, "b", resumable=True)
    refused = host.failure("yield")
    assert (refused["reason"], refused["changed"]) == ("not_resumable", False) and run in refused["msg"]
    assert host.failure("yield", lease="c")["reason"] == "no_run"

    begin(host, "c", devices=1, resumable=True)
    assert run in host.call("yield")["warnings"][0]
    assert host.call("run", run=run)["running"] and not (host.folder / "a.saved").exists()


def test_at_a_windows_end_the_restore_begins_on_time_although_the_job_ignores_sigterm(host):
    server, stubborn = host.server("0=30G"), "trap 'date +%s.%N >signalled' TERM; while :; do sleep 0.05; done"
    closes = int(time.time()) + 20
    window = f"{clock_time(-60)}-{time.strftime('%H:%M:%S', time.localtime(closes))}"
    run = submit(host, "a", window=window, job_options={"command": ["sh", "-c", stubborn], "grace": 2})["job_id"]
    wait_until(lambda: host.steps("a") and host.call("run")["running"])
    time.sleep(closes - time.time())

    receipt = host.receipt("a")
    assert receipt["jobs"][0]["stopped_by"] == "window" and server.healthy()
    signalled = float((host.folder / "signalled").read_text())
    began = next(event["time"] for event in receipt["events"] if event["event"] == "release")
    assert closes - 3 <= signalled < closes - 1 and began < closes + 1
    wait_until(lambda: waits_for(host, run).startswith("its window, "))

    final = host.call("lease", state="released", all=True)["receipt"]
    assert final["jobs"][0]["stopped_by"] == "cancelled" and len(final["run"]["turns"]) == 1
    await_nothing_left(host)


def test_a_failure_and_a_stop_are_final(host):
    failing = begin(host, "a", resumable=True)
    finish(host, "a", 1)
    assert ending(host, failing)["exit_code"] == 1
    stopped = begin(host, "b", resumable=True)
    host.call("process", lease="b", state="absent")
    assert ending(host, stopped)["stopped_by"] == "request"
    await_nothing_left(host)
    assert order(host) == ["a", "b"]


def test_max_time_counts_running_time_only(host):
    run = begin(host, "a", resumable=True, job_options={"max_time": 4})
    time.sleep(1)
    host.call("yield", duration="4s")
    end = ending(host, run)
    first, second = (turn["running_seconds"] for turn in end["receipt"]["run"]["turns"])
    assert end["stopped_by"] == "max_time" and first >= 1 and first + second >= 3.8 and second < 4


def test_after_a_power_cut_only_a_resumable_run_starts_again_once_the_server_has_answered(host):
    host.server("0=30G")
    run = begin(host, "a", resumable=True)
    cut_the_power(host, run, "a")
    await_start(host, "a", times=2)
    finish(host, "a")
    lost, last = ending(host, run)["receipt"]["run"]["turns"]
    assert (lost["stopped_by"], lost["paused"][0]["healthy"], last["exit_code"]) == ("lost", True, 0)

    plain = begin(host, "b")
    cut_the_power(host, plain, "b")
    assert ending(host, plain)["stopped_by"] == "lost"
    assert order(host) == ["a", "a", "b"]


def test_a_runner_that_is_killed_is_a_failure(host):
    run = begin(host, "a", resumable=True)
    kill(host.daemon("a", "job"))
    assert ending(host, run)["stopped_by"] == "lost"
    assert order(host) == ["a"]


def test_torchrun_is_told_the_grace_and_a_data_loader_outlives_the_trainers_save(host):
    os.symlink("/bin/sleep", "pt_data_worker")
    trainer = """./pt_data_worker 600 & trap "sleep 0.3; grep -q ') S' /proc/$!/stat && echo saved; exit" TERM
    echo $TORCH_ELASTIC_SHUTDOWN_TIMEOUT; wait"""
    host.call("process", devices=0, command=["sh", "-c", trainer], state="started", grace="90s")
    wait_until(lambda: pids_with("./pt_data_worker") and host.call("run")["log_tail"])
    assert host.call("process", state="absent")["log_tail"] == ["90", "saved"]
    assert pids_with("./pt_data_worker") == []
