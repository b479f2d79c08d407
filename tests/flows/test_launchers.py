# SPDX-License-Identifier: GPL-3.0-or-later
"""A server belongs to the live program that launched it."""

import os
import pty
import shutil
import sys

import lab
import pytest

from flows.host import Server, alive, parent_of, pids_with, wait_until

SIM = lab.REPO / "tests/lab/sim"


def restore(host):
    return host.call("pause", state="restored")["restored"]


def script(host, text):
    """Runs it by hand. It must start a server on port 8000."""
    (host.folder / "start.sh").write_text(text)
    pid = host.spawn("bash start.sh", PYTHONPATH=SIM, SIMGPU_MEMORY="0=30G")
    wait_until(Server(8000, host.folder).healthy)
    return pid


def manager(host):
    shutil.copy(lab.REPO / "tests/lab/programs/manager.py", host.folder / "modeld.py")
    (host.folder / "model").write_text("vllm serve m --port 8000")
    pid = host.spawn(f"{sys.executable} modeld.py 13305 model", PYTHONPATH=SIM, SIMGPU_MEMORY="0=30G")
    wait_until(lambda: Server(13305, host.folder).ask("/load")[0])
    wait_until(Server(8000, host.folder).healthy)
    return pid


@pytest.mark.parametrize(
    "text",
    [
        "until false; do vllm serve m --port 8000; sleep 0.1; done",
        "vllm serve m --port 8000 2>&1 | tee -a llm.log; touch went-on",
        'export PATH=$(mktemp -d "$PWD/env.XXXX"):$PATH; trap \'rm -r "${PATH%%:*}"\' EXIT\n'
        'cp "$(command -v vllm)" "$(dirname "$(command -v vllm)")/standin.py" "${PATH%%:*}"; vllm serve m --port 8000',
    ],
    ids=["a loop", "a pipeline", "a folder that goes with it"],
)
def test_a_script_is_stopped_with_its_server_and_is_what_returns(host, text):
    first, server = script(host, text), Server(8000, host.folder)
    for _borrow in range(2):
        assert host.call("pause")["paused"][0]["also_stopped"] == ["bash"]
        assert (host.held(), alive(first), pids_with("start.sh")) == (0, False, [])
        (back,) = restore(host)
        assert (back["healthy"], server.pids(), host.held()) == (True, [back["pid"]], 30)
        assert parent_of(back["pid"]) in pids_with("start.sh")
    assert not (host.folder / "went-on").exists()


@pytest.mark.parametrize("command", ["bash bin/start.sh", "bash -c 'cd bin; cd ../work; . ../bin/serve.sh'"])
def test_a_launcher_that_changed_its_folder_is_run_again_from_where_it_began(host, command):
    for name in ("bin", "work"):
        (host.folder / name).mkdir()
    (host.folder / "bin/serve.sh").write_text("vllm serve m --port 8000; true")
    (host.folder / "bin/start.sh").write_text("cd work || exit; . ../bin/serve.sh")
    host.spawn(command, PYTHONPATH=SIM, SIMGPU_MEMORY="0=30G")
    wait_until(Server(8000, host.folder).healthy)
    assert host.call("pause")["changed"]
    result = host.call("pause", state="restored")
    pid = result["restored"][0]["pid"]
    assert (os.readlink(f"/proc/{pid}/cwd"), parent_of(pid) != 1) == (str(host.folder / "work"), True)


def test_a_server_returns_by_itself_if_its_script_fails_the_second_time(host):
    script(host, "set -e; mkdir once; vllm serve m --port 8000; true")
    host.call("pause")
    result = host.call("pause", state="restored")
    assert (result["restored"][0]["healthy"], len(Server(8000, host.folder).pids())) == (True, 1)
    assert "bash exited when it was run again" in " ".join(result["warnings"])


def test_a_web_ui_and_a_second_server_from_the_same_script_return_with_it(host):
    ui = f"(sleep 0.5; exec {sys.executable} -m http.server 3000) &"
    script(host, f"{ui}\nvllm serve m --port 8001 &\nvllm serve m --port 8000 &\nwait")
    wait_until(lambda: Server(3000, host.folder).listening() and host.held() == 60)
    wait_until(Server(8001, host.folder).healthy)
    for port, other in ((8000, 8001), (8001, 8000)):
        (left,) = host.call("pause", method="stop", servers=[{"port": port}])["left"]
        assert f"(pid {Server(other, host.folder).pids()[0]}), which is not in servers" in left["why"]
    whys = [host.call("pause", protect=[{"port": port}])["left"][0]["why"] for port in (8000, 8001)]
    assert sorted(why.split(" with ")[0] for why in whys) == ["it is protected", "it would stop together"]
    (paused,) = host.call("pause")["paused"]
    assert [name.split(" (")[0] for name in paused["also_stopped"]] == ["bash", "vllm", "port 3000"]
    assert not Server(3000, host.folder).listening()
    assert restore(host)[0]["healthy"]
    assert (Server(3000, host.folder).listening(), host.held()) == (True, 60)


