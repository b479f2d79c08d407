# SPDX-License-Identifier: GPL-3.0-or-later
"""`make hardware` on lab hosts, offline, from wheels. The devices are simulated, and torch is a stand-in."""

import json
import subprocess
import sys

import pytest
from lab import REPO, build, wait_until
from lab.llm import await_health, standin

SECRET = "hf_aTokenThatMustStayHere"
# The time limit is for a machine that does nothing else.
COMMAND = "python3 gpulease/tests/hardware --minutes 20"
ENV = {"PYTHONPATH": "gpulease/tests/lab/torch_standin", "HF_TOKEN": SECRET}
COPIED = "ansible.cfg train.yml galaxy.yml meta pins playbooks plugins roles tests/hardware tests/lab/torch_standin"


def install(host, user):
    """As a copy arrives on an offline machine: with wheels, and with no links and no git."""
    for source, names, target in ((REPO, COPIED.split(), "gpulease"), (build.wheels(), ["."], "gpulease/.wheels")):
        archive = subprocess.check_output(["tar", "-c", "--exclude=__pycache__", "-C", source, *names])
        host.run(f"mkdir {target} && tar -xC {target} --no-same-owner", user, stdin=archive)


def outcomes(host, user="root"):
    report = json.loads(host.read("gpulease/hardware-report.json", user))
    return {step["name"]: (step["outcome"], step["text"]) for step in report["steps"] if step["outcome"] != "ok"}


def scene(host):
    """What runs, what it holds, and what is in /tmp."""
    running = [line.split(None, 2) for line in host.out("ps -eo state=,pid=,comm=").split("\n")]
    lasting = {(pid, name) for state, pid, name in running if state != "Z" and not name.startswith(("ps", "ssh"))}
    return lasting, host.run("simgpu state").json()["holders"], host.out("ls -A /tmp")


def replay(report, folder):
    (folder / "report.json").write_text(json.dumps(report))
    argv = [sys.executable, REPO / "tests/hardware", "replay", "--report", folder / "report.json"]
    return subprocess.run(argv, check=False, capture_output=True, text=True)


@pytest.fixture(scope="module")
def pod(fresh_for_module):
    """Root has an LLM server, an orphan and a lease here, which the story could all reach."""
    pod = fresh_for_module("nvidia-2", pod=True)
    install(pod, "root")
    pod.spawn(standin(f"vllm serve m --api-key {SECRET}", "0=10G,1=10G"))
    pod.ssh("for taken in 0=20G 1=30G; do simgpu hold $taken --detach --name colleague; done >/dev/null 2>&1")
    await_health(pod, 8000)
    assert not pod.call("gpu_hold", user="root", devices=0, size="1GiB")["failed"]
    return pod


def test_the_story_passes_in_a_rented_pod_and_touches_nothing_else(pod, tmp_path):
    before = scene(pod)
    run = pod.ssh(COMMAND, env=ENV, check=False, timeout=1300)
    assert run.rc == 0, run.stdout + run.stderr
    assert outcomes(pod) == {"container": ("not run", "Neither podman nor docker is installed.")}
    assert scene(pod) == before
    assert "Device 1, with" in run.stdout  # device 0 has more free, but is leased
    reachable = pod.call("gpu_vram_clear", user="root", devices=1, check=True)["cleared"]
    assert [holder["name"] for holder in reachable] == ["colleague"]

    text = pod.read("gpulease/hardware-report.json")
    assert len(text) < 30_000 and not [word for word in (SECRET, "colleague", "vllm", "/root") if word in text]
    report = json.loads(text)
    assert report["verdict"] == "PASSED" and report["versions"]["torch"] == "stand-in"
    assert replay(report, tmp_path).stdout.count("ok  ") == 2
    wrong = replay(json.loads(text.replace("<total>81559 MiB", "<total>81500 MiB")), tmp_path)
    assert wrong.returncode == 1 and "total_bytes is 85520809984 by gpu_info" in wrong.stdout


def test_ctrl_c_while_its_server_is_paused_leaves_nothing_behind(pod):
    before = scene(pod)
    story = pod.spawn(COMMAND, env=ENV)
    wait_until(lambda: "ok      pause" in story.output() or not story.alive(), 600, story.output)
    story.kill("INT")
    wait_until(lambda: not story.alive(), 200, story.output)
    assert "Interrupted" in story.output() and "\nFAILED in" in story.output(), story.output()
    assert list(outcomes(pod)) == ["interrupt", "others"]
    assert scene(pod) == before


def test_on_an_apu_with_an_engine_an_ordinary_user_trains_in_a_container(fresh, tmp_path):
    host = fresh("strix-halo")
    install(host, "alice")
    run = host.ssh(f"{COMMAND} --only container", "alice", env=ENV, check=False, timeout=1300)
    assert run.rc == 3 and "ok      container" in run.stdout and "\nINCOMPLETE" in run.stdout, run.stdout + run.stderr
    assert not host.run("simgpu state").json()["holders"]
    assert not host.out("podman images --quiet; podman ps --all --quiet; ls /tmp | grep gpulease; true", "alice")
    assert not host.systemctl("list-units --all --no-legend 'gpulease*'", "alice")

    assert host.ssh(f"{COMMAND} --only read", "alice", env=ENV, check=False).rc == 3
    assert replay(json.loads(host.read("gpulease/hardware-report.json", "alice")), tmp_path).returncode == 0


@pytest.mark.parametrize(
    ("profile", "step", "complaint"),
    [("none", "driver", "no accelerator"), ("nvidia-1", "tools", "cannot import torch")],
)
def test_it_fails_without_a_gpu_or_torch(fresh, profile, step, complaint):
    pod = fresh(profile, pod=True)
    install(pod, "root")
    assert pod.ssh(COMMAND, check=False).rc == 1
    outcome, text = outcomes(pod)[step]
    assert outcome == "FAILED" and complaint in text
    machine = json.loads(pod.read("gpulease/hardware-report.json"))["machine"]
    assert ("nvidiactl" in machine["nodes"], "nvidia-smi" in machine) == (profile != "none",) * 2
