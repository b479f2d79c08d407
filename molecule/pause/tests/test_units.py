# SPDX-License-Identifier: GPL-3.0-or-later
"""Units come back with all that went down with them, and nothing else."""

import pytest
from lab import wait_until
from lab.llm import (
    SERVERS,
    await_health,
    call,
    held,
    hows,
    leases,
    listening,
    llama,
    pause,
    pids,
    restore,
    standin,
    whys,
)

RELOADS = "journalctl -q -b --grep 'Reloading' | wc -l"


def service(command, unit="", more=""):
    return f"[Unit]\n{unit}\n[Service]\nExecStart={command}\n{more}\n"


def test_a_bound_web_ui_returns_and_a_unit_that_its_owner_stopped_stays_stopped(fresh):
    host = fresh("nvidia-1")
    host.unit("other", llama(8082, "0=5G"), "alice", start=False)
    host.unit("llm", service(llama(8081), "Wants=other.service", "Restart=always"), "alice")
    host.unit("ui", service("sleep infinity", "BindsTo=llm.service\nAfter=llm.service"), "alice")
    host.unit("reranker", service(llama(8083, "0=5G"), "Requires=llm.service"), "alice")
    host.systemctl("stop other", "alice")
    await_health(host, 8081, 8083)
    assert "would stop ui.service, which is protected" in whys(pause(host, protect="ui", check=True))["llm.service"]
    reloads = host.out(RELOADS)
    result = pause(host, need="70G")
    assert [(item["name"], item["also_stopped"]) for item in result["paused"]] == [
        ("reranker.service", []),
        ("llm.service", ["ui.service"]),
    ]
    assert not host.active("ui", "alice")
    restore(host)
    assert [host.active(unit, "alice") for unit in ("llm", "ui", "reranker", "other")] == [True, True, True, False]
    assert host.out(RELOADS) == reloads


def test_a_socket_goes_down_with_its_service_and_exclusive_finds_a_dormant_one(fresh):
    host = fresh("nvidia-1")
    for name, port in (("awake", 8000), ("dormant", 8001)):
        host.unit(name, service(f"{SERVERS}/vllm serve m", more="Environment=SIMGPU_MEMORY=0=20G"), start=False)
        host.unit(f"{name}.socket", f"[Socket]\nListenStream=127.0.0.1:{port}\n")
    host.unit("guard", service("sleep infinity", "Upholds=awake.service"))
    host.unit("awake.timer", "[Timer]\nOnActiveSec=1h\n")
    await_health(host, 8000)
    result = pause(host, user="root", exclusive=True)
    assert {item["name"]: sorted(item["also_stopped"]) for item in result["paused"]} == {
        "awake.service": ["awake.socket", "awake.timer", "guard.service"],
        "dormant.service": ["dormant.socket"],
    }
    assert not host.http("localhost:8000/health")
    assert not host.http("localhost:8001/health")
    restore(host, user="root")
    units = ("awake", "awake.socket", "awake.timer", "guard", "dormant", "dormant.socket")
    assert [host.active(unit) for unit in units] == [True, True, True, True, False, True]


def test_a_transient_unit_is_made_again_on_every_borrow(fresh):
    host = fresh("nvidia-1")
    options = ["--setenv=SIMGPU_MEMORY=0=30G", '--setenv=ODD=a "b" $c %d\\e', "--working-directory=/var/tmp"]
    options += ["-pRestart=always", "-pLimitNOFILE=777", "-pExecStartPre=-/bin/false 'a b'", "--description=50% mine"]
    command = [f"{SERVERS}/vllm", "serve", "m", "$$HOME", "%h", "a b", "\\d", "", ";", "${ODD}"]
    host.run(["systemd-run", "--user", "--unit=made-up", *options, *command], "alice")
    await_health(host, 8000)

    def facts():
        pid = host.main_pid("made-up", "alice")
        shown = host.systemctl("show made-up -p Transient,Restart,LimitNOFILE,Environment,Description", "alice")
        before = host.systemctl("show made-up -p ExecStartPre", "alice").partition("start_time")[0]
        return host.read(f"/proc/{pid}/cmdline"), host.out(f"readlink /proc/{pid}/cwd"), shown, before

    original = facts()
    for _borrow in range(2):
        assert pause(host)["paused"][0]["name"] == "made-up.service"
        assert restore(host)[0]["healthy"]
        assert facts() == original


