# SPDX-License-Identifier: GPL-3.0-or-later
"""Recognising servers, and the adapters against stand-ins on loopback ports."""

import json
import os
import signal
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._servers import ollama, reach, recognise, sockets
from ansible_collections.gpulease.core.plugins.module_utils._servers.api import ServerError, checked_answers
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

    def serve(script, *args, key=None, **env):
        child = start([sys.executable, "-S", SERVERS / script, *args], STANDIN_LOG=tmp_path / "log", **env)
        assert child.stdout.readline().startswith(b"listening")
        api = reach.adapter(recognise.kind_of(child.pid), child.pid, key)
        return reach.connect(api, processes.descendants([child.pid], processes.table()))

    return serve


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
