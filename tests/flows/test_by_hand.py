# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_pause: devices for work by hand, for a time. And the advice that leads there from a hold."""

import re
import shlex
import time

import pytest

from flows.host import GIB, alive, kill, wait_until


def seconds_left(host):
    return host.record("pause")["expires"] - time.clock_gettime(time.CLOCK_BOOTTIME)


def expire(host):
    host.edit("pause", "record.json", lambda record: record.update(expires=1.0))


def test_it_claims_and_pauses_until_its_time_is_up_and_for_no_other_reason(host):
    server = host.server("0=30G")
    planned = host.call("by_hand", devices=0, need="60G", check=True)
    assert (
        planned["changed"] and "Would pause" in planned["summary"] and "You would have device 0" in planned["summary"]
    )
    assert server.healthy() and not host.open_leases()
    result = host.call("by_hand", devices=0, need="60G")
    assert not server.listening() and result["env"] == planned["env"]
    assert f"for 2h, until {result['expires_at']}" in result["summary"] and 7100 < seconds_left(host) <= 7200
    assert host.record("pause")["idle_timeout"] is None
    assert "needs 60 GiB" in host.failure("lease", devices=0, need="60G", state_dir="/run/home/bob")["msg"]
    assert not host.call("by_hand", ttl="100ms")["extended"]
    assert host.receipt("pause")["released_because"] == "its ttl passed" and server.healthy()


@pytest.mark.parametrize("ttl", ["never", 0, "0s", "soon", -1, True, "400d"])
def test_it_always_expires(host, ttl):
    assert host.failure("by_hand", ttl=ttl)["msg"].startswith("ttl:")
    assert not host.state_dir.exists()


@pytest.mark.parametrize(
    "index",
    [
        pytest.param(1, marks=pytest.mark.profile("nvidia-2")),
        pytest.param(2, marks=pytest.mark.profile("nvidia-mig")),
        pytest.param(0, marks=pytest.mark.profile("amd-2")),
        pytest.param(3, marks=pytest.mark.profile("ascend-910b")),
    ],
)
def test_its_lines_keep_a_shell_to_its_devices(host, index):
    result = host.call("by_hand", devices=index)
    lines = [line for line in result["summary"].split("\n") if line.startswith("export ")]
    assert dict(shlex.split(line)[1].split("=") for line in lines) == result["env"]
    assert host.run("\n".join([*lines, "simgpu visible"])) == str(index)


def test_running_it_again_gives_more_time_and_then_more_memory_while_the_work_goes_on(host):
    small, large = host.server("0=10G", port=8001), host.server("0=40G")
    first = host.call("by_hand", pick=1, devices=0, need="35G", ttl="10m")
    assert not small.listening() and large.healthy()
    work = host.holder("0=34G")
    for again in ({"need": "35G", "pick": 1, "ttl": "1h"}, {"ttl": "8h"}):
        before = seconds_left(host)
        result = host.call("by_hand", **again)
        assert result["extended"] and result["changed"] and seconds_left(host) > before + 2000
        assert (result["devices"], len(result["paused"])) == (first["devices"], 1) and large.healthy()
    host.call("by_hand", need="38G")  # which it has, with what the work took
    assert large.healthy() and seconds_left(host) > 7 * 3600
    host.call("by_hand", need="70G")
    assert not large.listening() and list(host.record("pause")["needs"].values()) == [70 * GIB]
    assert alive(work)


def test_running_it_again_pauses_a_server_that_has_loaded_since(host):
    server = host.server("0=50G", 13305, "lemond")
    assert not host.call("by_hand", devices=0, need="60G")["paused"]
    assert server.ask("/api/v1/load", {"model_name": "m"})[0] == 200 and host.held() == 50
    assert host.call("by_hand", need="60G")["paused"] and host.held() == 0


def test_running_it_again_finishes_a_call_that_was_cut_short(host):
    server = host.server("0=30G")
    host.call("lease", lease="pause", devices=0, need="60G", ttl="2h", idle_timeout="2m")
    host.call("by_hand", need="60G")
    assert not server.listening() and host.record("pause")["idle_timeout"] is None


