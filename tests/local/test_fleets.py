# SPDX-License-Identifier: GPL-3.0-or-later
"""The roles on several hosts: with few forks, in batches, and with the free strategy."""

import pytest
from lab import wait_until
from lab.nearby import Nearby, failures, shown

NAMES = ["one", "two", "three"]
OUT_OF_STEP = pytest.mark.parametrize("keywords", [{"serial": 2}, {"strategy": "free"}], ids=["serial", "free"])
# Each job runs until the test tells it its exit code, and repeats what the test says.
JOB = "echo working; until [ -s code ]; do [ -s say ] && cat say && rm say; sleep 0.1; done; echo bye; exit $(cat code)"
TRAIN = {
    "train_command": ["sh", "-c", JOB],
    "train_chdir": "{{ folder }}/{{ inventory_hostname }}",
    "train_pause": False,
    "train_record": False,
}
MONITOR = {"monitor_devices": "cpu", "monitor_ttl": "10m", "monitor_output": "{{ folder }}/report"}


@pytest.fixture
def fleet(play):
    with Nearby(play, *NAMES) as hosts:
        yield hosts


def role(name, **variables):
    return {"ansible.builtin.include_role": {"name": f"gpulease.core.{name}"}, "vars": variables}


def tell(fleet, file, **texts):
    for name, text in texts.items():
        (fleet.folder / name / file).write_text(f"{text}\n")


def await_line(run, line, names=tuple(NAMES)):
    wait_until(lambda: all(line in shown(run, name) for name in names), 180, lambda: run.output)


def reasons(run):
    return {name: result.get("reason") for name, result in failures(run).items()}


def test_a_job_is_still_awaited_when_the_only_other_host_is_lost_as_jobs_start(fleet):
    fleet.at_login("two", "for record in state/*/leases/*/record.json; do [ -e $record ] && exit 255; done")
    run = fleet.run("train.yml", TRAIN, "--limit", "one,two", background=True)
    await_line(run, "working", ["one"])
    wait_until(lambda: "turn.yml for one" in run.output or run.process.poll() is not None)
    tell(fleet, "code", one=3)
    assert run.rc != 0, run
    assert failures(run)["two"]["unreachable"]
    assert (failures(run)["one"]["reason"], failures(run)["one"]["exit_code"]) == ("job_failed", 3)


def test_with_one_fork_every_host_is_heard_and_kept_alive_beyond_its_disconnect_timeout(fleet):
    variables = {**TRAIN, "train_distributed": True, "train_disconnect_timeout": "30s"}
    run = fleet.run("train.yml", variables, "--forks", "1", background=True)
    await_line(run, "working")
    # A turn of all hosts takes a quarter of the timeout.
    wait_until(lambda: run.output.count("Wait for the job") > 5, 180, lambda: run.output)
    tell(fleet, "say", **dict.fromkeys(NAMES, "{{ 7*7 }}"))
    await_line(run, "{{ 7*7 }}")
    tell(fleet, "code", one=0, two=0, three=0)
    assert run.rc == 0, run
    for name in NAMES:
        assert shown(run, name) == ["working", "{{ 7*7 }}", "bye"]
        # To check, acquire, start, read the end and release.
        assert len([command for command in fleet.commands(name) if " follower " not in command]) == 5


def test_a_distributed_run_that_takes_turns_stops_with_its_first_failure(fleet):
    run = fleet.run("train.yml", {**TRAIN, "train_distributed": True}, "--forks", "2", background=True)
    await_line(run, "working")
    tell(fleet, "code", three=3)
    assert run.rc == 2, run
    assert reasons(run) == {"one": "peer_failed", "two": "peer_failed", "three": "job_failed"}
    assert failures(run)["one"]["msg"].endswith("unreachable: three.")
    assert not fleet.leased()


def test_a_distributed_run_that_does_not_wait_is_stopped_if_a_host_is_lost_as_jobs_start(fleet):
    fleet.at_login("two", "for record in state/*/leases/*/record.json; do [ -e $record ] && exit 255; done")
    run = fleet.run("train.yml", {**TRAIN, "train_distributed": True, "train_wait": False}, "--limit", "one,two")
    assert reasons(run)["one"] == "peer_failed", run
    assert fleet.leased() == ["two"]


