# SPDX-License-Identifier: GPL-3.0-or-later
"""Pausing on devices that are out of the ordinary: unified, shared, of one context, or slow to call memory free."""

import pytest

from flows.host import alive

GIB = 1 << 30
SLEEPER = {"command": "vllm serve m --enable-sleep-mode", "VLLM_SERVER_DEV_MODE": 1}
KOBOLD = "koboldcpp.py"


def freed(result):
    """In whole GiB: a server's own heap is real, and counts too."""
    return [(item["how"], item["held_bytes"] // GIB) for item in result["paused"]]


@pytest.mark.parametrize(
    "_profile", [pytest.param(one, marks=pytest.mark.profile(one)) for one in ("strix-halo", "gb10")]
)
def test_managed_weights_count_on_unified_memory(host, _profile):
    server = host.server("0=80G", command=KOBOLD, SIMGPU_KIND="managed")
    assert host.call("info")["devices"][0]["used_bytes"] < GIB
    assert freed(host.call("pause", devices=0, need="80G")) == [("stopped", 80)]
    assert not server.listening()
    host.call("lease", state="released")
    assert host.held() == 80


@pytest.mark.profile("strix-halo")
def test_forks_do_not_multiply_managed_memory_and_the_refusal_names_it(host):
    pids = host.holder("0=30G --managed --workers 2")
    host.run("simgpu system-used 70G")
    refusal = host.failure("pause", devices=0, need="80G", servers=[pids[0]])
    assert "only to 55" in refusal["msg"] and not refusal["changed"]
    assert f"simgpu (pid {pids[0]}, 30 GiB)" in host.failure("pause", devices=0, need="80G")["msg"]


@pytest.mark.profile("strix-halo-96")
def test_system_memory_is_no_gain_for_a_carve_out(host):
    host.server("0=1G", command=KOBOLD, SIMGPU_KIND="managed")
    host.holder("0=60G")
    assert not host.failure("pause", devices=0, need="40G")["changed"]


def test_managed_memory_on_a_discrete_card_is_found_by_measuring(host):
    host.server("0=60G", command=KOBOLD, SIMGPU_KIND="managed")
    assert freed(host.call("pause", devices=0, need="40G")) == [("stopped", 60)]


@pytest.mark.profile("gb10")
def test_an_unlisted_server_is_found_where_use_is_only_the_sum_of_the_list(host):
    host.server("0=80G", command=KOBOLD)
    host.run("simgpu fault unlisted")
    assert freed(host.call("pause", devices=0, need="80G")) == [("stopped", 80)]


@pytest.mark.profile("h200-mig")
def test_a_server_on_a_sibling_is_paused_for_the_memory_that_they_share(host):
    server = host.server("1=50G", command=KOBOLD)
    assert freed(host.call("pause", devices=[0, 1], need="40G", check=True)) == [("stopped", 50)]
    assert not host.call("pause", devices=2)["changed"]
    result = host.call("pause", devices=0, need="40G")
    assert freed(result) == [("stopped", 50)] and not result["warnings"]
    assert host.call("lease", state="released")["receipt"]["paused"][0]["held_bytes"] == 50 * GIB
    assert server.listening()


def test_with_one_context_a_small_server_is_stopped_though_the_need_is_met(host):
    server = host.server("0=1G", **SLEEPER)
    host.run("simgpu fault exclusive")
    refusal = host.failure("pause", devices=0, need="1G", method="unload")
    assert (refusal["reason"], refusal["changed"]) == ("blocked", False) and "method is unload" in refusal["msg"]
    assert freed(host.call("pause", devices=0, need="1G")) == [("stopped", 1)]
    host.holder("0=1G")
    assert not server.listening()


def test_with_one_context_a_stranger_is_a_refusal_and_our_own_hold_is_not(host):
    stranger, server = host.holder("0=0"), host.server("1=9G", command=KOBOLD)
    host.run("simgpu fault exclusive")
    refusal = host.failure("pause")
    assert refusal["reason"] == "blocked" and "exclusive compute mode" in refusal["msg"]
    assert f"pid {stranger}" in refusal["msg"] and alive(stranger) and not refusal["changed"]
    host.run("simgpu fault host-pids")
    assert freed(host.call("pause", devices=1)) == [("stopped", 9)] and not server.listening()
    host.call("hold", devices=1, size="9G")
    host.call("pause", devices=1)


@pytest.mark.profile("gh200")
def test_pages_that_linger_do_not_fail_a_pause(host):
    server = host.server("0=70G", command=KOBOLD, SIMGPU_DRAIN=600)
    result = host.call("pause", devices=0, need="80G")
    assert freed(result) == [("stopped", 70)] and not result["warnings"] and not server.listening()
    assert "shows 70 GiB as used until" in result["summary"]
    assert not host.call("pause", need="80G")["changed"]


@pytest.mark.profile("gh200")
def test_pages_that_lingered_before_are_counted_on_last(host):
    host.server("0=30G", command=KOBOLD)
    host.run("simgpu leak 0=40G")
    assert freed(host.call("pause", devices=0, need="50G", check=True)) == [("stopped", 30)]
    assert "shows 40 GiB as used until" in host.call("pause", devices=0, need="60G")["summary"]
