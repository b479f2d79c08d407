# SPDX-License-Identifier: GPL-3.0-or-later
"""The real llama-server and the real Ollama, with clients."""

import json
import time
from datetime import datetime

import pytest
from lab import wait_until
from lab.llm import PRELOAD, TINY, await_health, call, held, hows, leases, llama, pause, restore, warnings

OLLAMA = "localhost:11434"
# Streams an answer, knocks until the server has gone and is back, and streams another. It asks nothing while the server
# is about to be stopped: a request that arrives after the last look is not in flight yet, and docs/pausing.md says so.
CLIENT = """
import json, socket, sys, time, urllib.parse, urllib.request
url, body = sys.argv[1], sys.argv[2].encode()

def stream():
    answer = urllib.request.urlopen(urllib.request.Request(url, body, {"Content-Type": "application/json"}))
    print("began", flush=True)
    try:
        last = answer.read().strip().split(b"\\n")[-1]
    except Exception as error:
        last = repr(error).encode()
    print("whole" if b'"stop":true' in last or b'"done":true' in last else f"cut {last}", flush=True)

def listens():
    with socket.socket() as knock:
        return knock.connect_ex(("127.0.0.1", urllib.parse.urlsplit(url).port)) == 0

stream()
while listens():
    time.sleep(0.1)
print("down", flush=True)
while True:
    try:
        sys.exit(stream())
    except OSError:
        time.sleep(0.2)
"""


def start_ollama(host, user):
    """As its installer does it, if `user` is root: a system unit with an account of its own."""
    account = "User=bob\n" if user == "root" else ""
    settings = f"Environment={PRELOAD} SIMGPU_MEMORY=0=20G OLLAMA_NO_CLOUD=1\nRestart=always\n{account}"
    host.unit("ollama", f"[Service]\nExecStart={host.out('which ollama')} serve\n{settings}", user)
    await_health(host, 11434, path="/")
    for name in ("tiny", "embed"):
        host.write(f"{name}.modelfile", f"FROM /opt/lab/models/{name}.gguf\nPARAMETER num_thread 1\n", "alice")
        host.run(f"ollama create {name} -f {name}.modelfile", "alice")


def loaded(host):
    """Each model's context size, and its hours to live."""
    return {
        row["name"]: (
            row["context_length"],
            round((datetime.fromisoformat(row["expires_at"]).timestamp() - time.time()) / 3600),
        )
        for row in host.http(f"{OLLAMA}/api/ps").json()["models"]
    }


def three_borrows(host, url, body, check, methods=("auto",) * 3):
    host.write("client.py", CLIENT, "alice")
    results = []
    for method in methods:
        client = host.spawn(["python3", "client.py", url, json.dumps(body)], "alice")
        wait_until(lambda client=client: "began" in client.output(), what=client.output)
        results.append(pause(host, method=method))
        wait_until(lambda client=client: "down" in client.output(), what=client.output)
        assert [item["healthy"] for item in restore(host)] == [True]
        wait_until(lambda client=client: not client.alive(), what=client.output)
        assert client.output().splitlines() == ["began", "whole", "down", "began", "whole"]
        check()
    return results


@pytest.mark.parametrize("mode", ["single", "router"])
def test_llama_server_goes_through_three_borrows_and_loses_no_request(fresh, mode):
    host = fresh("nvidia-1")
    host.spawn(
        llama(8080, model=f"-m {TINY}" if mode == "single" else "--models-dir /opt/lab/models", context=2048), "alice"
    )
    await_health(host, 8080)
    if mode == "router":
        assert host.http("localhost:8080/completion", {"model": "tiny2", "prompt": "hi", "n_predict": 1})

    def same_models():
        if mode == "router":
            rows = host.http("localhost:8080/models").json()["data"]
            assert {row["id"] for row in rows if row["status"]["value"] == "loaded"} == {"tiny", "tiny2"}

    body = {"model": "tiny", "prompt": "hi", "n_predict": 1200, "ignore_eos": True, "stream": True}
    results = three_borrows(host, "http://localhost:8080/completion", body, same_models)
    assert [hows(result) for result in results] == [{"llama-server": "stopped"}] * 3
    assert any(result["paused"][0]["busy"] for result in results)


