# SPDX-License-Identifier: GPL-3.0-or-later
"""What was up before the pause, and is down after the restore. Units and containers are in molecule/story."""

import sys

from flows.host import Server, kill, wait_until


def web(host, port):
    pid = host.spawn(f"{sys.executable} -m http.server {port} --bind 127.0.0.1")
    wait_until(Server(port, host.folder).listening)
    return pid


def ports(document):
    return [entry["port"] for entry in document["missing"]]


def test_a_port_that_is_down_is_named_everywhere_but_an_ephemeral_one_is_not(host):
    host.server()
    doomed = [web(host, 3000), web(host, 45000)]
    web(host, 3001)
    host.call("pause", devices=0)
    for pid in doomed:
        kill(pid)
    result = host.call("lease", state="released")
    (entry,) = result["receipt"]["missing"]
    assert (entry["kind"], entry["port"], entry["name"][:6]) == ("port", 3000, "python")
    (warning,) = result["warnings"]
    assert "port 3000 (python" in warning
    assert warning in result["receipt"]["warnings"] and warning in host.call("info")["summary"]
    assert not Server(3000, host.folder).listening()


def test_a_slow_companion_is_given_time_and_the_lock_is_free_meanwhile(host):
    host.server()
    companion = web(host, 3000)
    host.call("pause", devices=0)
    kill(companion)
    release = host.start("lease", state="released")
    wait_until(lambda: not host.steps())
    host.call("lease", lease="other", devices=1, record=False)
    web(host, 3000)
    assert release.result()["receipt"]["missing"] == []


def test_a_restore_in_an_open_lease_is_audited_and_what_happens_later_is_not_ours(host):
    host.server()
    first, later = web(host, 3000), web(host, 3001)
    token = host.call("lease", devices=0)["token"]
    host.call("pause", token=token)
    kill(first)
    assert "port 3000" in host.call("pause", token=token, state="restored")["warnings"][-1]
    assert ports(host.call("info")["leases"][0]) == [3000]
    kill(later)
    web(host, 3000)
    receipt = host.call("lease", token=token, state="released")["receipt"]
    assert receipt["missing"] == [] and not any("port" in warning for warning in receipt["warnings"])


def test_what_another_lease_still_has_paused_is_left_to_its_audit(host):
    host.server("0=50G,1=50G")
    companion = web(host, 3000)
    host.call("pause", lease="first", devices=0, need="60G")
    kill(companion)
    host.call("pause", lease="second", devices=1, need="60G")
    assert host.call("lease", lease="first", state="released")["receipt"]["missing"] == []
    assert ports(host.call("lease", lease="second", state="released")["receipt"]) == [3000]


def test_a_forgotten_server_and_another_leases_job_are_not_missing(host):
    host.server()
    job = f"{sys.executable} -m http.server 3000 --bind 127.0.0.1"
    host.call("process", lease="other", devices=1, state="started", command=job, ready="http://127.0.0.1:3000/")
    name = host.call("pause", devices=0)["paused"][0]["name"]
    host.call("lease", lease="other", state="released")
    assert host.call("lease", state="released", forget=name)["receipt"]["missing"] == []


def test_a_damaged_note_blocks_no_release(host):
    server = host.server()
    host.call("pause", devices=0)
    (host.lease_folder() / "before.audit").write_text('{"services": 3')
    receipt = host.call("lease", state="released")["receipt"]
    assert server.healthy() and receipt["missing"] == []
    assert any("could not be checked" in warning for warning in receipt["warnings"])
