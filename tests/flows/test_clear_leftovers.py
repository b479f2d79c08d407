# SPDX-License-Identifier: GPL-3.0-or-later
"""What editors, nohup and CI jobs leave running, and what a clear makes of a driver that misreports it."""

import re

import pytest

from flows.host import GIB, alive, kill, parent_of, wait_until

LISTENER = """
import socket, subprocess, sys
server = socket.socket(socket.AF_UNIX)
server.bind("editor.sock")
server.listen()
subprocess.run(sys.argv[1:])
"""
# As SGLang does, it has a worker with the memory and one without.
SERVER = """
import subprocess, time
idle = subprocess.Popen(["sglang::detokenizer", "600"], executable="sleep")
open("idle.pid", "w").write(str(idle.pid))
subprocess.Popen(["simgpu", "hold", "0=40G", "--title", "sglang::scheduler", "--pid-file", "worker.pid"])
time.sleep(600)
"""
TEST = "import subprocess, sys, time; subprocess.Popen(sys.argv[1:]); time.sleep(600)"
# As torchrun does, it handles SIGHUP, so neither it nor its rank is seen to ignore that.
TORCHRUN = """
import signal, subprocess, sys
signal.signal(signal.SIGHUP, lambda *_args: sys.exit(1))
subprocess.run(["env", "TORCHELASTIC_RUN_ID=none", *sys.argv[1:]], start_new_session=True)
"""
GITHUB = {"GITHUB_ACTIONS": "true", "RUNNER_TRACKING_ID": "github_4f1c"}


def reasons(entries):
    return {entry["pid"]: entry["reason"] for entry in entries}


def sglang(host, under="{}", **options):
    """The pids of the server, its scheduler and its detokenizer."""
    (host.folder / "sglang").write_text(SERVER)
    (host.folder / "suite.py").write_text(TEST)
    host.spawn(under.format("python3 sglang serve"), **options)
    wait_until((host.folder / "worker.pid").exists, "the scheduler")
    worker, idle = (int((host.folder / name).read_text()) for name in ("worker.pid", "idle.pid"))
    return parent_of(worker), worker, idle


def test_a_launcher_that_serves_a_socket_spares_its_children_unless_it_gives_them_ranks(host):
    (host.folder / "anything.py").write_text(LISTENER)
    kernel = host.holder("0=30G", under="python3 anything.py {}")
    (host.folder / "editor.sock").unlink()
    rank = host.holder("1=30G", under="python3 anything.py env TORCHELASTIC_RUN_ID=none {}")
    result = host.failure("clear")
    assert result["reason"] == "blocked" and "serves a socket" in result["msg"] and alive(kernel)
    assert reasons(result["cleared"]) == {rank: "orphan"}


@pytest.mark.parametrize("terminal", [False, True])
def test_the_workers_of_a_killed_server_do_not_inherit_its_nohup_or_terminal(host, terminal):
    server, worker, idle = sglang(host, "sh -c 'nohup {} & exec sleep 600'", terminal=terminal)
    result = host.call("clear")
    assert reasons(result["spared"]) == {worker: "llm_server"} and result["spared_bytes"] == 40 * GIB
    assert "still holds 40 GiB" in result["summary"]
    kill(server)
    assert reasons(host.call("clear")["cleared"]) == {worker: "orphan", idle: "orphan"}
    assert not alive(worker) and not alive(idle)


def test_the_data_loaders_of_a_killed_trainer_do_not_inherit_its_nohup(host):
    dead, loader = host.holder("0=30G --workers 1", under="nohup {}")
    detached = int(host.run("nohup simgpu hold 1=30G --detach 2>/dev/null"))
    kill(dead)
    result = host.failure("clear")
    assert reasons(result["cleared"]) == {loader: "orphan"} and reasons(result["spared"])[detached] == "nohup"


