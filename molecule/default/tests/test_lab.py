# SPDX-License-Identifier: GPL-3.0-or-later
"""The lab itself: its hosts behave like the machines that they stand for."""

import subprocess
import sys

import pytest
from lab import PYTHON39, REPO, Lab, wait_until

BOOT_ID = "/proc/sys/kernel/random/boot_id"
SLEEP = """
- hosts: all
  gather_facts: false
  tasks:
    - name: Sleep
      ansible.builtin.shell: touch {{ mark }}; sleep 600
"""


def test_converge_ran_as_alice_over_ssh(host):
    assert host.active("converged", "alice")
    assert host.testinfra.process.get(pid=host.main_pid("converged", "alice")).user == "alice"
    assert host.testinfra.service("ssh").is_running


@pytest.mark.parametrize(("engine", "user"), [("podman", "alice"), ("podman", "root"), ("docker", "carol")])
def test_engines_run_containers(host, engine, user):
    image = host.load_image("busybox", engine, user)
    assert host.ssh([engine, "run", "--rm", "--init", image, "sh", "-c", "exit 7"], user, check=False).rc == 7


def test_a_module_gives_its_result_also_on_failure_and_on_python_39(host):
    result = host.module("ansible.builtin.command", argv=["sh", "-c", "echo '{{ text }}'; exit 3"])
    assert (result["failed"], result["rc"], result["stdout"]) == (True, 3, "{{ text }}")
    facts = host.module(
        "ansible.builtin.setup", gather_subset=["!all", "!min", "python"], play={"interpreter": PYTHON39}
    )
    assert facts["ansible_facts"]["ansible_python"]["version_info"][:2] == [3, 9]


def test_a_server_started_by_hand_answers_from_a_login_session(host):
    server = host.spawn("llama-server -m /opt/lab/models/tiny.gguf --port 8080 -t 1 -c 512 --offline", "bob")
    wait_until(lambda: host.http("localhost:8080/health"), what=server.output)
    assert host.http("localhost:8080/completion", {"prompt": "hi", "n_predict": 4}).json()["tokens_predicted"] == 4
    assert "/session-" in host.read(f"/proc/{server.pid}/cgroup")
    server.kill()
    wait_until(lambda: not server.alive())


def test_ollama_loads_both_kinds_of_model(host):
    host.unit("ollama", "env OLLAMA_NO_CLOUD=1 ollama serve", "carol")
    wait_until(lambda: host.http("localhost:11434/api/version"))
    for name in ("tiny2", "embed"):
        host.write("Modelfile", f"FROM /opt/lab/models/{name}.gguf\nPARAMETER num_thread 1\n", "carol")
        host.run(f"ollama create {name}", "carol")
    ask = {"model": "tiny2", "prompt": "hi", "stream": False, "options": {"num_predict": 4}}
    assert host.http("localhost:11434/api/generate", ask).json()["eval_count"] == 4
    assert len(host.http("localhost:11434/api/embed", {"model": "embed", "input": "hi"}).json()["embeddings"][0]) == 64


def test_cut_ssh_ends_connections_and_refuses_new_ones(host):
    shell = host.spawn("sleep 600", "alice", terminal=True)
    host.cut_ssh()
    assert host.ssh("true", check=False).rc == 255
    wait_until(lambda: not shell.alive())
    host.mend_ssh()
    assert host.ssh("true")


@pytest.mark.parametrize("end", ["interrupt", "kill"])
def test_a_background_play_can_be_ended(host, end):
    play = host.playbook(SLEEP, {"mark": end}, background=True).wait_for("PLAY [all]")
    wait_until(lambda: host.exists(end, "alice"), what=lambda: play.output)
    assert getattr(play, end)().wait().rc not in (0, None)


def test_enabled_units_and_images_outlive_both_kinds_of_reboot(fresh):
    host = fresh(read_only=True)
    host.unit("kept", "sleep infinity", "alice", enable=True)
    host.unit("lost", "sleep infinity", "alice")
    image = host.load_image("python", user="alice")
    boots = {host.read(BOOT_ID)}
    for power_cut in (False, True):
        host.reboot(power_cut)
        boots.add(host.read(BOOT_ID))
        wait_until(lambda: host.active("kept", "alice"))
        assert not host.active("lost", "alice")
    assert len(boots) == 3
    assert host.out(f"podman run --rm {image} python3 -c 'import ctypes; print(6 * 7)'", "alice") == "42"
    assert "Read-only" in host.run("touch /etc/x", check=False).stderr


def test_hosts_reach_each_other_by_name_and_share_a_home(fresh_lab):
    one, two = fresh_lab.add_all([{"shared": ["/home/alice"]}] * 2)
    one.write("note", "hello", "alice")
    assert two.read("note", "alice") == "hello"
    assert one.read("/etc/machine-id") != two.read("/etc/machine-id")
    greet = f"timeout 2 head -c 7 </dev/tcp/{two.name}/22"
    assert wait_until(lambda: one.out(greet, check=False)) == "SSH-2.0"
    two.unplug()
    assert not one.ok(f"timeout 1 bash -c '{greet}'")


def test_a_crashed_run_leaves_nothing():
    script = "import lab, os; new = lab.Lab().__enter__(); new.add(); print(new.name, flush=True); os._exit(1)"
    name = subprocess.run(
        [sys.executable, "-c", script], check=False, cwd=REPO / "tests", stdout=subprocess.PIPE, text=True
    ).stdout
    assert name
    crashed = Lab(name.strip())
    wait_until(lambda: not crashed.folder.exists() and not crashed.cgroup.exists())