def test_a_server_that_was_started_by_hand_is_work_too(host):
    theirs = host.server("0=10G")
    host.call("by_hand", devices=0, need="40G")
    mine = host.server("0=35G", port=8001, command="vllm serve mine")
    host.call("by_hand", need="75G", exclusive=True)
    assert mine.healthy() and not theirs.listening()


def test_a_failure_leaves_nothing_paused_or_claimed_and_an_earlier_pause_as_it_was(host):
    server = host.server("0=30G")
    host.holder("0=20G")
    for wrong in ({"need": "70G"}, {"servers": "no-such.service"}):
        failed = host.failure("by_hand", devices=0, **wrong)
        assert server.healthy() and not host.open_leases() and "token" not in failed
    host.call("by_hand", devices=0, need="50G", ttl="1h")
    terms = ("devices", "needs", "expires")
    before = [host.record("pause")[key] for key in terms]
    failed = host.failure("by_hand", devices="0,1", need="70G", ttl="5h")
    assert failed["reason"] == "not_enough_memory" and "The earlier pause stands" in failed["msg"]
    assert [host.record("pause")[key] for key in terms] == before and not server.listening()


def test_work_that_outlasts_it_is_left_alone_and_the_server_returns_once_there_is_room(host):
    server = host.server("0=30G")
    host.call("by_hand", devices=0)
    work = host.holder("0=70G")
    expire(host)
    (error,) = wait_until(lambda: [step["error"] for step in host.steps("pause") if "error" in step])
    assert f"pid {work}" in error and alive(work) and not server.healthy()
    too_late = host.failure("by_hand", devices=0)
    assert too_late["reason"] == "restore_failed" and "end it: the host then restores by itself" in too_late["msg"]
    kill(work)
    assert host.receipt("pause")["released_because"] == "its ttl passed" and server.healthy()


def test_a_run_is_told_what_has_its_devices_and_can_take_the_pause_over(host):
    server = host.server("0=30G")
    until = host.call("by_hand", devices=0)["expires_at"]
    busy = host.failure("lease", lease="train", devices=0, job="a")
    assert busy["reason"] == "busy" and f"by hand, until {until[:11]}" in busy["msg"]
    assert "restore_name=pause" in busy["msg"] and "train_name=pause" in busy["msg"]
    assert "the restore playbook" in host.failure("lease", lease="train", pick=2, job="a")["msg"]
    token = host.call("lease", lease="pause", devices=0, job="a")["token"]
    assert host.failure("by_hand", ttl="1s")["reason"] == "busy" and host.record("pause")["expires"] is None
    host.call("lease", token=token, state="released", keep_work=True)
    assert server.healthy()


def follow(host, advice):
    """Run the pause as the advice words it."""
    settings = dict(re.findall(r"\bpause_(\w+)=([\w/.]+)", advice))
    return host.call("by_hand", lease=settings.pop("name", "train"), **settings)


@pytest.mark.parametrize(
    "size",
    [
        pytest.param("60G", marks=pytest.mark.profile("nvidia-1")),
        pytest.param("85%", marks=pytest.mark.profile("gb10")),
    ],
)
def test_a_hold_beside_a_server_says_how_to_pause_it_and_that_works(host, size):
    server = host.server("0=30G")
    refused = host.failure("hold", lease="train", size=size)
    assert "Pausing vllm would free 30 GiB, which is enough." in refused["msg"]
    follow(host, refused["msg"])
    assert host.call("hold", lease="train", size=size)["held_bytes"] >= 60 * GIB
    host.call("lease", state="released", all=True)
    assert server.healthy()


@pytest.mark.profile("nvidia-1")
def test_the_other_ways_to_hold_mention_the_server_too(host):
    host.server("0=30G")
    host.holder("0=10G")
    too_much = host.failure("hold", size="75G")["msg"]
    assert "which is not enough" in too_much and "pause playbook" not in too_much
    assert "Pausing vllm would free 30 GiB more" in host.call("hold", keep_free="1G", check=True)["summary"]
    assert "pause playbook" not in host.failure("lease", pick={"free": "75G", "pause": False})["msg"]
    picking = {"lease": "train", "pick": {"free": "60G", "pause": False}}
    follow(host, host.failure("lease", **picking)["msg"])
    assert host.call("hold", token=host.call("lease", **picking)["token"], size="60G")["held_bytes"] == 60 * GIB
