# SPDX-License-Identifier: GPL-3.0-or-later
"""The life of a lease: tokens, guests, timeouts, and a keeper that dies."""

import json
import os
import signal

from lab import wait_until


def test_a_guest_cannot_stop_the_job_and_a_stale_token_never_acquires(play):
    run = play("""
    - {gpulease.core.gpu_lease: {record: false}, register: owner}
    - gpulease.core.gpu_process: {state: started, command: sleep 600, token: "{{ owner.token }}"}
    - {gpulease.core.gpu_lease: {}, register: guest}
    - gpulease.core.gpu_lease: {state: released, token: "{{ guest.token }}"}
    - {gpulease.core.gpu_lease: {lease: other}, ignore_errors: true}
    # A job that can be ended is ended, even when it is to be forgotten.
    - gpulease.core.gpu_lease: {state: released, token: "{{ owner.token }}", forget: default}
    - gpulease.core.gpu_lease: {state: released, token: "{{ owner.token }}"}
    - {gpulease.core.gpu_process: {command: "true", token: "{{ owner.token }}"}, ignore_errors: true}
    """)
    assert run.rc == 0, run
    _, started, joined, by_guest, rival, released, again, stale = run.results
    assert started["running"]
    assert (joined["changed"], joined["attached"], joined["job_id"]) == (False, True, started["job_id"])
    assert (by_guest["changed"], by_guest["receipt"]) == (False, None)
    assert (rival["reason"], rival["summary"]) == ("busy", rival["msg"])
    assert (released["changed"], released["receipt"]["jobs"][0]["stopped_by"]) == (True, "request")
    assert (again["changed"], again["receipt"]) == (False, released["receipt"])
    assert stale["reason"] == "lease_lost"
    assert not play.records()


def test_a_job_that_ended_before_the_wait_began_does_not_run_twice(play, tmp_path):
    job = "command: sh -c 'echo ran >> {{ folder }}/runs'"
    run = play(f"""
    - gpulease.core.gpu_process:
        state: started
        {job}
    - ansible.builtin.wait_for: {{path: "{{{{ folder }}}}/runs"}}
    - gpulease.core.gpu_process:
        {job}
    """)
    assert (run.rc, run.results[-1]["exit_code"]) == (0, 0), run
    assert (tmp_path / "runs").read_text() == "ran\n"


def test_an_unused_lease_ends_by_itself_and_a_ttl_stops_even_a_job(play):
    run = play("- gpulease.core.gpu_lease: {lease: unused, idle_timeout: 1s}\n")
    assert run.rc == 0, run
    assert play.receipts()["unused"]["released_because"] == "it was idle"
    run = play("""
    - {gpulease.core.gpu_process: {lease: timed, state: started, command: sleep 600}, register: job}
    - gpulease.core.gpu_lease: {token: "{{ job.token }}", ttl: 1s}
    """)
    assert run.rc == 0, run
    receipt = play.receipts()["timed"]
    assert (receipt["released_because"], receipt["exit_code"]) == ("its ttl passed", 143)


def test_the_lease_ends_with_its_job_even_after_its_keeper_was_killed(play, tmp_path):
    command = ["sh", "-c", f"while [ ! -e {tmp_path}/go ]; do sleep 0.05; done; exit 4"]
    run = play("train.yml", {"train_command": command, "train_wait": False})
    assert run.rc == 0, run
    (record,) = play.records()
    _boot, keeper, _start = json.loads(record.with_name("keeper.lock").read_text())["identity"]
    os.kill(keeper, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{keeper}/fd/0"))
    (tmp_path / "go").touch()
    assert play.receipts()["train"]["exit_code"] == 4
