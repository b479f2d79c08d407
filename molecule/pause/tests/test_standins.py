# SPDX-License-Identifier: GPL-3.0-or-later
"""The servers that cannot be installed here, against stand-ins; and servers that misbehave."""

import json

from lab import wait_until
from lab.llm import PRELOAD, SERVERS, TINY, held, hows, listening, pause, restore, standin, warnings

LOG = "/home/alice/requests.log"
SGLANG = "sglang serve --model-path m --enable-memory-saver --enable-weights-cpu-backup --admin-api-key boss"


def start_swap(host, **config):
    model = {"cmd": f"llama-server -m {TINY} --port ${{PORT}} -t 1 -c 512 --offline", "env": [PRELOAD]}
    config = {
        "models": {"usual": model, "org/odd one": model},
        "hooks": {"on_startup": {"preload": ["usual"]}},
        **config,
    }
    host.write("swap.json", json.dumps(config), "alice")
    host.unit("swap", standin("llama-swap --config swap.json --listen :8080", "0=8G", STANDIN_LOG=LOG), "alice")
    wait_until(lambda: held(host) >= 8 and listening(host, 8080))


def test_every_kind_is_recognised_paused_and_restored(fresh):
    host = fresh("nvidia-1")
    start_swap(host)
    for command in (
        "vllm serve m --enable-sleep-mode",
        SGLANG,
        f"python3 {SERVERS}/ComfyUI/main.py",
        "llmster",
        "text-generation-launcher",
        "koboldcpp.py",
    ):
        host.spawn(standin(command, "0=8G", VLLM_SERVER_DEV_MODE=1, STANDIN_LOG=LOG), "alice")
    wait_until(lambda: listening(host, 8000, 30000, 8188, 1234, 3000, 5001))
    assert host.http("localhost:8080/upstream/org/odd%20one/health")
    assert host.http("localhost:8188/prompt", {})
    assert host.http("localhost:1234/api/v1/models/load", {"model": "qwen/small", "context_length": 999})
    wait_until(lambda: held(host) == 56)

    host.write(LOG, "", "alice")
    plan = pause(host, check=True)
    asked = {line.strip() for line in host.read(LOG).splitlines()}
    assert all(line.startswith("GET ") for line in asked)
    assert not [line for line in asked if "upstream" in line or "unload" in line or "/api/ps" in line]
    gentle = {"vllm": "put to sleep", "sglang": "released"}
    stopped = dict.fromkeys(("llama-swap", "comfyui", "lmstudio", "tgi", "koboldcpp"), "stopped")
    assert hows(plan) == {**gentle, **stopped}

    result = pause(host, method="unload")
    assert (hows(result), held(host)) == ({**gentle, "llama-swap": "unloaded", "comfyui": "unloaded"}, 24)
    assert [item["healthy"] for item in restore(host)] == [True] * 4
    assert host.http("localhost:30000/generate", {}).json() == {"text": "ok"}
    assert host.http("localhost:8188/prompt", {})
    wait_until(lambda: held(host) == 56)

    slow = host.spawn(["curl", "-s", "localhost:3000/generate", "--json", '{"seconds": 4}'], "alice")
    wait_until(lambda: "tgi_batch_current_size 1" in host.http("localhost:3000/metrics").stdout or not slow.alive())
    assert (hows(pause(host, through_ansible=True)), held(host)) == (hows(plan), 0)
    wait_until(lambda: not slow.alive())
    assert "generated_text" in slow.output()
    assert not pause(host)["changed"]
    assert [item["healthy"] for item in restore(host)] == [True] * 7
    assert [row["model"] for row in host.http("localhost:8080/running").json()["running"]] == ["org/odd one"]
    (instance,) = host.http("localhost:1234/api/v1/models").json()["models"][0]["loaded_instances"]
    assert (instance["config"]["context_length"], held(host)) == (999, 48)


def test_a_server_that_hangs_talks_nonsense_or_refuses_is_handled_through_its_owner(fresh):
    host = fresh("nvidia-1")
    start_swap(host, apiKeys=["open-sesame"])
    for port, fault in ((8001, "hangs"), (8002, "nonsense")):
        command = f"vllm serve m --enable-sleep-mode --port {port}"
        host.unit(fault, standin(command, "0=8G", VLLM_SERVER_DEV_MODE=1, STANDIN_FAULT=fault), "alice")
    host.unit("locked", standin("sglang serve --enable-memory-saver", "0=8G"), "alice")
    wait_until(lambda: listening(host, 8001, 8002, 30000))
    result = pause(host)
    assert ([item["how"] for item in result["paused"]], held(host)) == (["stopped"] * 4, 0)
    for line in (
        "hangs.service did not answer within 5s",
        "nonsense.service gave an answer that makes no sense",
        "swap.service wants a key",
        "locked.service could not be unloaded: it wants a key",
    ):
        assert line in warnings(result)
    assert {item["name"]: item["healthy"] for item in restore(host)}["hangs.service"] is None


def test_a_key_is_used_and_shown_nowhere(fresh):
    host = fresh("nvidia-1")
    start_swap(host, apiKeys=["open-sesame"])
    play = """
    - hosts: all
      gather_facts: false
      tasks:
        - gpulease.core.llm_pause: {method: unload, servers: [{kind: llama-swap, key: "{{ key }}"}]}
        - gpulease.core.gpu_info: {}
        - gpulease.core.llm_pause: {method: nonsense, servers: [{kind: llama-swap, key: "{{ key }}"}]}
          ignore_errors: true
        - gpulease.core.llm_pause: {servers: [{kind: llama-swap, api_key: "{{ key }}"}]}
          ignore_errors: true
        - gpulease.core.llm_pause: {state: restored}
    """
    run = host.playbook(
        play, {"key": "{{ 'open-' ~ 'sesame' }}"}, args=["-vvv"], env={"ANSIBLE_INJECT_INVOCATION": "1"}
    )
    assert run.rc == 0, run.output
    assert "POST /api/models/unload/usual" in host.read(LOG)
    assert "open-sesame" not in run.output
    logged = host.out("journalctl -q -b -o verbose")
    assert "llama-swap" in logged
    assert "open-sesame" not in logged
    assert not host.ok("grep -r open-sesame /home/alice/.local/state")
    assert held(host) == 8
