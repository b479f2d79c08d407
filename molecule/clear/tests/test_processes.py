# SPDX-License-Identifier: GPL-3.0-or-later
"""Which processes a clear ends, and which it must not."""

from lab import PYTHON39, RAY, build, wait_until

SUBREAPER = """
import ctypes, subprocess, sys, time
ctypes.CDLL(None).prctl(36, 1)
subprocess.run(["sh", "-c", '"$@" &', "sh", *sys.argv[1:]], start_new_session=True)
time.sleep(600)
"""
PARENT = "import subprocess, sys, time; subprocess.Popen(sys.argv[1:]); time.sleep(600)"
RAY_JOB = """
import os, ray, subprocess, time

@ray.remote
class Actor:
    def hold(self):
        import simgpu
        self.memory = simgpu.take("0=10G")
        return os.getpid()

    def leak(self):
        return int(subprocess.check_output("setsid simgpu hold 0=20G --detach", shell=True)), os.getpid()

ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 << 20, _node_ip_address="127.0.0.1")
live, doomed = Actor.remote(), Actor.remote()
worker, (child, crashed) = ray.get([live.hold.remote(), doomed.leak.remote()])
os.kill(crashed, 9)
while os.path.exists(f"/proc/{crashed}/fd/0"):
    time.sleep(0.05)
print("pids", worker, child, flush=True)
time.sleep(600)
"""


def test_check_mode_plans_a_clear_ends_the_orphan_and_a_second_changes_nothing(gpus, reasons):
    orphan = gpus.orphan("0=40G")
    planned = gpus.clear(check=True)
    assert planned["changed"] and reasons(planned["cleared"]) == {orphan: "orphan"} and gpus.running(orphan)

    result = gpus.clear(play={"interpreter": str(PYTHON39)})
    assert result["cleared"] == planned["cleared"] and not gpus.running(orphan)
    assert result["freed_bytes"] == 40 << 30 and result["devices"][0]["used_bytes"] == 0
    assert set(result) == set(planned)
    assert not gpus.clear()["changed"]


def test_a_renamed_worker_under_a_subreaper_is_found_through_the_device_and_not_by_name(gpus, reasons):
    gpus.host.write("/tmp/reaper.py", SUBREAPER)
    worker = gpus.in_service("ci-runner", "0=40G --title VLLM::EngineCore", under="python3 /tmp/reaper.py {}")
    test = gpus.host.spawn(["python3", "-c", "import time; time.sleep(600)", "test_sglang.py"], "alice")
    gpus.pids.append(test.pid)
    runner = gpus.host.main_pid("ci-runner", "alice")
    wait_until(lambda: int(gpus.host.out(f"ps -o ppid= -p {worker}")) == runner, what="the runner to adopt it")
    result = gpus.clear(targets=["sglang"])
    assert reasons(result["cleared"]) == {worker: "orphan"}, result
    assert test.alive() and gpus.running(runner)


def test_a_zombie_whose_threads_hold_the_device_is_signalled_and_its_parent_is_not(gpus, reasons):
    gpus.host.write("/tmp/runner.py", PARENT)
    zombie = gpus.in_service("ci-runner", "0=40G --zombie", under="python3 /tmp/runner.py {}")
    wait_until(lambda: gpus.host.out(f"ps -o state= -p {zombie}") == "Z")
    assert reasons(gpus.clear()["cleared"]) == {zombie: "orphan"}
    assert not gpus.running(zombie) and gpus.host.active("ci-runner", "alice")

    # It is now a true zombie, which only its parent could reap.
    gpus.host.run(f"simgpu leak 0=20G {zombie}")
    result = gpus.clear(user="root", scope="all", timeout=0)
    assert result["reason"] == "unattributed_memory" and not result["changed"]
    assert zombie in [entry["pid"] for entry in result["diagnostics"]["zombies"]]
    assert gpus.host.active("ci-runner", "alice")


def test_a_mapping_alone_makes_a_holder_and_a_kfd_entry_of_no_bytes_does_not(other, reasons):
    gpus = other("amd-2")
    # A launcher that outlives its worker earns a second look, at a device that is clear by then.
    mapper, monitor = gpus.orphan("0=20G --map 0", "root", "sh -c '{}; exec sleep 600'"), gpus.orphan("0=0")
    assert "/dev/dri" not in gpus.host.out(f"ls -l /proc/{mapper}/fd")
    result = gpus.clear(user="root", scope="all")
    assert list(reasons(result["cleared"])) == [mapper]
    assert reasons(result["spared"]) == {monitor: "no_memory"} and gpus.running(monitor)


def test_even_scope_all_ends_only_the_trainer_on_a_desktop(gpus, reasons):
    expected = {
        gpus.orphan("0=1G --graphics --name Xorg", "root"): "desktop",
        gpus.orphan("0=1G --name kwin_wayland"): "desktop",
        gpus.orphan("0=2G --graphics --name firefox"): "desktop",
        gpus.orphan("0=2G --graphics --name some-browser", under="env WAYLAND_DISPLAY=wayland-0 {}"): "desktop",
        gpus.orphan("--open 0 --name nvidia-persistenced", "root"): "daemon",
        gpus.orphan("0=500M --name dcgm-exporter", "root"): "daemon",
    }
    trainer = gpus.orphan("0=40G", under="env DISPLAY=:0 {}")
    result = gpus.clear(user="root", scope="all", targets="*")
    assert list(reasons(result["cleared"])) == [trainer] and not result.get("failed")
    assert reasons(result["spared"]) == expected and all(map(gpus.running, expected))


