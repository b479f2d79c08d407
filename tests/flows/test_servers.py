# SPDX-License-Identifier: GPL-3.0-or-later
"""What each kind of server needs in order to be drained, paused and brought back as it was."""

import json
import os
import signal
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from flows.host import SERVERS, Server, kill, pids_with, wait_until

SGLANG = "sglang serve --model-path m --enable-memory-saver --enable-weights-cpu-backup --admin-api-key boss"
COMFYUI = f"python3 {SERVERS}/ComfyUI/main.py"
# A back end of no known kind. It uses no processor while it answers, and keeps a page behind a key.
UNKNOWN = f"""
import sys
sys.path.insert(0, "{SERVERS}")
from standin import Memory, option, route, serve, working
Memory().take()
route("GET", "/health")(lambda request: "ok")
route("GET", "/")(lambda request: (401, "no"))
@route("POST", "/generate")
def generate(request):
    with working(request):
        return "whole"
serve("127.0.0.1", option("--port"))
"""
BACK_ENDS = {
    "unknown": "python3 unknown.py --port ${PORT}",
    "sglang": "sglang serve --port ${PORT}",
    "comfyui_auto": COMFYUI + " --port ${PORT}",
}


def hows(result):
    return [item["how"] for item in result["paused"]]


def restore(host):
    return host.call("pause", state="restored")


def configure(host, models=None, **more):
    models = BACK_ENDS if models is None else models
    config = {
        "models": {
            name: {"cmd": command, "checkEndpoint": "/queue"} if "comfy" in name else {"cmd": command}
            for name, command in models.items()
        },
        "groups": {"all": {"members": list(models), "swap": False}},
        **more,
    }
    (host.folder / "swap.json").write_text(json.dumps(config))


def start_swap(host, *loaded, **config):
    (host.folder / "unknown.py").write_text(UNKNOWN)
    configure(host, **config)
    swap = host.server("0=10G", 8080, "llama-swap --config swap.json --listen 127.0.0.1:8080")
    for name in loaded:
        assert swap.ask(f"/upstream/{name}/")[0] in (401, 404)
    assert running(swap) == sorted(loaded)
    return swap


def running(swap):
    return sorted(row["model"] for row in json.loads(swap.ask("/running")[1])["running"])


def choose_profile(name):
    body = json.dumps({"name": name}).encode()
    urllib.request.urlopen(
        urllib.request.Request("http://127.0.0.1:8080/api/profiles/active", body, method="PUT")
    ).close()


def as_in_the_first_release(host):
    def forget(record):
        for step in record["steps"]:
            step["servers"][0].pop("listener", None)

    host.edit("default", "record.json", forget)


@pytest.mark.parametrize("old_record", [False, True])
def test_sockets_that_open_before_the_http_port_are_not_asked(host, old_record):
    server = host.server(VLLM_RPC_BASE_PATH=host.folder)
    host.call("pause", health_timeout="20s")
    if old_record:
        as_in_the_first_release(host)
    server.fault("loading")
    call = host.start("pause", state="restored")
    wait_until(lambda: host.held() == 30)  # its engine's sockets are open by now
    server.fault(None)
    assert [item["healthy"] for item in call.result()["restored"]] == [True]
    assert "ZEROMQ" not in server.log.read_text()


@pytest.mark.parametrize("old_record", [False, True])
def test_a_port_from_a_file_is_found_among_others_and_asked_again(host, old_record):
    server = Server(14000, host.folder)
    settings = {"STANDIN_FAULT_FILE": server.fault_file, "STANDIN_LOG": server.log, "STANDIN_OTHER_PORT": 9000}
    host.spawn("lemond", STANDIN_PORT=14000, **settings)
    wait_until(server.listening)
    assert host.call("pause", exclusive=True, health_timeout="20s")["warnings"] == []
    if old_record:
        as_in_the_first_release(host)
    server.log.write_text("")
    server.fault("loading")
    call = host.start("pause", state="restored")
    wait_until(lambda: "ZEROMQ" in server.log.read_text() if old_record else Server(9000, host.folder).listening())
    server.fault(None)
    assert [item["healthy"] for item in call.result()["restored"]] == [True]
    assert old_record or "ZEROMQ" not in server.log.read_text()


