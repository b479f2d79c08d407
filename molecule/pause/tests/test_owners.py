# SPDX-License-Identifier: GPL-3.0-or-later
"""A server is paused through whatever launched it: a manager, uv, tmux, or the client of an engine."""

import json

import pytest
from lab import REPO, wait_until
from lab.llm import (
    GIB,
    SERVERS,
    await_health,
    boxed,
    call,
    held,
    leases,
    llama,
    pause,
    pids,
    restore,
    uv_vllm,
    warnings,
    whys,
)

MOUNTS = f"-v {SERVERS}:{SERVERS}:ro -v /opt/lab/sim:/opt/lab/sim:ro -e SIMGPU_MEMORY=@0=10G"
VLLM = f"{SERVERS}/vllm serve m"


def borrow(host, expected, **options):
    """One whole borrow. `expected` are the kinds of its steps."""
    before = held(host)
    result = pause(host, grace="10s", health_timeout="2m", **options)
    assert (sorted(item["kind"] for item in result["paused"]), result["left"]) == (expected, [])
    assert (held(host), sum(item["held_bytes"] for item in result["paused"])) == (0, before * GIB)
    user = {"user": options["user"]} if "user" in options else {}
    assert [item["healthy"] for item in restore(host, **user)] == [True] * len(expected)
    assert held(host) == before
    return result


def type_in_tmux(host, session, *lines, user="alice"):
    host.ssh(f"tmux new -d -s {session}", user)
    for line in lines:
        host.run(["tmux", "send-keys", "-t", session, line, "Enter"], user)


def test_a_manager_in_a_unit_is_restored_without_its_server_and_loads_one_copy(fresh):
    host = fresh("nvidia-1")
    host.write("modeld.py", (REPO / "tests/lab/programs/manager.py").read_text(), "alice")
    host.write("model", llama(8001, "0=60G"), "alice")
    host.unit("modeld", "python3 modeld.py 13305 model", "alice")
    await_health(host, 13305, path="/load")
    await_health(host, 8001)
    assert [item["name"] for item in pause(host, need="40G")["paused"]] == ["modeld.service"]
    said = warnings(pause(host, state="restored"))
    assert ("had not started llama-server" in said, "down after the restore" in said) == (True, False)
    assert (pids(host, "llama-server"), leases(host)) == ([], [])
    child = host.http("localhost:13305/load").stdout
    await_health(host, 8001)
    assert pids(host, "llama-server") == [int(child)]


def test_uv_and_a_unit_that_runs_tmux_are_what_is_started_again(fresh):
    host = fresh("nvidia-1")
    host.spawn(uv_vllm(host, "serve m --port 8000", "0=10G"), "alice")
    host.unit("desk", f"[Service]\nType=forking\nExecStart=tmux -L desk new -d '{llama(8001, '0=10G')}'\n", "alice")
    await_health(host, 8000, 8001)
    for _borrow in range(2):
        borrow(host, ["process", "unit"])
        assert (len(pids(host, "uv")), host.active("desk", "alice")) == (1, True)


@pytest.mark.parametrize("tool", ["toolbox", "distrobox"])
def test_servers_in_a_box_return_whether_a_unit_ran_them_or_they_were_typed(fresh, tool):
    host = fresh("strix-halo")
    line = boxed(host, tool, 8001, "0=10G")
    host.unit("llm", f"[Service]\nExecStart={line}\nRestart=always\n", "alice")
    type_in_tmux(host, "run", line.replace("8001", "8002"))
    type_in_tmux(host, "enter", f"{tool} enter llama")
    wait_until(lambda: host.ok(r"pgrep -f '^(/usr)?(/bin/)?bash -l$'"), what="the box's prompt")
    host.run(["tmux", "send-keys", "-t", "enter", f"export HF_TOKEN=sesame; {llama(8003, '0=10G')}", "Enter"], "alice")
    await_health(host, 8001, 8002, 8003)
    started = host.out("podman inspect --format {{.State.StartedAt}} llama", "alice")
    for user in ("alice", "root") if tool == "distrobox" else ("alice",):
        borrow(host, ["process", "process", "unit"], user=user)
        servers = pids(host, "llama-server")
        assert [("libpod-" in host.read(f"/proc/{pid}/cgroup")) for pid in servers] == [True] * 3
        assert {host.out(f"ps -o user= -p {pid}") for pid in servers} == {"alice"}
        assert sum("HF_TOKEN=sesame" in host.read(f"/proc/{pid}/environ") for pid in servers) == 1
        assert not host.ok("pgrep -f 'sesam[e]'")
    assert host.out("podman inspect --format {{.State.StartedAt}} llama", "alice") == started
    if tool == "toolbox":
        pause(host)
        host.reboot(power_cut=True)
        wait_until(lambda: not leases(host), 120, lambda: call(host, "gpu_info")["summary"])
        assert held(host) == 30


