# SPDX-License-Identifier: GPL-3.0-or-later
"""A lease's terms: what counts as use, what a token changes, and what a late release still honours."""

import os
import time

import pytest

from flows.host import wait_until

# Lacks every image, and pulls until the file `pulled` exists.
SLOW_ENGINE = """#!/bin/sh
case $1 in
pull) touch ~/pulling; until [ -e ~/pulled ]; do sleep 0.02; done ;;
image) [ -e ~/pulled ] && echo 0123 || { echo "image not known" >&2; exit 125; } ;;
esac
"""
PULLS = {"container": {}, "hold": {"size": "1G"}}


def make_idle(host, name="default"):
    """Give it an idle timeout of a second, of which it has seen much more since its record was last touched."""
    host.edit(name, "record.json", lambda record: record.update(idle_timeout=1, touched=0))


def outlast_an_idle_timeout(host):
    host.call("lease", lease="timer", devices="cpu", idle_timeout=2, record=False)
    assert host.receipt("timer")["released_because"] == "it was idle"


@pytest.mark.profile("strix-halo")
@pytest.mark.parametrize("flow", PULLS)
def test_a_slow_pull_is_use_and_idleness_counts_from_its_end(host, flow):
    (host.folder / "podman").write_text(SLOW_ENGINE)
    (host.folder / "podman").chmod(0o755)
    os.environ["PATH"] = f"{host.folder}:{os.environ['PATH']}"
    token = host.call("lease", devices=0, record=False)["token"]
    call = host.start(flow, state="prepared", token=token, image="trainer", engine="podman", **PULLS[flow])
    wait_until((host.folder / "pulling").exists)
    make_idle(host)
    outlast_an_idle_timeout(host)
    assert host.open_leases() == ["default"]
    pulled = time.time()
    (host.folder / "pulled").touch()
    assert "Pulled trainer" in call.result()["summary"]
    receipt = host.receipt()
    assert receipt["released_because"] == "it was idle" and receipt["events"][-1]["time"] >= pulled + 1


def test_a_slow_clear_is_use_until_its_caller_dies(host):
    host.holder("0=40G --term-delay 600")
    token = host.call("lease", devices=0, record=False)["token"]
    clear = host.start("clear", token=token, grace="10m")
    wait_until(lambda: "stopping" in (host.folder / "output.log").read_text())
    make_idle(host)
    outlast_an_idle_timeout(host)
    assert host.open_leases() == ["default"]
    clear.kill()
    assert host.receipt()["released_because"] == "it was idle"


def test_a_token_changes_only_what_is_given(host):
    def terms_after(**given):
        host.call("lease", token=token, **given)
        record = host.record()
        return record["idle_timeout"], record["expires"] is not None, record["job_key"], len(record["steps"])

    token = host.call("lease", devices=0, idle_timeout="never", record=False, job="sweep")["token"]
    assert terms_after(ttl="8h") == (None, True, "sweep", 0)
    assert terms_after(idle_timeout="5m", ttl="") == (300, True, "sweep", 0)
    assert terms_after(ttl="never") == (300, False, "sweep", 0)
    assert terms_after(idle_timeout="never", record=True) == (None, False, "sweep", 1)


def test_a_new_lease_is_idle_after_an_hour_and_records(host):
    host.call("lease", devices=0)
    assert (host.record()["idle_timeout"], [step["kind"] for step in host.steps()]) == (3600, ["recorder"])


@pytest.mark.parametrize("which", [{"all": True}, {"lease": "train"}])
@pytest.mark.parametrize("forgets", [True, False])
def test_a_lease_that_is_due_with_its_keeper_dead_is_released_as_asked(host, which, forgets):
    unwanted, wanted = host.server("0=20G"), host.server("0=20G", 8001)
    (pid,) = unwanted.pids()
    host.call("pause", lease="train", devices=0)
    host.kill_keeper("train")
    host.edit("train", "record.json", lambda record: record.update(expires=1))
    result = host.call("lease", state="released", forget=[f"vllm (pid {pid})"] if forgets else [], **which)
    assert result["changed"] and result["receipt"]["released_because"] == "its ttl passed"
    assert (wanted.healthy(), unwanted.healthy(), len(result["receipt"]["paused"])) == (True, not forgets, 2 - forgets)


def test_a_misspelt_forget_starts_no_dead_keeper_and_so_no_server(host):
    server = host.server()
    name = host.call("pause", devices=0)["paused"][0]["name"]
    host.kill_keeper()
    host.edit("default", "record.json", lambda record: record.update(expires=1))
    assert name in host.failure("lease", state="released", all=True, forget="vllm")["msg"]
    assert not host.call("info")["leases"][0]["keeper_running"]
    assert "Nothing was brought back." in host.call("lease", state="released", all=True, forget=name)["summary"]
    assert not server.pids()
