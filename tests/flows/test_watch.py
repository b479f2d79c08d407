# SPDX-License-Identifier: GPL-3.0-or-later
"""A paused server that comes back during the lease."""

import urllib.request
from pathlib import Path

import pytest

from flows.host import JOB, alive, kill, parent_of, wait_until


def borrow(host, command=None, **pause):
    """Returns a function that reads the job's log."""
    token = host.call("lease", devices=0)["token"]
    assert host.call("pause", token=token, **pause)["paused"]
    return Path(host.call("process", token=token, state="started", command=command or JOB)["log_path"]).read_text


def said(log, text, times=1):
    wait_until(lambda: log().count(text) >= times, lambda: f"{text!r} in {log()!r}")


def start_again(host, command="vllm serve m --port 8000", memory="0=30G", **env):
    """Unlike host.server, it does not wait for a port that may be closed again at once."""
    simulator = Path(__file__).parents[1] / "lab/sim"
    return host.spawn(command, PYTHONPATH=simulator, SIMGPU_MEMORY=memory, **env)


def release(host, **options):
    return host.call("lease", state="released", **options)["receipt"]


def test_a_server_that_returns_is_named_in_the_log_the_status_and_the_receipt(host):
    server = host.server()
    log = borrow(host)
    (pid,) = host.server().pids()
    said(log, f"has come back, as pid {pid}. It is left up: set exclusive")
    status = host.call("info")["summary"]
    assert "should be paused, but has come back" in status and " is paused." not in status
    receipt = release(host)
    assert f"came back during the lease, as pid {pid}" in receipt["warnings"][0]
    assert (receipt["paused"][0]["came_back"], server.pids()) == (1, [pid])
    assert receipt["suggested_need"] is None


def test_under_exclusive_it_is_paused_again_until_the_keeper_gives_up(host):
    server = host.server()
    log = borrow(host, exclusive=True)
    for times in range(1, 6):
        pid = start_again(host)
        said(log, "is paused again.", times)
        assert not alive(pid)
    pid = start_again(host)
    said(log, "It is left up: something keeps starting it")
    warning = release(host)["warnings"][0]
    assert "6 times" in warning and "paused again 5 times" in warning
    assert server.pids() == [pid]


def test_a_wrapper_that_becomes_the_server_later_is_seen(host):
    host.server()
    log = borrow(host, exclusive=True)
    (host.folder / "late.sh").write_text("sleep 2.5; exec vllm serve m --port 8000")
    pid = start_again(host, "sh late.sh")
    said(log, "is paused again.")
    assert not alive(pid)


def test_a_program_that_is_not_recognised_is_known_by_its_command(host):
    host.spawn("simgpu hold 0=30G --name mine")
    wait_until(lambda: host.held() == 30)
    log = borrow(host, exclusive=True, servers=["mine"])
    other = host.holder("0=1G")
    pid = host.spawn("simgpu hold 0=30G --name mine")
    said(log, "is paused again.")
    assert not alive(pid) and alive(other)


def test_a_return_before_the_job_opens_its_log_and_a_new_keeper_sees_what_it_missed(host):
    host.server()
    token = host.call("lease", devices=0)["token"]
    host.call("pause", token=token)
    host.kill_keeper()
    host.server()
    host.call("lease", token=token)
    wait_until(lambda: "has come back" in host.call("info")["summary"])
    log = Path(host.start_job(token=token)["log_path"]).read_text()
    assert log.startswith("gpulease: vllm") and "came back" in log


def witness(host, log):
    """A second paused server returns and is named, so the keeper has looked at all that started before it."""
    start_again(host, "vllm serve m --port 8009", "0=1G")
    said(log, "is paused again.")
    assert log().count("has come back") == 1


def test_our_own_job_is_not_a_return(host):
    server = host.server()
    host.server("0=1G", 8009)
    job = "env -u GPULEASE_ID SIMGPU_MEMORY=0=30G PYTHONPATH={} vllm serve m --port 8000"
    log = borrow(host, job.format(Path(__file__).parents[1] / "lab/sim"), exclusive=True)
    wait_until(server.healthy)
    witness(host, log)
    assert server.healthy()