def test_ollama_goes_through_three_borrows_and_keeps_context_and_keep_alive(fresh):
    host = fresh("nvidia-1")
    start_ollama(host, "alice")
    options = {"num_ctx": 2048, "num_predict": 1200, "temperature": 20}
    body = {"model": "tiny", "prompt": "hi", "raw": True, "options": options}
    # Ollama breaks off an answer that repeats one token, as this model's often do. Which seeds avoid that can depend
    # on the processor's arithmetic.
    for options["seed"] in range(1, 20):
        if '"done":true' in host.http(f"{OLLAMA}/api/generate", body).stdout:
            break
    assert host.http(f"{OLLAMA}/api/generate", {"model": "tiny", "keep_alive": -1, "options": options})
    assert host.http(f"{OLLAMA}/api/embed", {"model": "embed", "keep_alive": "5h", "options": {"num_ctx": 256}})
    before = loaded(host)
    assert before["embed:latest"] == (256, 5)

    def same_models():
        now = loaded(host)
        assert (now["embed:latest"], now["tiny:latest"][0]) == ((256, 5), 2048)
        assert now["tiny:latest"][1] > 1e6

    results = three_borrows(host, f"http://{OLLAMA}/api/generate", body, same_models, ("auto", "stop", "auto"))
    assert [hows(result) for result in results] == [{"ollama": "stopped"}] * 3


def test_an_ollama_that_we_may_not_stop_is_unloaded_and_unloaded_again(fresh):
    host = fresh("nvidia-1")
    start_ollama(host, "root")
    assert host.http(f"{OLLAMA}/api/generate", {"model": "tiny", "keep_alive": "3h", "options": {"num_ctx": 1024}})
    result = pause(host, need="70G")
    assert (hows(result), result["paused"][0]["can_reload"], held(host)) == ({"ollama": "unloaded"}, True, 0)
    assert "only root may stop a system unit" in result["summary"]
    assert not pause(host, need="70G")["changed"]
    # A second keeper that kept it empty would undo alice's restore, and root could even stop it.
    for user in ("carol", "root"):
        second = pause(host, user=user, need="4G", exclusive=True)
        assert not second["paused"] and "of alice has paused it" in second["summary"]
    assert host.http(f"{OLLAMA}/api/embed", {"model": "embed", "input": "hi", "keep_alive": -1})
    wait_until(lambda: held(host) == 0)
    receipt = call(host, "gpu_lease", state="released")["receipt"]
    assert any("unloaded it again" in warning for warning in receipt["warnings"])
    assert loaded(host) == {"tiny:latest": (1024, 3)}


def test_an_idle_ollama_is_down_with_exclusive_and_otherwise_watched(fresh):
    host = fresh("nvidia-1")
    start_ollama(host, "alice")
    proxy = (
        "[Unit]\nRequires=ollama.service\n[Service]\nExecStart=/usr/lib/systemd/systemd-socket-proxyd 127.0.0.1:11434"
    )
    host.unit("front", proxy, "alice", start=False)
    host.unit("front.socket", "[Socket]\nListenStream=127.0.0.1:11435\n", "alice")
    (entry,) = pause(host, exclusive=True)["paused"]
    assert (entry["name"], entry["also_stopped"]) == ("ollama.service", ["front.socket"])
    assert not host.http("localhost:11435/")
    assert not host.active("ollama", "alice")
    restore(host)

    token = call(host, "gpu_lease")["token"]
    result = pause(host, token=token)
    assert (result["changed"], result["paused"]) == (False, [])
    assert "ollama.service is idle and was left up" in warnings(result)
    assert host.http("localhost:11435/api/generate", {"model": "tiny"})
    receipt = call(host, "gpu_lease", state="released", token=token)["receipt"]
    assert any("ollama.service was left up and took 20 GiB" in warning for warning in receipt["warnings"])


def test_a_router_can_be_unloaded_and_a_request_is_cut_off_only_at_the_drain_timeout(fresh):
    host = fresh("nvidia-1")
    router = host.spawn(llama(8080, model="--models-dir /opt/lab/models"), "alice")
    host.unit("single", llama(8081, context=32768), "alice")
    await_health(host, 8080, 8081)
    assert host.http("localhost:8080/completion", {"model": "tiny", "prompt": "hi", "n_predict": 1})
    endless = {"prompt": "hi", "n_predict": 30000, "ignore_eos": True}
    host.spawn(["curl", "localhost:8081/completion", "--json", json.dumps(endless)], "alice")
    wait_until(lambda: host.http("localhost:8081/slots").json()[0]["is_processing"])
    result = pause(host, method="unload")
    assert (hows(result), router.alive(), held(host)) == ({"llama-server": "unloaded"}, True, 30)
    assert "method is unload" in result["left"][0]["why"]
    result = pause(host, servers="single", drain_timeout=1, grace=1)
    assert "single.service was still answering after 1s" in warnings(result)
    assert [item["models"] for item in restore(host)] == [[], ["tiny"]]
    assert held(host) == 60