def test_neither_the_callers_ancestor_nor_a_reused_pid_is_signalled(gpus, reasons):
    innocent = gpus.host.spawn("sleep 600", "alice")
    gpus.pids.append(innocent.pid)
    gpus.host.run(f"simgpu leak 1=30G {innocent.pid}")
    gpus.host.write(
        "/tmp/python", '#!/bin/sh\nexec simgpu hold 0=40G -- sh -c \'python3 "$@"; exit\' sh "$@" \n', mode=0o755
    )
    result = gpus.clear(scope="user", targets="*", timeout=0, play={"interpreter": "/tmp/python"})
    assert sorted(reasons(result["spared"]).values()).count("ancestor") >= 1, result
    assert reasons(result["spared"])[innocent.pid] == "unmatched" and innocent.alive()
    assert result["reason"] == "unattributed_memory" and not result["changed"] and not result["complete"]


def test_only_the_leaked_child_of_a_crashed_ray_actor_ends(gpus, reasons):
    build.ray()
    gpus.host.write("/tmp/job.py", RAY_JOB)
    env = {"PYTHONPATH": "/opt/lab/sim-build/python", "RAY_kill_child_processes_on_worker_exit": "false"}
    job = gpus.host.spawn([RAY / "bin/python", "/tmp/job.py"], "alice", env=env)
    gpus.cleanups.append((f"kill -TERM {job.pid}", "alice"))
    wait_until(lambda: "pids" in job.output() or not job.alive(), 120)
    worker, child = map(int, job.output().partition("pids")[2].split()[:2])
    result = gpus.clear(scope="user")
    assert reasons(result["cleared"]) == {child: "orphan"} and reasons(result["spared"]) == {worker: "ray"}, result
    assert not result.get("failed") and gpus.running(worker) and job.alive()


def test_each_scope_reaches_further_and_protect_beats_them_all(gpus, reasons):
    typed = gpus.in_terminal("0=10G --name typed")
    detached = gpus.orphan("0=10G --name detached", under="nohup {}")
    service = gpus.in_service("render", "0=10G")
    bobs, precious = gpus.orphan("0=10G", "bob"), gpus.orphan("0=10G --name precious")
    spared = {service: "service", bobs: "other_user", precious: "protect"}

    result = gpus.clear(protect="precious")
    assert reasons(result["spared"]) == {typed: "terminal", detached: "nohup", **spared}
    assert result["reason"] == "blocked" and not result["changed"]

    result = gpus.clear(scope="user", protect="precious")
    assert set(reasons(result["cleared"])) == {typed, detached} and reasons(result["spared"]) == spared

    result = gpus.clear(user="root", scope="all", targets=["render", "precious"], protect="precious")
    assert reasons(result["cleared"]) == {service: "target", bobs: "scope"} and not result.get("failed")
    assert gpus.running(precious)


def test_train_clears_an_orphan_and_leaves_the_server_to_the_pause(gpus, reasons):
    env = {"LD_PRELOAD": "/opt/lab/sim-build/libsimgpu-preload.so", "SIMGPU_MEMORY": "0=50G"}
    server = gpus.host.spawn("llama-server -m /opt/lab/models/tiny.gguf --port 8080", "alice", env=env)
    wait_until(lambda: server.pid in gpus.listed() and gpus.host.http("localhost:8080/health"), what=server.output)
    orphan = gpus.orphan("0=20G")
    result = gpus.clear(devices=0, need="55G", scope="user", check=True)
    assert result["reason"] == "blocked" and reasons(result["spared"]) == {server.pid: "llm_server"}

    # The orphan's memory alone is not enough, and the server's is the pause's to free.
    job = {"train_command": "simgpu hold @0=70G --seconds 0.1", "train_devices": 0, "train_need": "70G"}
    play = gpus.host.playbook("train.yml", {**job, "train_clear": True})
    assert play.rc == 0 and not gpus.running(orphan), play
    assert gpus.host.http("localhost:8080/health")


def test_a_leases_job_is_never_a_target_and_a_stale_token_ends_nothing(gpus, reasons):
    started = gpus.host.call("gpu_process", lease="night", devices=3, command="simgpu hold @0=30G", state="started")
    assert not started.get("failed"), started
    try:
        job = wait_until(gpus.listed).pop()
        orphan = gpus.orphan("3=30G")
        assert gpus.clear(token="0123456789abcdef")["reason"] == "lease_lost" and gpus.running(orphan)
        result = gpus.clear(user="root", scope="all", targets="simgpu")
        assert list(reasons(result["cleared"])) == [orphan] and reasons(result["spared"])[job] == "lease"
    finally:
        gpus.host.call("gpu_lease", lease="night", state="released")
