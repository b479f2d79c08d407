# SPDX-License-Identifier: GPL-3.0-or-later
"""Recognising servers, and the adapters against stand-ins on loopback ports."""

import json
import os
import pty
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.drain import Drain
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause.target import Answer
from ansible_collections.gpulease.core.plugins.module_utils._servers import ollama, reach, recognise, sockets
from ansible_collections.gpulease.core.plugins.module_utils._servers.api import Api, ServerError, checked_answers
from ansible_collections.gpulease.core.plugins.module_utils._servers.drain import Traffic
from ansible_collections.gpulease.core.plugins.module_utils._system import processes
from ansible_collections.gpulease.core.plugins.module_utils._system.clock import wait_for

SERVERS = Path(__file__).parents[2] / "lab/servers"


@pytest.fixture
def start():
    children = []

    def start(argv, executable=None, **env):
        child = subprocess.Popen(
            argv, executable=executable, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True
        )
        children.append(child)
        return child

    yield start
    for child in children:
        with suppress(ProcessLookupError):
            os.killpg(child.pid, signal.SIGKILL)
        child.communicate()


@pytest.fixture
def serve(start, tmp_path):
    """A stand-in on a port of its own choice, and its connected adapter."""
    folder = os.open(tmp_path, os.O_RDONLY)

    def serve(script, *args, key=None, **env):
        env["VLLM_RPC_BASE_PATH"] = f"/proc/{os.getpid()}/fd/{folder}"  # a socket's path must be short
        child = start([sys.executable, "-S", SERVERS / script, *args], STANDIN_LOG=tmp_path / "log", **env)
        assert child.stdout.readline().startswith(b"listening")
        api = reach.adapter(recognise.kind_of(child.pid), child.pid, key)
        return reach.connect(api, processes.descendants([child.pid], processes.table()))

    yield serve
    os.close(folder)


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("/opt/bin/llama-swap -config c.yaml", "llama-swap"),
        ("./llama-server -m a.gguf", "llama-server"),
        ("ollama serve", "ollama"),
        ("/v/bin/python3.12 -u /v/bin/vllm serve m", "vllm"),
        ("python -X dev -m vllm.entrypoints.openai.api_server", "vllm"),
        ("python3 -um sglang.launch_server", "sglang"),
        ("llmster", "lmstudio"),
        ("text-generation-launcher --port 80", "tgi"),
        ("./koboldcpp-linux-x64 a.gguf", "koboldcpp"),
        ("llama serve -hf org/model", "llama-server"),
        ("llama server", "llama-server"),
        ("./llama-server-b7000 -m a.gguf", "llama-server"),
        ("ik_llama-server -m a.gguf", "llama-server"),
        ("/app/bin/com.docker.llama-server -m a.gguf", "llama-server"),
        ("/nix/store/x/bin/.llama-server-wrapped -m a.gguf", "llama-server"),
        ("/nix/store/x/bin/.python3.12-wrapped /nix/store/y/bin/..vllm-wrapped-wrapped serve m", "vllm"),
        ("/nix/store/x/bin/.ollama-wrapped_ serve", "ollama"),
        ("/usr/libexec/platform-python3.6 -s /usr/bin/vllm serve m", "vllm"),
        ("python -m vllm.entrypoints.api_server", "vllm"),
        ("python -m vllm.entrypoints.anthropic.api_server", "vllm"),
        ("python -m vllm.entrypoints.launchers.api_server.entry", "vllm"),
        ("python -m vllm.entrypoints.grpc_server", "vllm"),
        ("python /src/vllm/entrypoints/openai/api_server.py", "vllm"),
        ("python -m sglang_router.launch_server --dp-size 2", "sglang-router"),
        ("sglang::router", "sglang-router"),
        ("llamafile -m a.gguf", "llamafile"),
        ("/usr/bin/ape ./qwen.llamafile --server -p hi", "llamafile"),
        ("/home/a/.ape-1.10 ./llamafile-0.9.3 --port 1", "llamafile"),
        ("python -m llama_cpp.server --model a.gguf", "llama-cpp-python"),
        ("python /v/bin/transformers serve", "transformers"),
        ("/usr/bin/lemond", "lemonade"),
        ("local-ai", "local-ai"),
        ("local-ai run chat", "local-ai"),
        ("./local-ai-v3.0.0-linux-amd64 --address :1", "local-ai"),
        ("python3 /usr/bin/ramalama --store /m daemon run", "ramalama"),
        ("python3 /usr/bin/ramalama serve tiny", "ramalama"),
        ("llama cli -m a.gguf", None),
        ("llama-cli -m a.gguf", None),
        ("./qwen.llamafile --cli", None),
        ("llamafile -m a.gguf -p hi", None),
        ("llamafile-bench", None),
        ("python /v/bin/transformers chat m", None),
        ("python -m vllm.entrypoints.openai.run_batch", None),
        ("python -m vllm.entrypoints.cli.main bench serve", None),
        ("python -m sglang.bench_serving", None),
        ("python llama-server-2.py", None),
        ("lemonade run m", None),
        ("local-ai --debug models install m", None),
        ("python3 /usr/bin/ramalama pull serve", None),
        ("vim qwen.llamafile", None),
        ("vim /src/vllm/entrypoints/openai/api_server.py", None),
        ("uv run --with vllm vllm serve m", None),
        ("podman exec box llama-server -m a.gguf", None),
        ("toolbox run llama serve", None),
        ("ollama runner --model blob", None),
        ("ollama run llama3", None),
        ("vllm bench serve", None),
        ("VLLM::EngineCore", None),
        ("python -m pytest tests/sglang serve", None),
        ("python -c vllm serve", None),
        ("tail -f llama-server", None),
        ("llama-server-notes.sh", None),
        ("python", None),
        ("", None),
    ],
)
def test_command_lines(command, kind):
    assert recognise.kind_of_command(*recognise.program_of(command.split())) == kind