def test_a_unix_socket_is_reached_and_a_look_wakes_no_sleeper(fresh):
    host = fresh("nvidia-1")
    host.spawn(llama(1, "0=10G") + " --host /home/alice/llm.sock", "alice")
    host.spawn(llama(8081, "0=10G") + " --sleep-idle-seconds 1", "alice")
    await_health(host, 8081)
    wait_until(lambda: host.ok("curl -f --unix-socket /home/alice/llm.sock localhost/health"))
    wait_until(lambda: host.http("localhost:8081/props").json()["is_sleeping"])
    host.spawn(["bash", "-c", "exec 3<>/dev/tcp/127.0.0.1/8081; exec sleep infinity"], "alice")
    assert len(pause(host, check=True)["paused"]) == 2
    assert host.http("localhost:8081/props").json()["is_sleeping"]
    assert len(pause(host, protect={"port": 8081})["paused"]) == 1
    assert [item["healthy"] for item in restore(host)] == [True]
    assert host.http("localhost:8081/props").json()["is_sleeping"]


def test_an_unloaded_ollama_that_is_late_after_a_reboot_is_awaited_and_a_deleted_model_is_named(fresh):
    host = fresh("nvidia-1")
    start_ollama(host, "root")
    assert host.http(f"{OLLAMA}/api/generate", {"model": "tiny", "keep_alive": -1})
    assert host.http(f"{OLLAMA}/api/embed", {"model": "embed", "keep_alive": -1})
    (entry,) = pause(host, need="70G")["paused"]
    deleted, kept = entry["models"]
    host.run(f"ollama rm {deleted}", "alice")
    # It is late by more than a server gets that nothing is about to start.
    late = "[Service]\nExecStartPre=sleep 9\n[Install]\nWantedBy=multi-user.target\n"
    host.run("cat >>/etc/systemd/system/ollama.service", stdin=late)
    host.systemctl("enable ollama")
    (record,) = leases(host)
    host.reboot(power_cut=True)
    wait_until(lambda: not host.exists(record) or host.ok(["grep", '"error"', record]))
    assert not host.exists(record), "the keeper gave up on its first try"
    receipt = json.loads(host.read(record.replace("record.json", "receipt.json")))
    assert [(item["healthy"], item["models"]) for item in receipt["paused"]] == [(True, [kept])]
    assert list(loaded(host)) == [kept]
    assert any(f"The model {deleted} of ollama.service is not back" in warning for warning in receipt["warnings"])

    pause(host, need="70G", health_timeout="1s")
    host.systemctl("stop ollama")
    result = call(host, "gpu_lease", state="released")
    assert (result["reason"], "It ended during the lease" in result["msg"]) == ("restore_failed", True)


def test_llama_cpp_python_finishes_its_streamed_answer_and_returns(fresh):
    host = fresh("nvidia-1")
    server = f"/opt/lab/llama-cpp-python/bin/python -m llama_cpp.server --model {TINY} --n_ctx 2048 --n_threads 1"
    host.write("site/sitecustomize.py", "import simgpu\nmemory = simgpu.take('0=30G')\n", "alice")
    host.spawn(f"env PYTHONPATH=/home/alice/site:/opt/lab/sim {server} --port 8001", "alice")
    await_health(host, 8001, path="/v1/models")
    body = {"prompt": "hi", "max_tokens": 600, "temperature": 0, "stream": True}
    client = host.spawn(["curl", "-sN", "localhost:8001/v1/completions", "--json", json.dumps(body)], "alice")
    wait_until(lambda: "data:" in client.output())
    result = pause(host)
    assert (hows(result), warnings(result), held(host)) == ({"llama-cpp-python": "stopped"}, "", 0)
    wait_until(lambda: not client.alive())
    assert '"finish_reason":"length"' in client.output().replace(" ", "")
    assert [item["healthy"] for item in restore(host)] == [True]
    assert host.http("localhost:8001/v1/completions", {"prompt": "hi", "max_tokens": 1})
    assert held(host) == 30
