# SPDX-License-Identifier: GPL-3.0-or-later
"""How holders are ended, and what a clear says when it cannot succeed."""

import json

from lab import wait_until

CDI = "--device nvidia.com/gpu="


def test_holders_get_their_grace_together_and_only_then_sigkill(gpus):
    slow = [gpus.orphan("0=10G --term-delay 2 --drain 1", under=f"sh -c 'exec {{}} >/tmp/slow{n}'") for n in range(2)]
    deaf = gpus.orphan("1=20G --ignore-term")
    result = gpus.clear(devices=0)
    assert {entry["pid"] for entry in result["cleared"]} == set(slow) and result["devices"][0]["used_bytes"] == 0
    assert all("stopped" in gpus.host.read(f"/tmp/slow{n}") for n in range(2))
    assert not gpus.clear(grace="300ms").get("failed") and not gpus.running(deaf)


def test_a_holder_that_outlives_sigkill_is_reported_with_its_state(gpus):
    stuck = gpus.orphan("0=40G --unkillable")
    result = gpus.clear(grace="200ms", timeout=1)
    assert result["reason"] == "unkillable" and result["host_fault"] and result["changed"] and not result["cleared"]
    (entry,) = result["unkillable"]
    assert (entry["pid"], entry["state"]) == (stuck, "D") and entry["wchan"] in result["msg"]


def test_memory_with_no_holder_needs_a_reboot_unless_the_view_is_partial(gpus):
    gpus.host.run("simgpu leak 0=12G")
    result = gpus.clear(user="root", scope="all", timeout="200ms")
    assert result["reason"] == "unattributed_memory" and "reboot" in result["msg"]
    assert result["host_fault"] and result["complete"] and not result["changed"]
    assert "NVIDIA-SMI" in result["diagnostics"]["vendor_tools"]["nvidia-smi"]

    result = gpus.clear(timeout="200ms")
    assert result["reason"] == "unattributed_memory" and "reboot" not in result["msg"] and "partial" in result["msg"]
    assert not result["host_fault"] and not result["complete"]


def test_in_a_container_a_host_pid_that_names_a_local_process_is_not_signalled(gpus):
    # The interpreter starts a PID namespace, in which an innocent process gets the number of the real holder.
    holder = gpus.orphan("0=40G", "root")
    inside = (
        f"echo {holder - 1} >/proc/sys/kernel/ns_last_pid; sleep 600 >/dev/null 2>&1 & "
        f'[ $! = {holder} ] && python3 "$@"; kill -0 {holder} && touch /tmp/innocent-lived'
    )
    script = f"#!/bin/sh\nexec unshare --pid --fork --mount-proc sh -c '{inside}' sh \"$@\"\n"
    gpus.host.write("/tmp/contained", script, mode=0o755)
    result = gpus.clear(user="root", scope="all", timeout=0, play={"interpreter": "/tmp/contained"})
    assert result["reason"] == "unattributed_memory" and not result["complete"] and not result["changed"], result
    assert "container" in result["msg"] and gpus.host.exists("/tmp/innocent-lived") and gpus.running(holder)


def test_containers_stop_through_their_engine_and_go_only_when_asked(gpus, reasons):
    first = gpus.container("docker", "carol", "ci_1", "@0=20G", "--gpus device=0 --init")
    second = gpus.container("docker", "carol", "scratch", "@0=20G", "--gpus device=0 --init --restart always")
    rootless = gpus.container("podman", "carol", "trial", "@0=20G", f"{CDI}0 --init --user 1000")
    gpus.run_container("docker", "carol", "unnamed_idle", "--gpus all", "sleep 600")

    result = gpus.clear(user="carol", targets="ci_*", remove_containers=True)
    assert [(entry["pid"], entry["container"]) for entry in result["cleared"]] == [(first, "ci_1")], result
    assert result["reason"] == "blocked" and reasons(result["spared"]) == {second: "container", rootless: "container"}
    assert {entry["name"] for entry in result["diagnostics"]["containers"]} >= {"scratch", "trial", "unnamed_idle"}

    result = gpus.clear(user="carol", scope="user")
    assert set(reasons(result["cleared"])) == {second, rootless} and not result.get("failed"), result
    states = "ps --all --format '{{.Names}}={{.State}}'"
    assert set(gpus.host.out(f"docker {states}").split()) == {"scratch=exited", "unnamed_idle=running"}
    assert gpus.host.out(f"podman {states}", "carol") == "trial=exited"


def test_root_reaches_a_users_rootless_container_only_with_scope_all(gpus, reasons):
    holder = gpus.container("podman", "alice", "left", "@0=20G", f"{CDI}0 --init --rm --user 1000")
    assert reasons(gpus.clear(user="root", scope="user")["spared"]) == {holder: "other_user"}
    result = gpus.clear(user="root", scope="all", remove_containers=True)
    assert reasons(result["cleared"]) == {holder: "scope"} and not result.get("failed"), result
    assert not gpus.host.out("podman ps --all --quiet", "alice")


def test_diagnostics_hide_secrets(gpus):
    gpus.orphan(
        "0=40G", under="env HF_TOKEN=plain-looking nohup {} -- sh -c 'sleep 600' --api-key hunter22 plain-looking"
    )
    result = gpus.clear()
    assert result["reason"] == "blocked" and "--api-key" in result["diagnostics"]["holders"][0]["command"]
    assert "hunter22" not in json.dumps(result) and "plain-looking" not in json.dumps(result)


def test_an_idle_ascend_chip_is_clean_and_a_mounted_one_is_blocked(other):
    gpus = other("ascend-910b")
    gpus.run_container("podman", "alice", "squatter", "--init --device /dev/davinci3", "sleep 600")
    clean = gpus.clear(devices=0)
    assert not clean.get("failed") and not clean["changed"]
    assert clean["devices"][0]["used_bytes"] > 0.08 * clean["devices"][0]["total_bytes"]

    result = gpus.clear(devices=3, scope="user")
    assert result["reason"] == "blocked" and "squatter" in result["msg"] and not result["changed"]

    result = gpus.host.call("gpu_process", devices=3, command="true", state="started")
    assert result["reason"] == "blocked" and "squatter" in result["msg"], result

    orphan = gpus.orphan("1=20G")
    result = gpus.clear(targets="squatter")
    assert not result.get("failed") and not gpus.running(orphan), result
    assert not gpus.host.out("podman ps --quiet", "alice")


def test_the_playbook_wants_to_be_told_before_it_clears_several_hosts(fresh_lab):
    first, second = fresh_lab.add_all([{"profile": "nvidia-1"}, {"profile": "amd-2"}])
    pids = {host: int(host.out("simgpu hold 0=20G --detach", "alice")) for host in (first, second)}
    refused = fresh_lab.playbook("gpulease.core.clear", [first, second])
    assert refused.rc != 0 and "gpulease_hosts" in refused.output, refused
    assert all(host.alive(pid) for host, pid in pids.items())

    play = fresh_lab.playbook(
        "gpulease.core.clear", [first, second], {"gpulease_hosts": first.name, "clear_need": "70G"}
    )
    assert play.rc == 0 and f"pid {pids[first]}" in play.output, play
    wait_until(lambda: not first.alive(pids[first]))
    assert second.alive(pids[second])
