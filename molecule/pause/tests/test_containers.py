# SPDX-License-Identifier: GPL-3.0-or-later
"""Servers in containers: the engine's own, a quadlet's, and those that a stop would lose."""

import json

from lab import wait_until
from lab.llm import GIB, SERVERS, await_health, held, pause, restore, warnings, whys

MOUNTS = f"-v {SERVERS}:{SERVERS}:ro -v /opt/lab/sim:/opt/lab/sim:ro -e SIMGPU_MEMORY=@0=10G"
GPU = {"podman": "--device nvidia.com/gpu=all", "docker": "--gpus all"}
VLLM = f"{SERVERS}/vllm serve m"


def start(host, engine, user, name, options, command=VLLM):
    host.run(f"{engine} run -d --name {name} {GPU[engine]} {MOUNTS} {options} localhost/python {command}", user)


def test_a_container_is_stopped_unless_that_would_lose_it(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "podman", "alice")
    start(host, "podman", "alice", "plain", "-p 127.0.0.1:8001:8000")
    start(host, "podman", "alice", "fleeting", "--rm -p 8002:8000")
    start(
        host, "podman", "alice", "sleepy", "--rm -p 8003:8000 -e VLLM_SERVER_DEV_MODE=1", f"{VLLM} --enable-sleep-mode"
    )
    start(host, "podman", "alice", "shell", "-p 8004:8000", "sleep 9999")
    host.run(f"podman exec -d shell {VLLM}", "alice")
    await_health(host, 8001, 8002, 8003, 8004)
    before = sorted(host.out("podman ps -q", "alice").split())
    entered = host.out("podman top shell hpid args | awk '/vllm serve/ {print $1}'", "alice")
    result = pause(host)
    assert {item["name"]: item["how"] for item in result["paused"]} == {
        "container sleepy": "put to sleep",
        "container plain": "stopped",
        f"vllm (pid {entered})": "stopped",
    }
    assert "--rm" in whys(result)["container fleeting"]
    assert held(host) == 10
    assert [item["healthy"] for item in restore(host)] == [True] * 3
    assert (held(host), sorted(host.out("podman ps -q", "alice").split())) == (40, before)
    assert pause(host, user="root", servers=[{"container": "plain", "user": "alice"}])["changed"]
    assert restore(host, user="root")[0]["healthy"]


def test_a_container_is_paused_through_the_quadlet_or_llama_swap_that_runs_it(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "podman", "alice")
    text = f"[Container]\nImage=localhost/python\nExec={VLLM}\nPublishPort=8001:8000\n"
    text += f"PodmanArgs={GPU['podman']} {MOUNTS}\n[Service]\nRestart=always\n"
    text += "[Quadlet]\nDefaultDependencies=false\n"  # it would wait for a network that the lab does not have
    host.write(".config/containers/systemd/llm.container", text, "alice")
    host.systemctl("daemon-reload", "alice")
    host.systemctl("start llm", "alice")
    command = f"podman run --rm --replace --name swapped {GPU['podman']} {MOUNTS} -p ${{PORT}}:8000"
    command += f" localhost/python {VLLM}"
    host.write("swap.json", json.dumps({"models": {"m": {"cmd": command}}}), "alice")
    host.unit("swap", f"{SERVERS}/llama-swap --config swap.json --listen :8080", "alice")
    await_health(host, 8001)
    await_health(host, 8080, path="/upstream/m/health")
    result = pause(host)
    assert {item["name"]: item["held_bytes"] for item in result["paused"]} == {
        "llm.service": 10 * GIB,
        "swap.service": 10 * GIB,
    }
    assert (held(host), result["left"]) == (0, [])
    assert [item["healthy"] for item in restore(host)] == [True, True]
    assert held(host) == 20
    assert host.http("localhost:8001/health")


def test_docker_containers_return_whether_the_engine_or_a_unit_runs_them(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "docker", "carol")
    start(host, "docker", "carol", "unpublished", "--restart always")
    host.unit("llm", f"docker run --rm --name in-unit {GPU['docker']} {MOUNTS} -p 8001:8000 localhost/python {VLLM}")
    await_health(host, 8001)
    wait_until(lambda: "listening" in host.out("docker logs unpublished"))
    assert held(host) == 20
    result = pause(host, user="carol")
    assert [item["name"] for item in result["paused"]] == ["container unpublished"]
    assert "only root" in whys(result)["llm.service"]
    assert "owner" not in warnings(result)
    assert restore(host, user="carol")[0]["healthy"]
    assert {item["name"] for item in pause(host, user="root")["paused"]} == {"container unpublished", "llm.service"}
    assert held(host) == 0
    assert [item["healthy"] for item in restore(host, user="root")] == [True, True]
    assert held(host) == 20