def test_what_llama_swap_runs_in_containers_is_its_own(fresh):
    host = fresh("nvidia-1")
    host.load_image("python", "docker", "carol")
    options = f"--gpus all --network host {MOUNTS} localhost/python"
    host.run(f"docker run -d --name node {options} sleep 9999", "carol")
    anew = f"docker rm -f kept; docker create --name kept {options} {VLLM} --port ${{PORT}}"
    models = {
        "entered": {"cmd": f"docker exec node {VLLM} --port ${{PORT}}"},
        "attached": {"cmd": f"sh -c '{anew}; exec docker start -a kept'"},
        "unnamed": {"cmd": f"docker run --rm {options} {VLLM} --port ${{PORT}}"},
    }
    for port, (name, model) in enumerate(models.items(), 8080):
        host.write(f"{name}.json", json.dumps({"models": {name: model}}), "carol")
        host.unit(name, f"{SERVERS}/llama-swap --config {name}.json --listen :{port}", "carol")
        await_health(host, port, path=f"/upstream/{name}/health")
    result = borrow(host, ["unit"] * 3, user="carol")
    assert [item["held_bytes"] for item in result["paused"]] == [10 * GIB] * 3
    assert len(host.out("docker ps -aq").split()) == 3


def test_compose_in_a_unit_and_a_client_at_a_prompt_own_their_containers(fresh):
    host = fresh("nvidia-1")
    image = host.load_image("python", "docker", "carol")
    gpu = {"resources": {"reservations": {"devices": [{"driver": "nvidia", "capabilities": ["gpu"], "count": "all"}]}}}
    mounts = [f"{path}:{path}:ro" for path in (SERVERS, "/opt/lab/sim")]
    llm = {"image": image, "command": VLLM, "deploy": gpu, "volumes": mounts, "environment": ["SIMGPU_MEMORY=@0=10G"]}
    services = {f"llm{port}": {**llm, "ports": [f"{port}:8000"]} for port in (8001, 8002)}
    host.write("stack/compose.yml", json.dumps({"services": services}), "carol")
    unit = "[Service]\nWorkingDirectory=%h/stack\nExecStart=docker compose up\nExecStop=docker compose down\n"
    host.unit("stack", unit + "Restart=always\n", "carol")
    type_in_tmux(host, "llm", f"docker run -it --rm --gpus all {MOUNTS} -p 8003:8000 {image} {VLLM}", user="carol")
    await_health(host, 8001, 8002, 8003)
    borrow(host, ["process", "unit"], user="carol")
    assert all(host.http(f"localhost:{port}/health") for port in (8001, 8002, 8003))


def test_a_container_that_its_units_stop_left_half_removed_does_not_block_the_start(fresh):
    host = fresh("nvidia-1")
    image = host.load_image("python", "podman", "alice")
    command = f"podman run --rm --name llm --device nvidia.com/gpu=all {MOUNTS} --network host {image} {VLLM}"
    # With TERM, podman's clean-up loses this race only now and then.
    host.unit("llm", f"[Service]\nExecStart={command}\nKillSignal=SIGKILL\n", "alice")
    await_health(host, 8000)
    pause(host, method="stop", grace=1)
    assert not host.ok("podman container exists llm", "alice")
    assert restore(host)[0]["healthy"]


def test_a_server_that_only_root_can_read_is_left_with_the_item_that_would_pause_it(fresh):
    host = fresh("gb10")
    host.load_image("python", "docker", "carol")
    host.run(f"docker run -d --rm --name node --gpus all --network host {MOUNTS} localhost/python sleep 9999", "carol")
    host.run(f"docker exec -d node {VLLM}", "carol")
    await_health(host, 8000)
    (why,) = whys(pause(host, user="carol")).values()
    assert 'servers: [auto, {port: 8000, stop: "A COMMAND", start: "A COMMAND"}]' in why
    item = {"port": 8000, "stop": "docker exec node killall vllm", "start": f"docker exec -d node {VLLM}"}
    borrow(host, ["command"], user="carol", servers=["auto", item])
    borrow(host, ["process"], user="root")
