# SPDX-License-Identifier: GPL-3.0-or-later
"""Accounts see each other's claims. Here a state folder stands for an account; the lab has real ones."""

import json
import socket
import threading

import pytest

from flows.host import GIB, wait_until


def account(host, name):
    return {"state_dir": str(host.folder / name), "lease": name}


def ids(host):
    return [device["id"] for device in host.ledger()["devices"]]


def squat(name, answer=None):
    """Listen under that name, and answer every caller with those bytes, or never."""
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(b"\0" + name)
    listener.listen()

    def serve():
        while True:
            with listener.accept()[0] as caller:
                caller.send(answer, socket.MSG_DONTWAIT)

    if answer is not None:
        threading.Thread(target=serve, daemon=True).start()
    return listener


@pytest.mark.profile("nvidia-8")
def test_eight_accounts_that_pick_at_once_get_eight_devices(host):
    calls = [host.start("lease", pick=1, record=False, **account(host, f"user{n}")) for n in range(8)]
    assert sorted(call.result()["devices"][0] for call in calls) == sorted(ids(host))
    ninth = host.failure("lease", pick=1)
    assert ninth["reason"] == "busy" and "is in the lease 'user" in ninth["msg"]


def test_status_shows_who_has_claimed_what_and_until_when(host):
    host.server("0=30G")
    alice = account(host, "alice")
    until = host.call("lease", devices=0, ttl="2h", **alice)["lease"]["expires_at"]
    host.call("pause", need="60GiB", **alice)
    seen = host.call("info")
    (claim,) = seen["claims"]
    assert (claim["device"], claim["name"], claim["need_bytes"]) == (ids(host)[0], "alice", 60 * GIB)
    assert 29 * GIB < claim["owed_bytes"] <= 30 * GIB and claim["expires_at"][:13] >= until[:13]
    assert f"alice {claim['owner']} 0 claimed {until[:11]}" in " ".join(seen["summary"].split())
    assert "On device 0, it needs 60 GiB and owes paused servers" in seen["summary"]
    host.start_job(max_time="10m", release_on_exit=True, **alice)
    assert host.call("info")["claims"][0]["expires_at"] < until


def test_a_claim_goes_with_its_keeper_and_returns_with_it(host):
    host.call("lease", devices=0)
    carol = account(host, "carol")
    host.kill_keeper()
    assert host.call("info", **carol)["claims"] == []
    host.call("lease", devices=0)
    assert host.call("lease", pick=1, **carol)["devices"] == ids(host)[1:]


def test_a_named_device_is_shared_only_beside_what_is_needed_and_owed(host):
    server = host.server("0=50G")
    alice, carol = account(host, "alice"), account(host, "carol")
    host.call("lease", devices=0, need="40GiB", **alice)
    assert host.failure("lease", devices=0, need="45GiB", **carol)["reason"] == "busy"
    host.call("pause", **alice)
    for flow, options in [
        ("lease", {"need": "35GiB"}),
        ("lease", {"need": "unknown"}),
        ("pause", {"need": "60GiB"}),
        ("pause", {}),
        ("hold", {"size": "35GiB"}),
        ("process", {"command": "true"}),
    ]:
        refused = host.failure(flow, devices=0, **options, **carol)
        assert refused["reason"] == "busy" and "the lease 'alice'" in refused["msg"], refused
    held = host.call("hold", devices=0, keep_free="1GiB", **carol)
    assert "is claimed by the lease 'alice'" in held["warnings"][0] and 27 * GIB < held["held_bytes"] < 29 * GIB
    host.call("lease", state="released", **alice)
    assert server.healthy()


def test_all_that_is_free_is_not_held_beside_a_lease_that_gave_no_need(host):
    host.call("lease", devices=0, **account(host, "alice"))
    assert host.failure("hold", keep_free="1GiB")["reason"] == "busy"
    assert host.call("hold", devices=0, size="10GiB")["warnings"]


def test_a_run_that_attaches_is_told_of_a_claim_that_was_made_while_its_keeper_was_dead(host):
    host.start_job(devices=0)
    host.kill_keeper()
    assert "do not see its claim" in host.call("info")["summary"]
    assert not host.call("lease", devices=0, need="70GiB", **account(host, "carol"))["warnings"]
    assert "claimed by the lease 'carol'" in host.call("lease", need="70GiB")["warnings"][0]


def test_no_server_is_stopped_for_the_sake_of_a_claim(host):
    server = host.server("0=30G")
    host.call("lease", devices=0, need="40GiB", **account(host, "alice"))
    before = server.pids()
    assert not host.call("pause", devices=0, need="5GiB")["paused"]
    assert host.failure("pause", devices=0, need="20GiB")["reason"] == "busy" and server.pids() == before
    assert host.call("pause", devices=0, need="20GiB", exclusive=True)["paused"]


