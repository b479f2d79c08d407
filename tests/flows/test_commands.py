# SPDX-License-Identifier: GPL-3.0-or-later
"""Items of `servers` with their own `stop` and `start`."""

import sys

import lab
import pytest

from flows.host import Server, parent_of, wait_until

VLLM = f"env PYTHONPATH={lab.REPO}/tests/lab/sim SIMGPU_MEMORY=0=50G vllm serve m --port 8000"
OPAQUE = "simgpu hold --pid-file pid 0=50G"


def run(host, start):
    (host.folder / "up.sh").write_text(f"cd {host.folder}; echo start >>calls; {start} & echo $! >pid\n")
    (host.folder / "down.sh").write_text(f"cd {host.folder}; echo stop >>calls; kill $(cat pid)\n")
    host.spawn("sh up.sh")
    wait_until(lambda: host.held() == 50)
    (host.folder / "calls").write_text("")
    return {"stop": f"sh {host.folder}/down.sh", "start": ["sh", f"{host.folder}/up.sh"]}


def calls(host):
    return (host.folder / "calls").read_text().split()


def test_commands_stand_in_for_our_own_way_and_run_once(host):
    item, server = {"port": 8000, **run(host, VLLM)}, Server(8000, host.folder)
    wait_until(server.healthy)
    assert host.call("pause", check=True, servers=[item])["paused"][0]["kind"] == "command"
    assert calls(host) == []
    (paused,) = host.call("pause", devices=0, need="60G", servers=[item])["paused"]
    assert (paused["kind"], paused["held_bytes"], host.held()) == ("command", 50 << 30, 0)
    assert not host.call("pause", servers=[item])["changed"]
    host.kill_keeper()
    assert host.call("lease", state="released")["receipt"]["paused"][0]["healthy"]
    assert (calls(host), len(server.pids())) == (["stop", "start"], 1)


def test_a_start_that_stays_in_the_foreground_is_left_running_by_itself(host):
    item, server = {"kind": "vllm", **run(host, VLLM), "start": f"exec {VLLM}"}, Server(8000, host.folder)
    wait_until(server.healthy)
    host.call("pause", servers=[item])
    assert host.call("pause", state="restored")["restored"][0]["healthy"]
    wait_until(lambda: [parent_of(pid) for pid in server.pids()] == [1])


def test_what_we_cannot_see_is_stopped_only_for_a_need_that_nothing_else_meets(host):
    servers = ["auto", {"name": "renderer", **run(host, OPAQUE)}]
    host.server("0=10G")
    assert [one["server"] for one in host.call("pause", devices=0, need="25G", servers=servers)["paused"]] == ["vllm"]
    assert host.failure("pause", need="1TiB", servers=servers)["reason"] == "not_enough_memory"
    assert calls(host) == []
    paused = host.call("pause", need="60G", servers=servers)["paused"][-1]
    assert (paused["name"], paused["held_bytes"]) == ("renderer", 50 << 30)
    assert [one["healthy"] for one in host.call("pause", state="restored")["restored"]] == [None, True]
    wait_until(lambda: host.held() == 60)


def test_one_that_is_off_is_neither_stopped_nor_started(host):
    item = {"name": "tts", **run(host, OPAQUE), "health_url": "http://localhost:9000/"}
    result = host.call("pause", servers=[item])
    assert (result["changed"], calls(host)) == (False, [])
    assert "taken to be off" in result["left"][0]["why"]


def test_one_that_its_owner_started_meanwhile_is_not_started_again(host):
    item = {"name": "tts", "health_url": "http://localhost:9000/"}
    item.update(run(host, f"simgpu hold 0=50G -- {sys.executable} -m http.server 9000"))
    wait_until(Server(9000, host.folder).listening)
    host.call("pause", servers=[item])
    host.spawn("sh up.sh")
    wait_until(Server(9000, host.folder).listening)
    assert host.call("pause", state="restored")["restored"][0]["healthy"]
    assert calls(host) == ["stop", "start"]


def test_a_stop_that_fails_changes_nothing_and_a_start_that_fails_is_tried_again(host):
    item, server = {"port": 8000, **run(host, VLLM)}, Server(8000, host.folder)
    wait_until(server.healthy)
    failed = host.failure("pause", servers=[{**item, "stop": "echo no way >&2; exit 3"}])
    assert ("no way" in failed["msg"], calls(host), host.open_leases()) == (True, [], [])
    host.call("pause", servers=[{**item, "start": f"test -e {host.folder}/mended && sh {host.folder}/up.sh"}])
    assert "exited with 1" in host.failure("lease", state="released")["msg"]
    (host.folder / "mended").touch()
    assert host.receipt()["paused"][0]["healthy"]


def test_a_stop_that_does_nothing_is_not_called_a_pause_and_fails_no_release(host):
    item = {"name": "tts", "health_url": "http://localhost:9000/", "stop": "true", "start": "false"}
    run(host, f"simgpu hold 0=50G -- {sys.executable} -m http.server 9000")
    wait_until(Server(9000, host.folder).listening)
    result = host.call("pause", grace=0.1, servers=[item, {"name": "renderer", "stop": "true", "start": "true"}])
    assert [one["how"] for one in result["paused"]] == ["told to stop"] * 2
    released = host.call("lease", state="released")
    said = "\n".join(released["receipt"]["warnings"])
    for words in ("tts is still up after its stop command", "up all along", "may make a second copy"):
        assert words in said
    assert "Paused" not in released["summary"]


def test_a_label_whose_stop_ends_a_recognised_server_is_what_brings_it_back(host):
    item, server = {"name": "chat", **run(host, VLLM)}, Server(8000, host.folder)
    wait_until(server.healthy)
    result = host.call("pause", method="stop", servers=["auto", item])
    assert ([one["name"] for one in result["paused"]], result["left"]) == (["chat"], [])
    (warning,) = [one for one in result["warnings"] if "vllm" in one]
    assert "had ended after the stop command of chat" in warning
    host.call("lease", state="released")
    wait_until(server.healthy)
    assert (len(server.pids()), host.held()) == (1, 50)


@pytest.mark.parametrize(
    ("item", "cause"),
    [
        ({"name": "x", "stop": "true"}, "only one of stop and start"),
        ({"stop": "true", "start": "true"}, "also needs a name"),
        ({"name": "x", "stop": "touch stopped", "start": "strat-it now"}, "'strat-it' is not found"),
        ({"name": "x", "stop": "touch stopped", "start": "echo 'a"}, "sh cannot read"),
        ({"name": "x", "stop": "A COMMAND", "start": "A COMMAND"}, "in place of"),
    ],
)
def test_commands_that_cannot_work_are_refused_before_the_stop(host, item, cause):
    failed = host.failure("pause", servers=[item])
    assert (failed["reason"], failed["changed"]) == ("bad_argument", False)
    assert cause in failed["msg"]
