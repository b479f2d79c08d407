# SPDX-License-Identifier: GPL-3.0-or-later
"""The real tools that people start servers with work in a host."""

import json

import pytest
from lab import llm, wait_until


@pytest.fixture(scope="module", params=["strix-halo", "nvidia-1"])
def host(fresh_for_module, request):
    return fresh_for_module(request.param)


@pytest.mark.parametrize("tool", ["toolbox", "distrobox"])
def test_a_server_in_a_box_holds_memory_until_the_box_stops(host, tool):
    client = host.spawn(llm.boxed(host, tool, 8080, name=tool), "alice")
    wait_until(lambda: host.http("localhost:8080/health"), what=client.output)
    assert llm.held(host) == 30
    assert "libpod-" in host.read(f"/proc/{llm.pids(host, 'llama-server')[0]}/cgroup")
    host.run(f"podman stop --time 0 {tool}", "alice")
    wait_until(lambda: llm.held(host) == 0)


def test_uv_deletes_its_environment_and_compose_runs_a_service(fresh):
    host = fresh("nvidia-1")
    uv = host.spawn(llm.uv_vllm(host, "serve m --port 8000"), "alice")
    wait_until(lambda: host.http("localhost:8000/health"), what=uv.output)
    python = host.out(f"ps -o args= --ppid {uv.pid}").split()[0]
    assert host.exists(python)
    uv.kill("TERM")
    wait_until(lambda: not host.exists(python) and llm.held(host) == 0)

    image = host.load_image("busybox", "docker", "carol")
    service = {"image": image, "command": "httpd -f -p 80 -h /etc", "ports": ["8001:80"]}
    host.write("web/compose.yml", json.dumps({"services": {"web": service}}), "carol")
    host.run("docker compose up --detach", "carol", cwd="web")
    wait_until(lambda: host.http("localhost:8001/passwd"))