@OUT_OF_STEP
def test_a_distributed_run_is_refused_before_it_acts_unless_the_hosts_are_in_step(fleet, keywords):
    run = fleet.run({**keywords, "tasks": [role("train")]}, {**TRAIN, "train_distributed": True})
    assert set(reasons(run).values()) == {"peer_failed" if "serial" in keywords else "bad_argument"}, run
    assert fleet.untouched()


def test_a_host_in_a_rescue_misses_the_roll_call_though_it_answered_an_earlier_one(fleet):
    tell(fleet, "code", one=0, two=0)
    broken = role("train", train_max_time="{{ 'soon' if inventory_hostname == 'two' else '' }}")
    tasks = [role("train"), {"block": [broken], "rescue": [{"ansible.builtin.debug": {}}]}]
    run = fleet.run({"tasks": tasks}, {**TRAIN, "train_distributed": True}, "--limit", "one,two")
    assert reasons(run) == {"one": "peer_failed", "two": "bad_argument"}, run
    assert shown(run, "one") == ["working", "bye"]


@OUT_OF_STEP
def test_borrow_and_train_run_on_every_host_out_of_step(fleet, keywords):
    (fleet.folder / "mine.yml").write_text("- gpulease.core.gpu_process: {command: echo borrowed}\n")
    tell(fleet, "code", one=0, two=3, three=0)
    tasks = [role("borrow", borrow_tasks="mine.yml", borrow_pause=False, borrow_record=False), role("train")]
    run = fleet.run({**keywords, "tasks": tasks}, TRAIN, "--forks", "2")
    assert reasons(run) == {"two": "job_failed"}, run
    assert [shown(run, name) for name in NAMES] == [["borrowed", "working", "bye"]] * 3
    assert not fleet.leased()


def said(run):
    """Unlike the output, this is not wrapped."""
    return "\n".join(str(result.get("msg")) for result in run.results)


def covered(fleet):
    """The hosts that the report names as missing, and how many runs it shows."""
    page = (fleet.folder / "report/report.html").read_text()
    return [name for name in NAMES if f"<li><b>{name}</b>" in page], page.count("<details")


@OUT_OF_STEP
def test_monitor_starts_stops_and_reports_on_every_host_out_of_step(fleet, keywords):
    run = fleet.run({**keywords, "tasks": [role("monitor")]}, MONITOR)
    assert run.rc == 0 and "Recording on 3 of 3 hosts." in said(run), run
    assert fleet.leased() == NAMES
    run = fleet.run({**keywords, "tasks": [role("monitor", monitor_state="stopped")]}, MONITOR)
    assert run.rc == 0 and "covers 3 of 3 hosts" in said(run), run
    assert covered(fleet) == ([], 3)
    assert not fleet.leased()


def test_a_batch_that_cannot_be_read_fails_the_run_only_after_the_later_recorders_are_stopped(fleet):
    assert fleet.run("gpulease.core.monitor", MONITOR).rc == 0
    fleet.at_login("three", "exit 255")
    play = {"serial": 1, "order": "reverse_inventory", "tasks": [role("monitor", monitor_state="stopped")]}
    run = fleet.run(play, MONITOR)
    assert run.rc == 2, run
    assert failures(run)["one"]["msg"] == "Left out in an earlier batch: three"
    assert covered(fleet) == (["three"], 2)
    assert fleet.leased() == ["three"]


def test_the_playbooks_run_with_the_free_strategy(fleet, monkeypatch):
    monkeypatch.setenv("ANSIBLE_STRATEGY", "free")
    variables = {**TRAIN, **MONITOR, "train_wait": False, "status_devices": "cpu"}
    later = [f"gpulease.core.{name}" for name in ("train", "status", "restore")]
    run = fleet.run("gpulease.core.monitor", variables, *later, "--limit", "one,two")
    assert run.rc == 0 and "Recording on 2 of 2 hosts." in said(run), run
    assert len([result for result in run.results if result.get("outcome") == "running"]) == 2
    assert not fleet.leased()