def test_a_server_on_another_port_is_not_a_return(host):
    host.server()
    host.server("0=1G", 8009)
    log = borrow(host, exclusive=True)
    other = host.server("1=30G", 8001)
    witness(host, log)
    assert other.healthy()


def test_another_leases_restore_is_not_a_return(host):
    server = host.server("1=30G")
    host.call("pause", lease="other", devices=1)
    host.kill_keeper("other")
    host.server("0=30G")
    host.server("0=1G", 8009)
    log = borrow(host, exclusive=True)
    assert release(host, lease="other")["paused"][0]["healthy"]
    witness(host, log)
    assert server.healthy()


def test_another_command_on_its_port_is_stopped_only_on_the_leases_devices(host):
    host.server()
    log = borrow(host, exclusive=True)
    (elsewhere,) = host.server("1=30G", command="vllm serve other").pids()
    said(log, "It is left up: its command differs")
    kill(elsewhere)
    here = start_again(host, "vllm serve other --port 8000")
    said(log, "is paused again.")
    assert not alive(here)


def test_a_server_that_was_put_to_sleep_and_is_restarted_is_put_to_sleep_again(host):
    command, env = "vllm serve m --enable-sleep-mode", {"VLLM_SERVER_DEV_MODE": 1}
    server = host.server(command=command, **env)
    log = borrow(host, exclusive=True, need="60G")
    assert host.steps()[1]["kind"] == "models"
    kill(*server.pids())
    host.server(command=command, **env)
    said(log, "is paused again.")
    assert host.held() < 5
    release(host)
    assert host.held() == 30


def test_a_stop_that_the_keeper_did_not_finish_is_finished_before_the_restore(host):
    server = host.server()
    log = borrow(host, exclusive=True, grace="5s")
    # The trap covers its start, and the fault covers the time after it has set a handler of its own.
    pid = start_again(host, "sh -c \"trap '' TERM; exec vllm serve m --port 8000\"", STANDIN_FAULT="ignores-term")
    wait_until(lambda: '"stopping"' in (host.lease_folder() / "returns.watch").read_text(), log)
    keeper = host.daemon()
    children = Path(f"/proc/{keeper}/task/{keeper}/children").read_text().split()
    for doomed in (keeper, *map(int, children)):
        kill(doomed)
    assert alive(pid) and parent_of(pid) == 1
    assert release(host)["paused"][0]["pid"] != pid
    assert not alive(pid) and server.healthy()


@pytest.mark.parametrize(
    ("command", "wake", "exclusive"),
    [
        ("vllm serve m --enable-sleep-mode", "/wake_up", False),
        ("sglang serve --enable-memory-saver --enable-weights-cpu-backup", "/resume_memory_occupation", True),
    ],
)
def test_a_sleeping_server_that_is_woken_is_named_and_under_exclusive_paused_again(host, command, wake, exclusive):
    server = host.server(command=f"{command} --admin-api-key boss", VLLM_SERVER_DEV_MODE=1)
    log = borrow(host, exclusive=exclusive)
    request = urllib.request.Request(f"http://127.0.0.1:8000{wake}", b"{}", {"Authorization": "Bearer boss"})
    urllib.request.urlopen(request).close()
    said(log, "came back during the lease: it was woken")
    wait_until(lambda: (host.held() < 5) == exclusive)
    receipt = release(host)
    assert (len(receipt["warnings"]), server.healthy(), host.held() >= 30) == (1, True, True)
    assert receipt["paused"][0]["came_back"] == 1


def test_a_server_that_is_woken_just_before_the_release_has_come_back_too(host):
    server = host.server(command="vllm serve m --enable-sleep-mode", VLLM_SERVER_DEV_MODE=1)
    host.call("pause", devices=0)
    server.ask("/wake_up", {})
    receipt = host.call("lease", state="released")["receipt"]
    assert receipt["paused"][0]["came_back"] == 1
    assert "came back during the lease" in receipt["warnings"][0]