def test_a_worker_belongs_to_its_server_only_while_that_lives(serve, start):
    api = serve("vllm", "serve", "m", "--host", "127.0.0.1", "--port", "0")
    (worker,) = processes.descendants([api.pid], processes.table()) - {api.pid}
    assert (recognise.kind_of(worker), recognise.server_of(worker)) == (None, "vllm")
    by_hand = start(["llama-server"], executable="/bin/cat")
    orphan = start(["llama-server"], executable="/bin/cat", LLAMA_SERVER_ROUTER_PORT="8080")
    assert wait_for(lambda: recognise.server_of(by_hand.pid) and processes.environment(orphan.pid), 30)
    assert recognise.server_of(orphan.pid) is None


@pytest.mark.parametrize(
    ("script", "beside", "kind"),
    [
        ("main.py", "common/tabby_config.py", "tabbyapi"),
        ("start.py", "common/tabby_config.py", "tabbyapi"),
        ("main.py", "common/config.py", None),
    ],
)
def test_a_script_with_a_common_name_is_known_by_what_lies_beside_it(start, tmp_path, script, beside, kind):
    (tmp_path / "common").mkdir()
    (tmp_path / beside).touch()
    (tmp_path / script).write_text("print(flush=True); input()")
    child = start([sys.executable, tmp_path / script])
    child.stdout.readline()
    assert recognise.kind_of(child.pid) == kind


@pytest.mark.parametrize(("option", "kind"), [("--server", "llamafile"), ("--verbose", None)])
def test_a_llamafile_at_a_terminal_is_a_chat_unless_it_was_told_to_serve(start, tmp_path, option, kind):
    master, terminal = pty.openpty()
    (tmp_path / "llamafile").write_text(
        f"import os; os.dup2(os.open('{os.ttyname(terminal)}', os.O_NOCTTY), 0); print(flush=True); os.read(0, 1)"
    )
    child = start([sys.executable, tmp_path / "llamafile", option])
    child.stdout.readline()
    found = recognise.kind_of(child.pid)
    os.close(master)
    os.close(terminal)
    assert found == kind


@pytest.mark.parametrize(
    ("name", "arguments", "path"),
    [
        ("llamafile", [], "/health"),
        ("local-ai", ["run"], "/readyz"),
        ("ramalama", ["daemon", "run"], "/api/ps"),
        ("sglang-router", ["server"], "/readiness"),
        ("transformers", ["serve"], "/health"),
    ],
)
def test_a_plain_server_is_asked_only_for_its_health(serve, tmp_path, name, arguments, path):
    (tmp_path / name).write_text(
        f"import sys; sys.path.append('{SERVERS}'); import standin\n"
        f"standin.route('GET', '{path}')(lambda request: {{'status': 'ready'}}); standin.serve('127.0.0.1', 0)"
    )
    api = serve(tmp_path / name, *arguments)
    api.check_health()
    assert (api.models(), Traffic(api).drain(30)) == (None, True)
    assert (tmp_path / "log").read_text().split() == ["GET", path]


def test_the_unix_socket_that_vllm_was_told_is_found_among_its_engines(serve, tmp_path_factory):
    path = str(tmp_path_factory.mktemp("uds") / "http")
    api = serve("vllm", "serve", "m", "--uds", path)
    assert api.listener.host == path
    api.check_health()


def test_a_kept_connection_is_answering_only_until_the_answer_has_come():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as client:
        ports = {server.getsockname()[1]}
        with server.accept()[0] as peer:
            assert not sockets.is_answering(ports)
            for _request in range(2):
                client.sendall(b"request")
                assert sockets.is_answering(ports)
                peer.sendall(b"answer")
                assert wait_for(lambda: not sockets.is_answering(ports), 30)


