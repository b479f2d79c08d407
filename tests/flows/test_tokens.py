# SPDX-License-Identifier: GPL-3.0-or-later
"""Who has a lease: tokens, guests, rivals, and leases that a module acquires by itself."""

from flows.host import JOB, alive


def test_a_guest_cannot_stop_the_job_and_the_owner_can(host):
    token = host.call("lease", record=False)["token"]
    started = host.start_job(token=token)
    assert started["running"]
    runner = host.daemon(kind="job")

    guest = host.call("lease")
    assert (guest["changed"], guest["attached"], guest["job_id"]) == (False, True, started["job_id"])
    by_guest = host.call("lease", state="released", token=guest["token"])
    assert (by_guest["changed"], by_guest["receipt"], alive(runner)) == (False, None, True)

    # A job that can be ended is ended, even when it is to be forgotten.
    released = host.call("lease", state="released", token=token, forget="default")
    assert (released["changed"], released["receipt"]["jobs"][0]["stopped_by"]) == (True, "request")
    again = host.call("lease", state="released", token=token)
    assert (again["changed"], again["receipt"]) == (False, released["receipt"])
    assert host.open_leases() == []


def test_a_stale_token_never_acquires_and_never_touches_the_next_lease(host):
    server = host.server()
    stale = host.call("lease", record=False)["token"]
    host.call("lease", state="released", token=stale)
    takers = {"lease": {}, "process": {"command": "true"}, "pause": {}, "hold": {"size": "1G"}, "monitor": {}}
    for flow, options in takers.items():
        assert host.failure(flow, token=stale, **options)["reason"] == "lease_lost", flow
    assert host.open_leases() == [] and server.healthy()

    host.call("lease", record=False)
    assert not host.call("lease", state="released", token=stale)["changed"]
    assert host.open_leases() == ["default"]


def test_the_same_job_joins_and_another_job_or_name_is_busy(host):
    first = host.call("lease", devices=0, job="a", record=False)
    second = host.call("lease", devices=0, job="a")
    assert (first["attached"], second["attached"], second["lease"]["id"]) == (False, True, first["lease"]["id"])
    assert host.failure("lease", devices=0, job="b")["reason"] == "busy"
    rival = host.failure("lease", lease="other")
    assert (rival["reason"], rival["changed"], host.open_leases()) == ("busy", False, ["default"])

    host.call("lease", lease="other", devices=1, record=False)
    released = host.call("lease", state="released", all=True)
    assert sorted(receipt["name"] for receipt in released["receipts"]) == ["default", "other"]


def test_of_simultaneous_runs_one_gets_the_device_and_one_that_waits_gets_it_next(host):
    calls = [host.start("lease", lease=name, devices=0, record=False) for name in "abcd"]
    assert sorted(call.result().get("reason", "won") for call in calls) == ["busy", "busy", "busy", "won"]
    (winner,) = host.open_leases()

    patient = host.start("lease", lease="patient", devices=0, record=False, wait_timeout="10m")
    assert host.failure("lease", lease="hasty", devices=0, wait_timeout="100ms")["reason"] == "busy"
    assert not patient.ended()
    host.call("lease", lease=winner, state="released")
    assert not patient.result()["failed"] and host.open_leases() == ["patient"]


def test_a_lease_that_a_module_took_ends_with_its_last_step(host):
    server = host.server()
    host.call("pause", devices=0)
    host.call("hold", size="10G")
    host.call("hold", state="released")
    assert (host.open_leases(), host.held()) == (["default"], 0)
    host.call("pause", state="restored")
    assert host.open_leases() == [] and server.healthy()
    assert host.receipt()["released_because"] == "nothing was left in it"


def test_a_lease_that_was_asked_for_outlasts_its_steps(host):
    token = host.call("lease", record=False)["token"]
    assert host.call("process", token=token, command="true")["exit_code"] == 0
    assert (host.open_leases(), host.steps()) == (["default"], [])


def test_keep_work_leaves_the_release_to_the_end_of_the_job(host):
    server = host.server()
    token = host.call("lease", devices=0, record=False)["token"]
    host.call("pause", token=token)
    host.start_job(token=token)
    kept = host.call("lease", state="released", token=token, keep_work=True)
    assert (kept["receipt"], kept["lease"]["state"], server.listening()) == (None, "open", False)
    host.end_job(3)
    receipt = host.receipt()
    assert (receipt["released_because"], receipt["exit_code"], server.healthy()) == ("its work ended", 3, True)


def test_a_lease_that_only_a_hold_keeps_passes_to_the_next_run(host):
    first = host.call("lease", devices=0, job="a", record=False)
    host.call("hold", token=first["token"], size="10G")
    host.call("lease", state="released", token=first["token"], keep_work=True)
    second = host.call("lease", devices=0, job="b", record=False)
    assert (second["attached"], second["lease"]["id"]) == (False, first["lease"]["id"])
    assert host.held() >= 10
    assert host.call("lease", state="released", token=second["token"])["receipt"]
    assert host.held() == 0


def test_nobody_joins_or_adds_to_a_lease_that_is_closing(host):
    server = host.server()
    token = host.call("pause", devices=0)["token"]
    server.fault("dies")
    host.failure("lease", state="released", token=token)
    assert host.failure("process", token=token, command=JOB)["reason"] == "lease_lost"
    assert host.failure("lease", devices=0)["reason"] == "restore_failed"
    assert (host.job_starts(), [step["kind"] for step in host.steps()]) == (0, ["process"])


def test_check_mode_takes_and_writes_nothing(host):
    server = host.server()
    before = server.pids()
    takers = {"lease": {}, "process": {"command": JOB}, "pause": {}, "hold": {"size": "1G"}, "monitor": {}}
    for flow, options in takers.items():
        assert host.call(flow, check=True, **options)["changed"], flow
    assert (server.pids(), host.held(), host.job_starts(), host.state_dir.exists()) == (before, 30, 0, False)


def test_pick_takes_the_empty_device_and_then_the_one_whose_server_can_pause(host):
    host.server("0=60G")
    busy, empty = (device["id"] for device in host.call("info")["devices"])
    wish = {"pick": {"count": 1, "free": "50G"}, "record": False}
    assert host.call("lease", lease="a", **wish)["devices"] == [empty]
    assert host.call("lease", lease="b", **wish)["devices"] == [busy]
    assert host.failure("lease", lease="c", **wish)["reason"] == "busy"


def test_releasing_a_misspelt_name_says_what_is_still_open(host):
    host.call("lease", lease="train", devices=0)
    result = host.call("lease", lease="trian", state="released")
    assert not result["changed"] and result["summary"].endswith("Still open: train.")