def test_a_jobs_server_is_spared_between_its_steps_and_goes_with_its_launcher_when_the_job_is_dead(host):
    (host.folder / "Runner.Worker").write_text("#!/usr/bin/python3\nimport time\ntime.sleep(600)\n")
    (host.folder / "Runner.Worker").chmod(0o755)
    runner = host.spawn("./Runner.Worker")
    server, worker, idle = sglang(host, "nohup python3 suite.py {}", **GITHUB)
    suite = parent_of(server)
    assert reasons(host.call("clear")["spared"]) == {worker: "llm_server"}

    kill(runner)
    later = host.spawn("./Runner.Worker")
    planned, result = host.call("clear", check=True), host.call("clear")
    assert reasons(result["cleared"]) == {suite: "launcher", server: "launcher", worker: "orphan", idle: "orphan"}
    assert planned["cleared"] == result["cleared"] and result["spared_bytes"] == 0
    assert not any(map(alive, (suite, server, worker, idle))) and alive(later)


def test_a_target_takes_its_orphaned_launchers_and_scope_targets_nothing_else(host):
    other = host.holder("1=30G")
    server, worker, idle = sglang(host, "python3 suite.py {}")
    suite = parent_of(server)
    result = host.call("clear", scope="targets", targets="sglang::scheduler", max_used="35G")
    assert reasons(result["cleared"]) == {suite: "launcher", server: "launcher", worker: "target", idle: "orphan"}
    assert reasons(result["spared"]) == {other: "not_targeted"} and alive(other)


def test_targets_reach_a_trainer_that_only_draws(host):
    trainer = host.holder("0=40G --graphics --name vk-train", under="env WAYLAND_DISPLAY=wayland-0 {}")
    assert reasons(host.call("clear")["spared"]) == {trainer: "desktop"}
    assert reasons(host.call("clear", targets="vk-train")["cleared"]) == {trainer: "target"}


@pytest.mark.parametrize(
    ("fault", "reason"), [("zero-size", None), ("no-size", None), ("host-pids {}", "blocked"), ("unlisted", "blocked")]
)
def test_a_misreported_orphan_is_cleared_and_a_misreported_server_is_no_leak(host, fault, reason):
    bystander = host.spawn("sleep 600")
    orphan, server = host.holder("0=30G"), host.server("0=40G")
    host.run(f"simgpu fault {fault.format(bystander)}")
    result = host.start("clear", devices=0, timeout=1).result()
    assert result.get("reason") == reason and not result.get("host_fault") and "may hold" in result["summary"]
    assert reasons(result["cleared"]) == {orphan: "orphan"}
    assert alive(bystander) and server.healthy() and host.held() == 40

    host.call("clear", devices=0, need="60G", count_servers_as_free=True)
    result = host.failure("clear", devices=0, need="60G", timeout=0)
    assert result["reason"] == "blocked" and not result["host_fault"] and "LLM server" in result["msg"]


@pytest.mark.profile("h200-mig")
def test_a_sibling_instances_use_is_no_leak_and_a_shared_memory_is_freed_once(host):
    sibling = host.holder("1=17G")
    result = host.call("clear", devices=0)
    assert reasons(result["spared"]) == {sibling: "sibling"} and result["spared_bytes"] == 17 * GIB
    result = host.failure("clear", devices=0, need="60G")
    assert result["reason"] == "blocked" and f"pid {sibling}" in result["msg"]
    assert host.call("clear", devices="0-1")["freed_bytes"] == 17 * GIB


@pytest.mark.profile("gh200")
def test_pages_that_a_device_keeps_after_an_exit_are_free(host):
    host.run("simgpu leak 0=40G")
    orphan = host.holder("0=30G")
    assert reasons(host.call("clear", need="80G")["cleared"]) == {orphan: "orphan"}
    assert not host.call("clear")["changed"]


def test_in_exclusive_compute_mode_the_smallest_orphan_is_in_the_way(host):
    orphan = host.holder("0=500M")
    assert not host.call("clear")["changed"]
    host.run("simgpu fault exclusive")
    assert reasons(host.call("clear")["cleared"]) == {orphan: "orphan"}