def test_what_another_lease_holds_already_is_not_counted_twice(host):
    host.call("lease", devices=0, need="40GiB", **account(host, "alice"))
    host.call("process", state="started", command="simgpu hold @0=40G", **account(host, "alice"))
    wait_until(lambda: host.held() == 40)
    host.call("pause", devices=0, need="35GiB")


def test_a_claim_stands_while_its_keeper_waits_for_a_server(host):
    server = host.server("0=50G")
    host.call("pause", devices=0)
    server.fault("unhealthy")
    host.start_job(release_on_exit=True)
    host.end_job()
    wait_until(server.listening)
    seen = host.call("info", **account(host, "carol"))
    assert ([claim["state"] for claim in seen["claims"]], seen["warnings"]) == (["closing"], [])


def test_a_bad_claim_costs_a_warning(host):
    good = {"name": "x\x1b[2J", "since": 1, "until": None, "closing": False, "in_container": False, "paused": []}
    good.update(pids=[1], devices={ids(host)[0]: {"need": None, "owed": 0}})
    answers = [b"\xff{", b"[" * 60000, b"", json.dumps({**good, "until": 1e18}).encode(), b" " * (100 << 10), None]
    answers.append(json.dumps({**good, "devices": {ids(host)[1]: {"need": -GIB, "owed": 0}}}).encode())
    answers.append(json.dumps(good).encode())
    listeners = [squat(b"gpulease-claim-\xfe%d" % number, answer) for number, answer in enumerate(answers)]
    picked, seen = host.start("lease", pick=1), host.start("info")
    assert picked.result()["devices"] == ids(host)[1:] and len(listeners) == 8
    assert sorted((warning.split()[1], warning.partition(": ")[2]) for warning in picked.result()["warnings"]) == [
        ("1", "larger than 64 KiB."),
        ("1", "no answer in time."),
        ("4", "malformed."),  # not the empty answer, which an exiting keeper gives
    ]
    assert "\nx  " in seen.result()["summary"]


def test_whoever_keeps_the_turn_or_is_silent_delays_no_restore(host):
    server = host.server("0=30G")
    host.call("pause", devices=0)
    host.call("lease", devices=1, lease="other", record=False)
    with squat(b"gpulease-turn"), squat(b"gpulease-claim-silent"):
        waiting = host.start("lease", devices=1, lease="other")
        wait_until(lambda: "socket:" in host.run(f"ls -l /proc/{waiting.pid}/fd || true"))
        released = host.call("lease", state="released")
        assert server.healthy() and released["warnings"] == [] and not waiting.ended()
        assert "kept the turn" in waiting.result()["warnings"][0]


@pytest.mark.profile("nvidia-1+amd-igpu")
def test_a_desktops_integrated_chip_is_passed_over_unless_it_is_asked_for(host):
    card, chip = ids(host)
    assert host.call("lease", check=True)["devices"] == [card]
    assert host.call("lease", devices="all", check=True)["devices"] == [card, chip]
    assert host.call("lease", devices=1, pick=1, check=True)["devices"] == [chip]
    assert len(host.call("info")["devices"]) == 2
    host.call("pause", need="60GiB")
    host.holder("0=70G")
    assert host.failure("lease", pick=1)["reason"] == "busy"


@pytest.mark.profile("h200-mig")
def test_instances_that_share_one_memory_count_as_one(host):
    sharing = ids(host)[:2]
    assert "share one memory" in host.failure("lease", devices="0,1", pick=2)["msg"]
    assert len(set(host.call("lease", pick=4, check=True)["devices"]) & set(sharing)) == 1
    host.call("lease", devices=0, need="50GiB")
    for other in ({"lease": "other"}, account(host, "carol")):
        assert host.failure("lease", devices="0,1", pick=1, **other)["reason"] == "busy"
        assert host.failure("lease", devices=1, need="30GiB", **other)["reason"] == "busy"


def test_where_one_process_is_admitted_a_device_is_not_shared(host):
    host.run("simgpu fault exclusive")
    host.holder("0=1G")
    assert host.call("lease", pick={"count": 1, "free": "1GiB"})["devices"] == ids(host)[1:]
    carol = account(host, "carol")
    assert host.failure("lease", pick={"count": 1, "free": "1GiB"}, **carol)["reason"] == "busy"
    assert "one process at a time" in host.failure("lease", devices=1, need="1GiB", **carol)["msg"]
    assert "A job gets all of the hold" in host.call("hold", size="9GiB", lend="1GiB")["warnings"][0]
    host.call("process", command="simgpu hold @0=1G --seconds 0")


@pytest.mark.profile('[{"profile":"ascend-910b","count":2,"alarm":[0]}]')
def test_a_chip_that_is_not_well_is_picked_last_and_with_a_warning(host):
    assert host.call("lease", pick=1)["devices"] == ids(host)[1:]
    assert "is Alarm" in host.call("lease", pick=1, lease="other")["warnings"][0]
