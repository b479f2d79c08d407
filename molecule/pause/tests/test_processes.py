# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that was started by hand comes back as it was, and once."""

import shlex

from lab import wait_until
from lab.llm import PRELOAD, SERVERS, await_health, call, held, llama, pause, pids, restore, standin, warnings, whys


def facts(host, pid):
    """All that makes the process what it is."""
    links = host.out(f"readlink /proc/{pid}/cwd /proc/{pid}/exe /proc/{pid}/fd/1 /proc/{pid}/fd/2")
    status = host.out(f"grep -E '^(Name|Umask|Uid|Gid|Groups):' /proc/{pid}/status; grep files /proc/{pid}/limits")
    environment = set(host.out(f"cat -v /proc/{pid}/environ").split("^@"))
    return [host.out(f"cat -v /proc/{pid}/cmdline"), links, status, host.out(f"ps -o ni= -p {pid}"), environment]


def test_a_hand_started_server_returns_byte_for_byte_on_three_borrows(fresh):
    host = fresh("nvidia-1")
    host.run("mkdir 'my models' && cd my* && ln -s $(which llama-server) . && cp /opt/lab/models/tiny.gguf .", "alice")
    odd = " ".join(f"--alias {shlex.quote(word)}" for word in ("$HOME", "%h", "a b", "\\d", ""))
    script = (
        f"cd my*; umask 027; ulimit -Sn 777; export {PRELOAD} SIMGPU_MEMORY=0=30G LLAMA_ARG_PORT=8081;"
        "export LLAMA_API_KEY=sesame RUNNER_TRACKING_ID=7 ODD=$'\\xff\\n$x %h';"
        f"exec nice -n 5 ./llama-server -m tiny.gguf -t 1 -c 512 --offline {odd} >>out.log 2>>'err log'"
    )
    server = host.spawn(["bash", "-c", script], "alice")
    await_health(host, 8081)
    expected = facts(host, server.pid)
    expected[-1].remove("RUNNER_TRACKING_ID=7")
    for user in ("alice", "root", "alice"):
        paused = pause(host, user=user)
        assert (paused["paused"][0]["kind"], held(host), warnings(paused)) == ("process", 0, "")
        assert "sesame" not in str(paused)
        (back,) = restore(host, user=user)
        assert (pids(host, "llama-server"), back["healthy"]) == ([back["pid"]], True)
        assert facts(host, back["pid"]) == expected
    wait_until(lambda: host.read("/home/alice/my models/err log").count("server is listening") == 4)
    assert not host.ok("grep -r sesame /home/alice/.local/state/gpulease /var/lib/gpulease")
    host.run("rm -r /home/alice/.local/state/gpulease /var/lib/gpulease")
    assert host.http("localhost:8081/health")


def test_scripts_terminals_and_replaced_programs_all_have_an_answer(fresh):
    host = fresh("nvidia-1")
    host.run("cp /usr/bin/sleep upgraded; cp /usr/bin/sleep deleted", "alice")
    upgraded, deleted = (host.spawn(f"./{name} infinity", "alice") for name in ("upgraded", "deleted"))
    script = host.spawn(standin("vllm serve m", "0=10G").replace(SERVERS, "."), "alice", cwd=SERVERS)
    piped = f"{llama(8081, '0=10G')} 2>&1 | cat"
    host.spawn(["bash", "-c", piped], "alice", terminal=True)
    await_health(host, 8000, 8081)
    host.run("rm upgraded deleted; cp /usr/bin/sleep upgraded", "alice")
    expected = facts(host, script.pid)
    result = pause(host, servers=["auto", upgraded.pid, deleted.pid])
    assert "is gone, so it could not be started again" in whys(result)[f"deleted (pid {deleted.pid})"]
    assert "has been replaced since it started" in warnings(result)
    assert (deleted.alive(), upgraded.alive(), held(host)) == (True, False, 0)
    receipt = call(host, "gpu_lease", state="released")["receipt"]
    assert any("journalctl --user -u gpulease-server-" in warning for warning in receipt["warnings"])
    assert (len(pids(host, "upgraded")), held(host)) == (1, 20)
    assert facts(host, *pids(host, "vllm")) == expected


def test_an_instance_that_the_owner_started_meanwhile_counts_as_restored(fresh):
    host = fresh("nvidia-1")
    host.spawn(llama(8081, "0=10G"), "alice")
    host.unit("llm", llama(8082, "0=10G"), "alice")
    for port in (8083, 8084):  # one command line, twice
        host.spawn(llama(0, "0=10G").replace("--port 0", ""), "alice", env={"LLAMA_ARG_PORT": str(port)})
    await_health(host, 8081, 8082, 8083, 8084)
    pause(host)
    theirs = host.spawn(llama(8081, "0=10G", context=1024), "alice")
    host.systemctl("start llm", "alice")
    unit_pid = host.main_pid("llm", "alice")
    wait_until(lambda: theirs.pid in pids(host, "llama-server"), what=theirs.output)
    back = restore(host)
    assert [item["healthy"] for item in back] == [True] * 4
    assert {theirs.pid, unit_pid} < set(pids(host, "llama-server"))
    assert held(host) == 40


def test_root_opens_a_users_log_as_that_user(fresh):
    host = fresh("nvidia-1")
    host.spawn(["bash", "-c", f"mkdir logs; exec {llama(8081)} >logs/llm.log 2>&1"], "alice")
    await_health(host, 8081)
    pause(host, user="root")
    host.run("rm /home/alice/logs/llm.log; chown root: /home/alice/logs; chmod 755 /home/alice/logs")
    result = pause(host, user="root", state="restored")
    assert result["restored"][0]["healthy"]
    assert "could not open its log" in warnings(result)
    assert not host.exists("/home/alice/logs/llm.log")


def test_with_no_user_manager_the_server_is_restored_detached(fresh):
    host = fresh("nvidia-1")
    host.run("loginctl disable-linger alice; systemctl stop user@$(id -u alice); systemctl mask user@.service")
    host.spawn(standin("vllm serve m", STANDIN_FAULT="ignores-term"), "alice")
    await_health(host, 8000)
    for _borrow in range(2):
        assert pause(host, grace=0.5)["changed"]
        assert held(host) == 0
        (back,) = restore(host)
        assert pids(host, "vllm") == [back["pid"]]
        assert ".service" not in host.read(f"/proc/{back['pid']}/cgroup")
    host.logout("alice")
    wait_until(lambda: host.http("localhost:8000/health"))