def test_only_root_stops_a_system_unit_or_another_users(fresh):
    host = fresh("nvidia-1")
    host.unit("system", llama(8081, "0=10G"))
    host.unit("hers", llama(8082, "0=10G"), "carol")
    await_health(host, 8081, 8082)
    reasons = list(whys(pause(host)).values())
    assert len(reasons) == 2
    assert all("root" in why for why in reasons)
    assert {item["name"] for item in pause(host, user="root")["paused"]} == {"system.service", "hers.service of carol"}
    assert held(host) == 0
    restore(host, user="root")
    assert host.active("system")
    assert host.active("hers", "carol")


def test_a_unit_that_merely_launched_the_server_stays_up(fresh):
    host = fresh("nvidia-1")
    host.unit("ci-runner", f"sh -c '{llama(8081, '0=5G')} & exec sleep infinity'", "alice")
    host.unit("desk", f"sh -c 'setsid {llama(8082, '0=5G')} & exec sleep infinity'", "alice")
    host.unit("wrapped", f"sh -c '{llama(8083, '0=5G')}; true'", "alice")
    await_health(host, 8081, 8082, 8083)
    launchers = [host.main_pid(unit, "alice") for unit in ("ci-runner", "desk")]
    assert sorted(item["kind"] for item in pause(host)["paused"]) == ["process", "process", "unit"]
    restore(host)
    assert [host.main_pid(unit, "alice") for unit in ("ci-runner", "desk")] == launchers
    assert len(pids(host, "llama-server")) == 3
    assert "which the host needs" in whys(pause(host, user="root", servers="ssh.service"))["ssh.service"]


def test_servers_adds_any_unit_or_process_and_leaves_the_rest(fresh):
    host = fresh("nvidia-1")
    host.unit("llm", llama(8081, "0=10G"), "alice")
    host.unit("render", "simgpu hold 0=20G -- python3 -m http.server 9000", "alice")
    host.spawn("simgpu hold 0=15G --name whisper", "alice")
    await_health(host, 8081)
    await_health(host, 9000, path="/")
    wait_until(lambda: held(host) == 45)
    typo = call(host, servers="rendr")
    assert (typo["reason"], typo["changed"]) == ("bad_argument", False)
    servers = [{"unit": "render", "health_url": "http://localhost:9000/"}, "whisper"]
    result = pause(host, servers=servers)
    assert (held(host), whys(result)) == (10, {"llm.service": "it is not in servers"})
    assert not pause(host, servers=servers)["changed"]
    assert [(item["name"], item["healthy"]) for item in restore(host, servers="render")] == [("render.service", True)]
    assert [item["healthy"] for item in restore(host)] == [None]
    wait_until(lambda: held(host) == 45)


@pytest.mark.parametrize("how", ["unit", "process"])
def test_a_server_that_dies_at_its_start_fails_at_once_and_is_retried(fresh, how):
    host = fresh("nvidia-1")
    host.run("cp /opt/lab/models/tiny.gguf model.gguf", "alice")
    command = llama(8081, model="-m /home/alice/model.gguf")
    host.unit("llm", service(command, more="Restart=always"), "alice") if how == "unit" else host.spawn(
        command, "alice"
    )
    await_health(host, 8081)
    pause(host, health_timeout="1h")
    host.run("mv model.gguf away.gguf", "alice")
    failed = call(host, "gpu_lease", state="released")
    assert (failed["reason"], [item["kind"] for item in failed["pending"]]) == ("restore_failed", [how])
    host.run("mv away.gguf model.gguf", "alice")
    wait_until(lambda: not leases(host))
    assert host.http("localhost:8081/health")
    assert len(pids(host, "llama-server")) == 1


def test_after_a_reboot_everything_runs_once(fresh):
    host = fresh("nvidia-1")
    host.unit("enabled", llama(8081, "0=10G"), "alice", enable=True)
    host.unit("disabled", llama(8082, "0=10G"), "alice")
    host.spawn(llama(8083, "0=10G"), "alice")
    host.run(f"systemd-run --user {llama(8084, '0=10G')}", "alice")
    host.unit(
        "asleep", standin("vllm serve m --enable-sleep-mode", "0=10G", VLLM_SERVER_DEV_MODE=1), "alice", enable=True
    )
    await_health(host, 8081, 8082, 8083, 8084, 8000)
    assert hows(pause(host))["vllm"] == "put to sleep"
    host.reboot(power_cut=True)
    wait_until(lambda: not leases(host))
    assert listening(host, 8081, 8082, 8083, 8084, 8000)
    assert (len(pids(host, "llama-server")), held(host)) == (4, 50)