@pytest.mark.profile("nvidia-1+amd-igpu+intel")
def test_a_desktops_other_graphics_do_not_fail_a_clear_of_its_card(host):
    orphan = host.holder("0=40G")
    assert reasons(host.call("clear", need="60G")["cleared"]) == {orphan: "orphan"}
    token = host.call("lease")["token"]
    assert len(host.call("clear", need="60G", token=token)["devices"]) == 1


@pytest.mark.profile("jetson")
def test_a_device_with_no_figures_is_no_fault_of_the_host(host):
    result = host.failure("clear")
    assert result["reason"] == "probe_failed" and not result["host_fault"] and "reboot" not in result["msg"]


def test_with_the_hosts_pids_an_orphan_that_is_kept_to_another_device_lives(host):
    here = host.holder("0=30G --open 1", under="env CUDA_VISIBLE_DEVICES=0 CUDA_DEVICE_ORDER=PCI_BUS_ID {}")
    there = host.holder("1=30G --open 0", under="env CUDA_VISIBLE_DEVICES=1 CUDA_DEVICE_ORDER=PCI_BUS_ID {}")
    host.run("simgpu fault host-pids")
    assert reasons(host.call("clear", devices=0)["cleared"]) == {here: "orphan"} and alive(there)


def test_nohup_spares_a_job_whose_launcher_handles_the_hangup(host):
    (host.folder / "torchrun").write_text(TORCHRUN)
    launcher = "env -u SSH_TTY -u TMUX -u STY python3 torchrun {}"
    prompt = f"sh -c 'setsid -f nice nohup {launcher} >log 2>&1; exec sleep 600'"
    typed = host.holder("0=20G", under=prompt, terminal=True)
    scripted = host.holder("0=20G", under="env SSH_TTY=/dev/pts/7 sh -c 'nohup python3 torchrun {} >log 2>&1 &'")
    orphan = host.holder("0=20G", under=launcher)
    result = host.failure("clear")
    assert reasons(result["spared"]) == {typed: "nohup", scripted: "nohup"}
    assert alive(typed) and alive(scripted) and not alive(orphan)


def test_a_mark_that_was_emptied_or_came_with_a_jobs_tmux_ends_nothing(host):
    marks = "env " + " ".join(f"{name}={value}" for name, value in GITHUB.items())
    of_the_job, of_the_runner = host.spawn("sleep 600", **GITHUB), host.spawn("sleep 600")
    embedder = host.holder("0=20G", under=f"{marks} RUNNER_TRACKING_ID= {{}}")
    typed = host.holder("0=20G", under=f"{marks} TMUX=/tmp/tmux-0/default,{of_the_job},1 nohup {{}}")
    left = host.holder("0=20G", under=f"{marks} TMUX=/tmp/tmux-0/default,{of_the_runner},0 nohup {{}}")
    unmarked = host.holder("1=20G", under="env GITHUB_ACTIONS=true {}")
    result = host.failure("clear")
    assert reasons(result["spared"]) == {embedder: "kept", typed: "nohup"}
    assert reasons(result["cleared"]) == {left: "orphan", unmarked: "orphan"}


def test_all_that_was_ended_is_named_with_its_reason_even_by_a_failure(host):
    ended = host.holder("0=30G --workers 9")
    host.holder("1=30G", under="nohup {}")
    result = host.failure("clear")
    text = result["msg"].partition("Ended before that:")[2]
    assert "orphan" not in result["summary"]  # to which the module adds the message
    assert all(re.search(rf"\(pid {pid}\b.*\): an orphan", text) for pid in ended), text


def test_the_foreign_pid_of_what_was_ended_is_not_called_spared(host):
    host.holder("0=30G")
    host.run("simgpu fault host-pids")
    result = host.call("clear")
    assert result["changed"] and not result["spared"] and "Spared" not in result["summary"]
