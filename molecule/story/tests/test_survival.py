# SPDX-License-Identifier: GPL-3.0-or-later
"""Reboots, logouts and other accounts' ways of running the playbook."""

import pytest
from lab import PYTHON39, story, wait_until

WAIT = "sh -c 'echo working; while [ ! -e /tmp/go ]; do sleep 0.05; done'"


@pytest.mark.parametrize("power_cut", [False, True])
def test_a_reboot_brings_back_even_what_would_not_have_started_by_itself(fresh, power_cut):
    host = fresh(story.PROFILE, name="gpu1", read_only=True)
    host.load_image("busybox", "podman", "alice")
    story.install_swap(host, enable=False)
    story.start_by_hand(host)
    variables = story.job("echo working; sleep 600", size="110G")
    host.playbook("train.yml", variables, background=True).wait_for("working").kill()
    host.reboot(power_cut=power_cut)
    story.await_given_back(host)
    assert story.completes(host, story.HAND_PORT)
    assert host.out("pgrep --count --exact llama-server") == "2"


def test_without_linger_the_borrow_outlives_the_logout(fresh):
    host = fresh(story.PROFILE, name="gpu1")
    host.write("/etc/systemd/logind.conf.d/quick.conf", "[Login]\nUserStopDelaySec=0\n")
    host.systemctl("restart systemd-logind")
    story.start_by_hand(host, "bob", "100G")
    host.load_image("busybox", "podman", "bob")
    variables = story.job("echo working; while [ ! -e /host/go ]; do sleep 0.05; done", train_volumes="/tmp:/host")
    play = host.playbook("train.yml", variables, user="bob", background=True).wait_for("[gpu1] working").kill()
    assert "loginctl enable-linger bob" in play.output
    host.logout("bob")
    wait_until(lambda: not host.ok("pgrep -u bob sshd"), what="the logout")
    host.run("touch /tmp/go")
    wait_until(lambda: not story.leftovers(host, "bob"), 90, lambda: story.leftovers(host, "bob"))
    assert story.last_receipt(host, "bob")["exit_code"] == 0
    assert story.completes(host, story.HAND_PORT)


def test_a_host_that_kills_at_logout_is_refused_with_the_fix(fresh):
    host = fresh(story.PROFILE)
    host.write("/etc/systemd/logind.conf.d/strict.conf", "[Login]\nKillUserProcesses=yes\n")
    host.systemctl("restart systemd-logind")
    server = host.spawn(f"{story.SERVER} {story.HAND_PORT}", "bob", env=story.memory("100G"), terminal=True)
    wait_until(lambda: story.completes(host, story.HAND_PORT))
    result = host.module("llm_pause", user="bob")
    assert (result["reason"], result["changed"]) == ("no_linger", False)
    assert "loginctl enable-linger bob" in result["msg"]
    assert server.alive()


@pytest.mark.parametrize(("user", "engine"), [("root", "podman"), ("carol", "docker"), ("alice", None)])
def test_every_way_to_run_a_job_on_python_39_and_none_inherits_the_callers_environment(fresh, user, engine):
    host = fresh(story.PROFILE, name="gpu1")
    story.start_by_hand(host, user, "100G")
    variables = story.job("echo working; exit 0", train_engine=engine)
    if engine:
        host.load_image("busybox", engine, user)
    else:
        variables.update(train_image="", train_engine="auto")
    play = """
    - hosts: all
      gather_facts: false
      environment: {RUNNER_TRACKING_ID: job-1}
      roles: [gpulease.core.train]
    """
    variables["train_command"] = f"simgpu hold @0=60G -- {WAIT.replace('/tmp', '/host' if engine else '/tmp')}"
    variables["train_volumes"] = ["/tmp:/host"]
    run = host.playbook(play, variables, user=user, interpreter=PYTHON39, background=True).wait_for("[gpu1] working")
    marked = "grep -las RUNNER_TRACKING_ID=job-1 /proc/[0-9]*/environ | cut -d/ -f3"
    run.kill()
    host.run(f"kill -9 $({marked})", check=False)  # as a CI runner does when a job is cancelled
    host.run("touch /tmp/go")
    wait_until(lambda: story.completes(host, story.HAND_PORT), 90)
    wait_until(lambda: not host.ok("pgrep --full 'gpuleas[e]/.*/code/'"), what="the keeper to leave")
    wait_until(lambda: not host.out(marked), what=lambda: f"these marked processes to go: {host.out(marked)}")
    (receipt,) = host.call("gpu_info", user=user)["receipts"]
    assert receipt["exit_code"] == 0
    assert not engine or host.out(f"{engine} ps --all --quiet", user) == ""


def test_a_driver_mismatch_is_named_and_nothing_is_stopped(fresh):
    host = fresh("nvidia-1")
    server = story.start_by_hand(host, size="70G")
    host.run("simgpu fault mismatch")
    play = host.playbook("train.yml", {"train_command": "true", "train_need": "40G"})
    result = play.results[-1]["result"]
    assert result["reason"] == "probe_failed"
    assert "mismatch" in result["msg"].lower() or "differ" in result["msg"]
    assert server.alive()


def test_a_process_of_the_owner_keeps_an_idle_lease_and_a_hung_probe_does_not_keep_the_server_down(fresh):
    host = fresh("nvidia-1")
    story.start_by_hand(host, size="70G")
    play = """
    - hosts: all
      gather_facts: false
      tasks:
        - {gpulease.core.gpu_lease: {record: false}, register: borrowed}
        - gpulease.core.llm_pause: {token: "{{ borrowed.token }}"}
        - ansible.builtin.command: simgpu hold 0=1G --detach --pid-file /tmp/mine
        - gpulease.core.gpu_lease: {token: "{{ borrowed.token }}", idle_timeout: 1s}
    """
    run = host.playbook(play)
    assert run.rc == 0, run
    with pytest.raises(TimeoutError):
        wait_until(lambda: story.completes(host, story.HAND_PORT), 4)
    host.run("simgpu fault hang && kill $(cat /tmp/mine)")
    wait_until(lambda: not story.leftovers(host), 120)
    assert story.completes(host, story.HAND_PORT)
    receipt = story.last_receipt(host)
    assert receipt["released_because"] == "it was idle"
    assert "without checking" in receipt["warnings"][0]


def test_a_server_that_does_not_return_is_named_until_it_is_forgotten(fresh):
    host = fresh("nvidia-1")
    host.run("cp /opt/lab/models/tiny.gguf model.gguf", "alice")
    settings = " ".join(f"{name}={value}" for name, value in story.memory("30G").items())
    host.unit("fragile", f"env {settings} llama-server -m %h/model.gguf -t 1 -c 512 --offline --port 8080", "alice")
    story.start_by_hand(host, size="30G")
    wait_until(lambda: story.completes(host, 8080))
    play = host.playbook("train.yml", {"train_command": "rm model.gguf"})
    (failed,) = [event["result"] for event in play.results if event["result"]["failed"]]
    assert (failed["reason"], [step["name"] for step in failed["pending"]]) == ("restore_failed", ["fragile.service"])
    assert story.completes(host, story.HAND_PORT), "one failure must not keep the others down"
    assert "Not given back: fragile.service" in host.call("gpu_info")["summary"]
    run = host.playbook("gpulease.core.restore", {"restore_forget": "fragile.service"})
    assert run.rc == 0, run
    wait_until(lambda: not story.leftovers(host), what=lambda: story.leftovers(host))