def test_a_server_that_returns_on_another_port_is_named(host):
    def as_if_it_had_been_elsewhere(record):
        record["steps"][0]["servers"][0]["listener"] = ["127.0.0.1", 7999]

    host.server()
    host.call("pause", health_timeout="4s")
    host.edit("default", "record.json", as_if_it_had_been_elsewhere)
    assert "no longer listens on port 7999, but on 8000" in restore(host)["warnings"][0]


def test_the_profile_returns_before_the_models(host):
    swap = start_swap(host, "sglang", profiles={"work": {"pins": {"coder": "sglang"}}})
    choose_profile("work")
    assert hows(host.call("pause")) == ["stopped"]
    swap.log.write_text("")
    assert restore(host)["restored"][0]["models"] == ["sglang"]
    asked = swap.log.read_text()
    assert asked.index("PUT /api/profiles/active") < asked.index("/upstream/")
    assert swap.ask("/upstream/coder/model_info")[0] == 200


def test_a_profile_that_has_gone_is_named_and_the_models_return(host):
    swap = start_swap(host, "sglang", profiles={"work": {"pins": {}}})
    choose_profile("work")
    host.call("pause")
    configure(host)
    assert "no longer has the profile work" in restore(host)["warnings"][0]
    assert running(swap) == ["sglang"]


@pytest.mark.parametrize(("model", "method"), [("unknown", "stop"), ("sglang", "unload")])
def test_a_request_that_the_proxy_does_not_count_is_drained(host, model, method):
    swap = start_swap(host, model)
    with ThreadPoolExecutor() as pool:
        answer = pool.submit(swap.ask, f"/upstream/{model}/generate", {"seconds": 3})
        wait_until(lambda: "POST /generate" in swap.log.read_text())
        assert host.call("pause", method=method)["warnings"] == []
        assert answer.result()[0] == 200


def test_a_client_that_only_stays_connected_to_the_proxy_is_not_waited_for(host):
    start_swap(host, "unknown", "sglang")
    with urllib.request.urlopen("http://127.0.0.1:8080/api/events"):
        assert host.call("pause", drain_timeout="30s")["warnings"] == []


def test_a_queue_behind_the_proxy_is_drained(host):
    swap = start_swap(host, "comfyui_auto")
    for number in range(2):
        assert swap.ask("/comfyui/prompt", {"seconds": 1.5, "output": f"picture{number}"})[0] == 200
    wait_until(host.held)
    assert hows(host.call("pause")) == ["stopped"]
    assert len(list(host.folder.glob("picture*"))) == 2


def test_each_model_returns_by_itself_and_one_that_cannot_is_named(host):
    swap = start_swap(host, "unknown", "sglang", "comfyui_auto")
    host.call("pause")
    configure(host, {**BACK_ENDS, "sglang": "false"})
    result = restore(host)
    assert result["restored"][0]["models"] == ["unknown", "comfyui_auto"]  # the first answers 401
    (warning,) = result["warnings"]
    assert warning.startswith("The model sglang of llama-swap") and "status 502" in warning
    assert (running(swap), host.open_leases()) == (["comfyui_auto", "unknown"], [])


@pytest.mark.parametrize("method", ["stop", "unload"])
def test_a_managers_models_return_with_their_settings_but_a_deleted_one_is_not_downloaded(host, method):
    installed = host.folder / "installed"
    installed.write_text("small large")
    server = host.server("0=10G", 13305, "lemond", STANDIN_MODELS=installed)
    for name in ("small", "large"):
        server.ask("/api/v1/load", {"model_name": name, "ctx_size": 999, "pinned": True})
    assert [item["server"] for item in host.call("pause", method=method)["paused"]] == ["lemonade"]
    assert host.held() == 0
    installed.write_text("large")
    result = restore(host)
    (row,) = json.loads(server.ask("/api/v1/health")[1])["all_models_loaded"]
    assert (row["model_name"], row["pinned"], row["recipe_options"]) == ("large", True, {"ctx_size": 999})
    assert result["restored"][0]["models"] == ["large"]
    assert "The model small of lemonade" in result["warnings"][0]


