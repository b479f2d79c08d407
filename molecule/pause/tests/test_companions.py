# SPDX-License-Identifier: GPL-3.0-or-later
"""What goes down with a container comes back with it, also after a prune."""

import pytest
from lab.llm import SERVERS, await_health, held, llama, pause, restore, warnings, whys

MOUNTS = f"-v {SERVERS}:{SERVERS}:ro -v /opt/lab/sim:/opt/lab/sim:ro -e SIMGPU_MEMORY=@0=10G"
GPU = {"podman": "--device nvidia.com/gpu=all", "docker": "--gpus all"}
UI = "--stop-signal KILL --network container:llm localhost/python python3 -m http.server"


def described(host, engine, user):
    """What makes the two containers what they are."""
    found = []
    for facts in host.run(f"{engine} inspect llm ui", user).json():
        config, settings = facts["Config"], facts["HostConfig"]
        mounts = sorted((mount["Destination"], mount["Source"], mount["RW"]) for mount in facts["Mounts"])
        variables = sorted(entry for entry in config["Env"] if not entry.startswith("HOSTNAME="))
        networks = sorted(facts["NetworkSettings"].get("Networks") or ())
        found += [facts["Name"], mounts, variables, config["Labels"], config["Cmd"], networks]
        found += [settings["PortBindings"], settings["RestartPolicy"], facts["State"]["Running"]]
    return found


@pytest.mark.parametrize(("engine", "user"), [("docker", "carol"), ("podman", "alice")])
def test_a_side_car_returns_and_both_are_made_again_after_a_prune(fresh, engine, user):
    host = fresh("nvidia-1")
    host.load_image("python", engine, user)
    host.run(f"mkdir data; echo KEY=sesame >env; {engine} network create ai", user)
    options = f"{GPU[engine]} {MOUNTS} -v ./data:/data -v /cache --env-file env -l owner=me --network ai"
    options += " --restart unless-stopped -p 8001:8000 -p 3000:3000"
    host.run(f"{engine} run -dit --name llm {options} localhost/python {SERVERS}/vllm serve m", user)
    host.run(f"{engine} run -d --name ui {UI} 3000 && {engine} exec llm touch /cache/kept; rm env", user)
    await_health(host, 8001)
    await_health(host, 3000, path="/")
    before = described(host, engine, user)
    prune = f"{engine} container prune -f || {engine} container prune -f; {engine} network prune -f"  # podman takes two
    for meanwhile in ("true", prune):
        assert pause(host, user=user)["paused"][0]["also_stopped"] == ["container ui"]
        host.run(meanwhile, user)
        result = pause(host, user=user, state="restored")
        assert ("writable layer" in warnings(result)) == (meanwhile != "true")
        assert (result["restored"][0]["healthy"], held(host)) == (True, 10)
        await_health(host, 3000, path="/")
        assert described(host, engine, user) == before
    assert host.ok(f"{engine} exec llm test -e /cache/kept", user)
    host.run(f"{engine} run -d --rm --name fleeting {UI} 3001", user)
    assert "would cut off the container fleeting" in whys(pause(host, user=user))["container llm"]


def test_exclusive_stops_a_socket_whose_proxy_would_start_a_dormant_server(fresh):
    host = fresh("nvidia-1")
    host.write("serve.sh", f"#!/bin/sh\nexec {llama(8001)}\n", "alice", mode=0o755)
    ready = "ExecStartPost=sh -c 'until curl -sf localhost:8001/health; do sleep .2; done'"
    host.unit("llm", f"[Service]\nExecStart=%h/serve.sh\n{ready}\n", "alice", start=False)
    proxy = "[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd 127.0.0.1:8001\n"
    host.unit("api", f"[Unit]\nRequires=llm.service api.socket\nAfter=llm.service\n{proxy}", "alice", start=False)
    host.unit("api.socket", "[Socket]\nListenStream=127.0.0.1:8000\n", "alice")
    assert pause(host, exclusive=True)["paused"][0]["also_stopped"] == ["api.socket"]
    assert not host.http("localhost:8000/health")
    restore(host)
    assert held(host) == 0
    assert host.http("localhost:8000/health")