class Shelf(Api):
    """Has room for `room` models. Loading `broken` evicts like any other, and then fails."""

    def __init__(self, room):
        self.room, self.loaded = room, []

    def models(self):
        return [{"name": name} for name in self.loaded]

    def load(self, model, timeout):
        del self.loaded[: max(0, len(self.loaded) + 1 - self.room)]
        if model["name"] == "broken":
            raise ServerError("answered with status 500", 500)
        self.loaded.append(model["name"])


def test_a_load_that_fails_does_not_cost_the_model_that_it_evicted():
    outcome = Shelf(1).reload([{"name": "good"}, {"name": "broken"}], 30)
    assert outcome == {"good": None, "broken": "answered with status 500"}


def test_a_model_that_is_evicted_for_good_is_not_reported_as_back():
    shelf = Shelf(1)
    outcome = shelf.reload([{"name": "a"}, {"name": "b"}], 30)
    assert [name for name, why in outcome.items() if not why] == shelf.loaded


@pytest.mark.parametrize(
    ("stopping", "warning"),
    [(True, "ui lost its queue: 3 jobs had not finished after 2m."), (False, "ui still had 3 jobs")],
)
def test_a_queue_that_does_not_drain_is_named(serve, stopping, warning):
    api = serve("ComfyUI/main.py", "--port=0")
    for _job in range(3):
        api.send("POST", "/prompt", {"seconds": 3600})
    drain = Drain(SimpleNamespace(api=api), Answer({}, counts_requests=False), deadline=0)
    assert not drain.last(may_unload=True, unified=False)
    assert drain.warning("ui", 120, stopping).startswith(warning)


def test_only_the_servers_own_socket_is_spoken_to(start):
    with socket.create_server(("127.0.0.1", 0)) as stranger:
        port = stranger.getsockname()[1]
        child = start(["llama-server"], executable="/bin/cat", LLAMA_ARG_PORT=str(port))
        assert wait_for(lambda: processes.environment(child.pid), 30)
        api = reach.connect(reach.adapter("llama-server", child.pid), [child.pid])
        assert (api.expected_port(), api.address) == (port, None)
        with pytest.raises(ServerError, match="no socket"):
            api.check_health()


def test_vllm_drains_sleeps_and_wakes(serve, tmp_path):
    api = serve("vllm", "serve", "m", "--host=127.0.0.1", "--port=0", "--enable-sleep-mode", VLLM_SERVER_DEV_MODE="1")
    assert (api.cannot_unload(False), bool(api.cannot_unload(True))) == (None, True)
    request = threading.Thread(
        target=api.send, args=("POST", "/v1/completions", {"seconds": 0.2}), kwargs={"timeout": 30}
    )
    request.start()
    assert wait_for(lambda: api.busy() or not request.is_alive(), 30)
    assert Traffic(api).drain(30)
    request.join()
    models = api.models()
    api.unload(models, False, 30)
    assert (models, api.models()) == ([{"name": "m"}], [])
    api.resume([], False, 30)  # it was asleep before us
    assert api.models() == []
    api.resume(models, False, 30)
    assert api.models() == models
    assert "POST /sleep?level=1&mode=wait" in (tmp_path / "log").read_text()


def test_sglang_keeps_weights_that_have_no_backup_and_is_never_asked_for_a_token(serve, tmp_path):
    api = serve("sglang", "serve", "--port=0", "--enable-memory-saver", "--api-key=user", "--admin-api-key=admin")
    api.check_health()
    assert api.busy() is False
    api.unload(api.models(), False, 30)
    api.resume(api.models(), False, 30)
    assert json.loads(api.send("POST", "/generate", {}).body) == {"text": "ok"}
    assert "/health" not in (tmp_path / "log").read_text()


def test_llama_swap_wants_its_key_and_its_endless_stream_is_left(serve, tmp_path):
    (tmp_path / "config").write_text(json.dumps({"models": {}, "apiKeys": ["sesame"]}))
    api = serve("llama-swap", "-config", tmp_path / "config", "-listen", "127.0.0.1:0")
    with pytest.raises(ServerError, match="wants a key"):
        api.models()
    api.given_key = "sesame"
    assert api.models() == []
    assert wait_for(lambda: api.busy() is False, 30)


def test_nonsense_is_an_error_and_then_connections_tell(serve):
    api = serve("koboldcpp.py", "--host=127.0.0.1", "--port=0", STANDIN_FAULT="nonsense")
    with pytest.raises(ServerError, match="makes no sense"), checked_answers():
        api.busy()
    traffic = Traffic(api)
    assert traffic.drain(30)
    assert traffic.error
    with socket.create_connection(api.address[:2]):
        assert sockets.has_clients(api.pid, api.listener)


@pytest.mark.parametrize(
    ("expires_at", "seconds"),
    [
        ("2319-04-06T11:06:44.069166535Z", -1),
        ("1970-01-01T02:05:00.5+02:00", 201),
        ("1970-01-01T00:00:10Z", None),
    ],
)
def test_ollamas_keep_alive_comes_from_its_expiry(expires_at, seconds):
    assert ollama.seconds_left(expires_at, 100) == seconds
