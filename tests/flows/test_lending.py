# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold through its job, and beside someone who has moved in."""

import pytest

from flows.host import GIB, JOB, kill, wait_until


def hold_of(host):
    return host.call("info")["leases"][0]["hold"]


def held(host, device=0):
    """In GiB. Only a hold writes to its memory."""
    return sum(one["touched_bytes"] for one in host.ledger()["holders"] if one["device"] == device) / GIB


def test_a_job_gets_only_what_is_lent_and_the_hold_grows_back(host):
    assert "A job gets 14 GiB of it" in host.call("hold", devices=0, size="30GiB", lend="14GiB")["summary"]
    assert not host.call("hold", devices=0, size="30GiB", lend="14GiB")["changed"]
    host.call("process", state="started", command=["simgpu", "hold", "@0=14G", "--", *JOB])
    assert held(host) == 16
    wait_until(host.job_starts)
    seen = host.call("info")
    assert "Holds 16 GiB, and has lent 14 GiB to its job" in seen["summary"]
    assert seen["claims"][0]["need_bytes"] == 30 * GIB
    host.end_job(9)
    wait_until(lambda: held(host) == 30)
    assert host.call("lease", state="released")["receipt"]["warnings"] == []


def test_lend_alone_changes_the_hold_that_is_there(host):
    assert "no hold to lend from" in host.failure("hold", lend="1GiB")["msg"]
    first = host.call("hold", devices=0, size="30GiB")
    changed = host.call("hold", lend="10%")
    assert changed["changed"] and changed["held_bytes"] == first["held_bytes"]
    host.start_job()
    assert round(held(host)) == 27
    assert host.call("hold", lend="all")["changed"]
    wait_until(lambda: held(host) == 0)
    assert "Holds 0 B, and has lent 30 GiB" in host.call("info")["summary"]


def test_a_hold_does_not_grow_beside_someone_who_has_moved_in(host):
    host.holder("0=2G")
    host.call("hold", devices=0, size="70GiB")
    host.start_job()
    colleague = host.holder("0=9G --name colleague")
    host.holder("0=600M --graphics")
    host.end_job()
    warnings = wait_until(lambda: host.record()["warnings"])
    assert "lost 70 GiB" in warnings[0] and "colleague" in warnings[0]
    assert held(host) == 0 and "does not grow" in hold_of(host)["problem"]
    kill(colleague)
    wait_until(lambda: held(host) == 70)


@pytest.mark.parametrize(("taken", "server_fits"), [("25G", True), ("55G", False)])
def test_a_rerun_that_picks_stays_with_its_hold_and_moves_when_that_is_lost(host, taken, server_fits):
    def rerun():
        return host.call("lease", pick={"count": 1, "free": "60GiB"}, job="train")

    def leave(lease):
        host.call("lease", state="released", keep_work=True, token=lease["token"])

    server, other = host.server("0=30G"), host.holder("1=70G")
    first = rerun()
    host.call("pause", need="60GiB")
    host.call("hold", size="60GiB")
    leave(first)
    kill(other)
    second = rerun()
    assert second["devices"] == first["devices"] and not server.listening()

    host.start_job()
    host.holder(f"0={taken}")
    host.end_job()
    wait_until(lambda: host.record()["warnings"])
    leave(second)
    third = rerun()
    assert third["devices"] == host.record()["devices"] == [host.ledger()["devices"][1]["id"]]
    assert server.healthy() == server_fits != any("stays paused" in warning for warning in third["warnings"])
    assert [step["kind"] for step in host.steps()] == ["process"] * (not server_fits) + ["recorder"]
    assert host.steps()[-1]["devices"] == third["devices"]


@pytest.mark.profile("strix-halo")
def test_a_hold_on_an_apu_takes_the_pages_that_the_kernel_keeps_for_the_gpu(host):
    kill(host.holder("0=80G"))
    size = host.call("hold", keep_free="100GiB")["held_bytes"] / GIB
    assert 22 < size < 23
    host.call("process", command="simgpu hold @0=100G --seconds 0")
    wait_until(lambda: held(host) > size - 0.1)
    host.call("hold", keep_free="1MiB")
    assert host.call("info")["devices"][0]["free_bytes"] > 6 * GIB  # the system's reserve


def test_with_the_hosts_pids_our_own_hold_is_not_blamed(host):
    host.call("hold", devices=0, size="40GiB")
    host.holder("0=15G --name notebook")
    host.run("simgpu fault host-pids")
    assert "; open in " in host.call("info")["summary"]
    refused = host.failure("pause", need="70GiB")["msg"]
    assert "15 GiB" in refused and "40.5 GiB" not in refused and "gpulease-hold" not in refused
