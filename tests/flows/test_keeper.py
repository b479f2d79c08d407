# SPDX-License-Identifier: GPL-3.0-or-later
"""The host releases when nobody else does: after a timeout, and after a keeper or a caller was killed."""

from pathlib import Path

import pytest

from flows.host import alive, pids_with, wait_until


def outlast_an_idle_timeout(host):
    """Returns once a newer lease, with a longer timeout than the test's, has been found idle."""
    host.call("lease", lease="witness", devices="cpu", idle_timeout="1.2s", record=False)
    assert host.receipt("witness")["released_because"] == "it was idle"


def test_an_unused_lease_ends_by_itself_and_leaves_no_process(host):
    server = host.server()
    token = host.call("pause", devices=0)["token"]
    keeper = host.daemon()
    host.call("lease", token=token, idle_timeout="100ms")
    assert host.receipt()["released_because"] == "it was idle" and server.healthy()
    wait_until(lambda: not alive(keeper) and not pids_with(str(host.lease_folder())))


def test_a_job_and_work_by_hand_keep_a_lease_from_being_idle_until_they_end(host):
    with_job = host.call("lease", lease="job", devices=0, record=False)["token"]
    host.start_job(token=with_job)
    by_hand = host.call("lease", lease="hand", devices=1, record=False)["token"]
    trainer = host.holder("1=5G")
    for token in (with_job, by_hand):
        host.call("lease", token=token, idle_timeout="100ms", record=False)
    outlast_an_idle_timeout(host)
    assert host.open_leases() == ["hand", "job"]

    host.end_job()
    host.run(f"kill {trainer}")
    assert [host.receipt(name)["released_because"] for name in ("job", "hand")] == ["it was idle"] * 2


def test_a_ttl_stops_even_a_job(host):
    token = host.start_job()["token"]
    host.call("lease", token=token, ttl="100ms", record=False)
    receipt = host.receipt()
    assert (receipt["released_because"], receipt["exit_code"]) == ("its ttl passed", 143)


def test_the_lease_ends_with_its_job_even_after_its_keeper_was_killed(host):
    server = host.server()
    token = host.call("lease", devices=0)["token"]
    host.call("pause", token=token)
    host.start_job(token=token, release_on_exit=True)
    host.kill_keeper()
    host.end_job(4)
    assert host.receipt()["exit_code"] == 4 and server.healthy()


def test_a_killed_keeper_is_shown_and_a_call_about_any_lease_starts_it_again(host):
    host.call("lease", devices=0, record=False)
    host.kill_keeper()
    assert [lease["keeper_running"] for lease in host.call("info")["leases"]] == [False]
    host.call("lease", lease="other", devices=1, record=False)
    assert [lease["keeper_running"] for lease in host.call("info")["leases"]] == [True, True]


@pytest.mark.parametrize(
    ("change", "why"),
    [({"expires": 1}, "its ttl passed"), ({"boot_id": "an-earlier-boot"}, "the host rebooted")],
    ids=["ttl", "reboot"],
)
def test_the_next_call_releases_what_a_dead_keeper_left_due(host, change, why):
    server = host.server()
    host.call("pause", devices=0)
    host.kill_keeper()
    host.edit("default", "record.json", lambda record: record.update(change))
    host.call("lease", lease="next", devices=0, record=False)
    assert (host.open_leases(), host.receipt()["released_because"], server.healthy()) == (["next"], why, True)


def test_a_stop_whose_caller_was_killed_is_finished_before_it_is_undone(host):
    server = host.server()
    before = server.pids()
    server.fault("stops-late")
    caller = host.start("pause", devices=0, grace="10m")
    wait_until(lambda: [step["state"] for step in host.steps()] == ["stopping"])
    caller.kill()
    release = host.start("lease", state="released")
    wait_until(lambda: host.record()["closing"])
    assert server.pids() == before
    server.fault(None)
    (entry,) = release.result()["receipt"]["paused"]
    assert server.pids() == [entry["pid"]] != before and server.healthy()


def test_the_keeper_finishes_a_release_whose_caller_was_killed_and_starts_no_second_server(host):
    server = host.server()
    host.call("pause", devices=0)
    server.fault("unhealthy")
    caller = host.start("lease", state="released")
    wait_until(server.listening)
    started = server.pids()
    caller.kill()
    server.fault(None)
    (entry,) = host.receipt()["paused"]
    assert (entry["healthy"], [entry["pid"]], server.pids(), host.held()) == (True, started, started, 30)


@pytest.mark.parametrize("fault", ["dies", "unhealthy"])
def test_one_failed_undo_stops_no_other_and_the_keeper_tries_it_again(host, fault):
    sound, sick = host.server("0=30G", 8000), host.server("1=30G", 8001)
    host.call("pause", devices=0)
    # Paused last, so undone first. One that dies must fail at once, however long it may take.
    host.call("pause", devices=1, health_timeout="10m" if fault == "dies" else "100ms")
    sick.fault(fault)
    failed = host.failure("lease", state="released")
    assert (failed["reason"], len(failed["pending"]), len(host.steps())) == ("restore_failed", 1, 1)
    assert sound.healthy()

    sick.fault(None)
    assert [entry["healthy"] for entry in host.receipt()["paused"]] == [True, True]
    assert len(sick.pids()) == 1 and sick.healthy()


def test_a_server_that_is_forgotten_stays_off_and_the_lease_ends(host):
    server = host.server()
    (paused,) = host.call("pause", devices=0)["paused"]
    assert host.failure("lease", state="released", forget="misspelt")["reason"] == "bad_argument"
    receipt = host.call("lease", state="released", forget=paused["name"])["receipt"]
    assert any("forgotten" in warning for warning in receipt["warnings"])
    assert (server.pids(), host.open_leases()) == ([], [])


def test_a_keeper_that_only_waits_has_not_loaded_the_undos(host):
    """They bring the TLS library with them, and nearly double its size."""
    host.call("monitor", devices=0)
    keeper = host.daemon("gpu_monitor.default")
    host.call("lease", lease="timer", devices=1, ttl=1, record=False)
    host.receipt("timer")
    assert "libssl" not in Path(f"/proc/{keeper}/maps").read_text()


def test_a_keeper_compiles_a_copy_that_has_no_bytecode_and_then_does_its_work(host):
    """As on a real host's first borrow. The other tests' copies come with bytecode."""
    server = host.server()
    token = host.call("pause", devices=0)["token"]
    host.kill_keeper()
    copy = Path(host.record()["code"]["path"])
    host.run(f"find {copy} -name '*.pyc' -delete")
    host.call("lease", token=token, idle_timeout="100ms")
    assert host.receipt()["released_because"] == "it was idle" and server.healthy()
    assert list(copy.rglob("keeper.*.pyc"))