def test_a_scripts_server_that_does_not_return_is_named_with_what_has_its_port(host):
    script(host, "[ -e broken ] || vllm serve m --port 8001 &\nvllm serve m --port 8000 &\nwait")
    wait_until(Server(8001, host.folder).healthy)
    host.call("pause", health_timeout=3)
    (host.folder / "broken").touch()
    squatter = host.spawn(f"{sys.executable} -m http.server 8001")
    wait_until(Server(8001, host.folder).listening)
    said = host.failure("pause", state="restored")["msg"]
    assert "its vllm on port 8001 has not started" in said
    assert f"(pid {squatter}) now has its port, 8001" in said


def test_the_web_ui_of_a_forgotten_server_is_named_as_missing(host):
    script(host, f"{sys.executable} -m http.server 3000 &\nvllm serve m --port 8000")
    wait_until(Server(3000, host.folder).listening)
    name = host.call("pause")["paused"][0]["name"]
    assert [one["port"] for one in host.call("lease", state="released", forget=name)["receipt"]["missing"]] == [3000]


def test_an_item_of_protect_that_names_nothing_is_a_warning(host):
    host.server("0=10G")
    other = host.spawn("sleep 60")
    result = host.call("pause", check=True, protect=["embeder", 8080, "ci-*", "ollama", "sleep", other, {"port": 9}])
    said = [one for one in result["warnings"] if one.startswith("protect: ")]
    assert [one.split("'")[1] for one in said] == ["embeder", "8080", "9"]
    assert "write {port: 8080}" in said[1]


def test_a_script_with_other_work_in_hand_is_left_until_it_is_named(host):
    pid = script(host, "vllm serve m --port 8000 &\nsimgpu hold 0=5G --name evaluation")
    wait_until(lambda: host.held() == 35)
    (left,) = host.call("pause")["left"]
    assert "would end simgpu" in left["why"]
    assert f"servers: [auto, {{pid: {pid}}}]" in left["why"]
    assert host.held() == 35
    host.call("pause", servers=["auto", {"pid": pid}])
    assert host.held() == 0
    restore(host)
    wait_until(lambda: host.held() == 35)


def test_a_manager_keeps_its_server_until_it_is_named_and_is_restored_once_it_is_up(host):
    pid, front, server = manager(host), Server(13305, host.folder), Server(8000, host.folder)
    refused = host.failure("pause", devices=0, need="70G")
    assert "set servers: [auto, {process: modeld.py}]" in refused["msg"]
    assert server.healthy()
    host.call("pause", devices=0, need="70G", servers=["auto", {"process": "modeld.py"}])
    assert (alive(pid), host.held()) == (False, 0)
    result = host.call("pause", state="restored")
    assert result["restored"][0]["healthy"] is None
    assert "modeld.py had not started vllm" in " ".join(result["warnings"])
    assert (front.ask("/"), server.pids()) == ((200, ""), [])


def test_a_server_of_a_ci_job_that_still_runs_is_left(host):
    (host.folder / "step.sh").write_text("vllm serve m --port 8000 & wait")
    host.spawn("bash step.sh", PYTHONPATH=SIM, SIMGPU_MEMORY="0=30G", RUNNER_TRACKING_ID=1)
    wait_until(Server(8000, host.folder).healthy)
    assert "a CI job that is still running" in host.call("pause")["left"][0]["why"]


def test_a_loop_at_a_prompt_is_left_to_bring_its_own_server_back(host):
    shell, terminal = pty.fork()
    if shell == 0:
        os.execve("/bin/bash", ["bash", "--norc"], {**os.environ, "PYTHONPATH": str(SIM), "SIMGPU_MEMORY": "0=30G"})
    os.write(terminal, b"while true; do vllm serve m --port 8000 >/dev/null 2>&1; sleep 4; done\n")
    server = Server(8000, host.folder)
    wait_until(server.healthy)
    assert host.call("pause")["changed"]
    (back,) = restore(host)
    assert (server.pids(), parent_of(back["pid"])) == ([back["pid"]], shell)


def test_a_holder_that_listens_gets_the_item_that_would_pause_it(host):
    host.spawn(f"simgpu hold 0=50G -- {sys.executable} -m http.server 9000")
    wait_until(lambda: Server(9000, host.folder).listening() and host.held() == 50)
    assert "set servers: [auto, {port: 9000}]" in host.failure("pause", devices=0, need="60G")["msg"]
    assert host.call("pause", devices=0, need="60G", servers=["auto", {"port": 9000}])["changed"]