def test_an_unloaded_server_that_died_is_started_again_with_its_models(host):
    swap = start_swap(host, "sglang")
    host.call("pause", method="unload")
    kill(*swap.pids())
    receipt = host.call("lease", state="released")["receipt"]
    assert (receipt["paused"][0]["healthy"], running(swap), len(swap.pids())) == (True, ["sglang"], 1)
    assert "ended during the lease, and is started again" in receipt["warnings"][0]


def test_a_server_that_crashes_in_its_unload_stays_empty_until_the_release(host):
    swap = start_swap(host, "sglang")
    (proxy,), back_end = swap.pids(), pids_with("serve")
    swap.fault("stops-late")
    pause = host.start("pause", method="unload", devices=0, need="75G")
    wait_until(lambda: "/unload" in swap.log.read_text())
    os.kill(proxy, signal.SIGSTOP)
    kill(*back_end)
    wait_until(lambda: host.held() == 0)
    kill(proxy)
    swap.fault(None)
    again = host.server("0=10G", 8080, "llama-swap --config swap.json --listen 127.0.0.1:8080")
    result = pause.result()
    assert (result["restored"], host.held(), running(again)) == ([], 0, [])
    assert "Free: 79.2 GiB" in result["summary"]
    assert host.call("lease", state="released")["receipt"]["paused"][0]["models"] == ["sglang"]


def test_an_unloaded_server_that_died_is_not_said_to_run_and_gets_its_models_when_it_does(host):
    swap = start_swap(host, "sglang")
    host.call("pause", method="unload", health_timeout="2s")
    kill(*swap.pids())
    host.edit("default", "record.json", lambda record: record["steps"][0].update(no_stop="it is not ours"))
    failure = host.failure("lease", state="released")
    assert (failure["reason"], "It ended during the lease" in failure["msg"]) == ("restore_failed", True)
    host.server("0=10G", 8080, "llama-swap --config swap.json --listen 127.0.0.1:8080")
    (entry,) = host.receipt()["paused"]
    assert (entry["healthy"], entry["models"], running(swap)) == (True, ["sglang"], ["sglang"])


@pytest.mark.parametrize(
    ("command", "version", "how"),
    [
        ("vllm serve m --enable-sleep-mode", "0.16.0", "stopped"),
        ("vllm serve m --enable-sleep-mode", "0.17.0", "put to sleep"),
        (SGLANG, "0.5.23", "stopped"),
        (SGLANG, "1.0.1", "released"),
    ],
)
def test_only_a_version_that_survives_a_request_is_put_to_sleep(host, command, version, how):
    host.server(command=command, VLLM_SERVER_DEV_MODE=1, STANDIN_VERSION=version)
    if how == "stopped":
        assert "dies of a request" in host.call("pause", method="unload")["left"][0]["why"]
    assert hows(host.call("pause")) == [how]


def test_memory_that_only_the_driver_shows_is_freed_and_freed_again(host):
    server = host.server("0=30G", 8188, COMFYUI)
    server.ask("/prompt", {})
    wait_until(host.held)
    assert (hows(host.call("pause", method="unload")), host.held()) == (["unloaded"], 0)
    server.ask("/prompt", {"output": "picture"})
    wait_until((host.folder / "picture").exists)
    wait_until(lambda: host.held() == 0)
    assert restore(host)["restored"][0]["models"] == []  # the next job loads them


def test_a_queue_that_a_stop_loses_is_named(host):
    server = host.server("0=30G", 8188, COMFYUI)
    for _job in range(3):
        server.ask("/prompt", {"seconds": 3600})
    wait_until(host.held)
    (warning,) = host.call("pause", drain_timeout=1)["warnings"]
    assert "lost its queue: 3 jobs had not finished" in warning
