# SPDX-License-Identifier: GPL-3.0-or-later
"""Servers in containers: the engine's own, a quadlet's, and those that a stop would lose."""

from lab import wait_until
from lab.llm import SERVERS, await_health, held, pause, restore, warnings, whys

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
    result = pause(host)
    assert {item["name"]: item["how"] for item in result["paused"]} == {
        "container sleepy": "put to sleep",
        "container plain": "stopped",
    }
    assert "--rm" in whys(result)["container fleeting"]
    assert "by exec" in whys(result)["container shell"]
    assert held(host) == 20
    assert [item["healthy"] for item in restore(host)] == [True, True]
    assert (held(host), sorted(host.out("podman ps -q", "alice").split())) == (40, before)
    assert pause(host, user="root", servers=[{"container": "plain", "user": "alice"}])["changed"]
    assert restore(host, user="root")[0]["healthy"]


def test_a_quadlet_is_paused_through_its_unit(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "podman", "alice")
    text = f"[Container]\nImage=localhost/python\nExec={VLLM}\nPublishPort=8001:8000\n"
    text += f"PodmanArgs={GPU['podman']} {MOUNTS}\n[Service]\nRestart=always\n"
    host.write(".config/containers/systemd/llm.container", text, "alice")
    host.systemctl("daemon-reload", "alice")
    host.systemctl("start llm", "alice")
    await_health(host, 8001)
    assert [(item["kind"], item["name"]) for item in pause(host)["paused"]] == [("unit", "llm.service")]
    assert held(host) == 0
    assert restore(host)[0]["healthy"]
    assert host.http("localhost:8001/health")


def test_docker_containers_return_whether_the_engine_or_a_unit_runs_them(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "docker", "carol")
    start(host, "docker", "carol", "unpublished", "--restart always")
    host.unit("llm", f"docker run --rm --name in-unit {GPU['docker']} {MOUNTS} -p 8001:8000 localhost/python {VLLM}")
    await_health(host, 8001)
    wait_until(lambda: held(host) == 20)
    result = pause(host, user="carol")
    assert [item["name"] for item in result["paused"]] == ["container unpublished"]
    assert "only root" in whys(result)["llm.service"]
    assert "owner" not in warnings(result)
    assert restore(host, user="carol")[0]["healthy"]
    assert {item["name"] for item in pause(host, user="root")["paused"]} == {"container unpublished", "llm.service"}
    assert held(host) == 0
    assert [item["healthy"] for item in restore(host, user="root")] == [True, True]
    assert held(host) == 20
