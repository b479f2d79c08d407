# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that is slow to return holds up only those who need its devices."""

import pytest

from flows.host import alive, kill, wait_until


def slow_to_return(host, memory="0=50G", **options):
    """Paused in the lease `slow`. Once started again, it listens but is not healthy until its fault is lifted."""
    server = host.server(memory)
    name = host.call("pause", lease="slow", devices=0, **options)["paused"][0]["name"]
    server.fault("unhealthy")
    return server, name


def by_the_keeper(host):
    host.call("lease", lease="slow", token=host.record("slow")["id"], ttl="10ms")


RESTORES = {
    "keeper": by_the_keeper,
    "release": lambda host: host.start("lease", lease="slow", state="released"),
    "restored": lambda host: host.start("pause", lease="slow", state="restored"),
}


@pytest.mark.parametrize("restorer", RESTORES)
def test_other_leases_are_restored_and_acquired_and_the_server_can_be_forgotten(host, restorer):
    slow, name = slow_to_return(host)
    other = host.server("1=50G", 8001)
    host.call("pause", lease="other", devices=1)
    host.start_job(lease="other", release_on_exit=True)
    keeper = host.daemon("slow")
    call = RESTORES[restorer](host)
    wait_until(slow.listening)

    host.end_job()
    assert host.receipt("other")["paused"][0]["healthy"] and other.healthy()
    host.call("lease", lease="new", devices=1)
    assert host.call("pause", lease="new", exclusive=True)["changed"]
    receipt = host.call("lease", lease="slow", state="released", forget=name)["receipt"]
    forgotten, starting = receipt["warnings"][-2:]
    assert (receipt["paused"], forgotten) == ([], f"{name} was forgotten, and not restored.")
    assert "may still come up" in starting
    wait_until(lambda: not alive(keeper), "the keeper to give up its wait")
    assert call is None or not call.result()["failed"]


def test_a_lease_for_the_same_devices_waits_for_the_restore_and_is_not_refused(host):
    slow, _name = slow_to_return(host)
    by_the_keeper(host)
    wait_until(slow.listening)
    same_name = host.start("lease", lease="slow", state="released")
    next_run = host.start("pause", lease="next", devices=0)
    host.call("lease", lease="elsewhere", devices=1)
    assert not next_run.ended() and not same_name.ended()
    slow.fault(None)
    assert same_name.result()["receipt"]["paused"][0]["healthy"]
    assert next_run.result()["paused"][0]["how"] == "stopped"
    host.call("lease", lease="next", state="released")
    assert slow.healthy() and len(slow.pids()) == 1


def test_a_server_on_its_way_back_is_not_paused_by_another_lease_before_it_answers(host):
    slow, _name = slow_to_return(host, "0=50G,1=50G")
    release = host.start("lease", lease="slow", state="released")
    wait_until(slow.listening)
    host.call("lease", lease="next", devices=1)
    pause = host.start("pause", lease="next")
    host.call("info")
    slow.fault(None)
    assert release.result()["receipt"]["paused"][0]["healthy"]
    assert pause.result()["changed"] and host.steps("next")[-1]["servers"][0]["answered"]


def test_the_keeper_finishes_the_wait_of_a_caller_that_was_killed(host):
    slow, _name = slow_to_return(host)
    release = host.start("lease", lease="slow", state="released")
    wait_until(slow.listening)
    (pid,) = slow.pids()
    kill(release.pid)
    slow.fault(None)
    assert [(entry["healthy"], entry["pid"]) for entry in host.receipt("slow")["paused"]] == [(True, pid)]


def test_releasing_all_leases_does_not_keep_one_behind_anothers_slow_server(host):
    slow, _name = slow_to_return(host)
    other = host.server("1=50G", 8001)
    host.call("pause", lease="speedy", devices=1)
    release = host.start("lease", state="released", all=True)
    assert host.receipt("speedy")["paused"][0]["healthy"] and other.healthy()
    slow.fault(None)
    assert [receipt["name"] for receipt in release.result()["receipts"]] == ["slow", "speedy"]


@pytest.mark.parametrize("state", ["released", "acquired"])
def test_a_call_that_has_seen_the_keeper_wait_in_vain_does_not_wait_as_long_again(host, state):
    slow, _name = slow_to_return(host, health_timeout=4)
    by_the_keeper(host)
    wait_until(slow.listening)
    call = host.start("lease", lease="slow", state=state)
    restorers = set()

    def ended():
        restorers.update(step["restorer"]["identity"][1] for step in host.steps("slow") if "restorer" in step)
        return call.ended()

    wait_until(ended)
    assert call.result()["reason"] == "restore_failed" and restorers == {host.daemon("slow")}


def test_a_stuck_lease_refuses_its_devices_at_once(host):
    _slow, name = slow_to_return(host, health_timeout=1)
    failed = host.failure("lease", lease="slow", state="released")
    assert (failed["reason"], [step["name"] for step in failed["pending"]]) == ("restore_failed", [name])
    assert host.failure("lease", lease="next", devices=0)["reason"] == "busy"
