# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold and its lease's jobs, on a host where others move in whenever memory dips."""

from lab import wait_until

GIB = 1 << 30
# Takes its memory, and crashes once told to.
JOB = "simgpu hold @0=70G {} -- sh -c 'touch /tmp/running; until [ -e /tmp/crash ]; do sleep .05; done; exit 9'"


def start_job(host, options=""):
    started = host.call("gpu_process", state="started", command=JOB.format(options), ready="test -e /tmp/running")
    assert started["running"], started


def test_a_hold_yields_to_the_job_and_grows_back_as_a_crashed_job_drains(boot):
    host, driver = boot("nvidia-2")
    assert host.call("gpu_hold", keep_free="1G")["changed"]
    whole = driver.touched(0)
    started = host.call("gpu_process", state="started", devices=0, command=JOB.format("--drain 4"))
    assert started["running"]
    wait_until(lambda: host.exists("/tmp/running"))
    assert ([h["bytes"] for h in driver.holders(0) if h["bytes"]], driver.touched(1)) == ([70 * GIB], whole)
    again = host.call("gpu_hold", keep_free="1G")
    assert not again["changed"] and again["lent_devices"] == [driver.device(0)["id"]]

    host.run("touch /tmp/crash")
    lowest = []
    wait_until(lambda: lowest.append(driver.free(0)) or driver.touched(0) == whole)
    assert min(lowest) >= GIB
    assert host.call("gpu_lease", state="released")["receipt"]["warnings"] == []


def test_a_lost_race_is_reported_and_the_hold_returns_once_the_colleague_has_left(boot):
    host, driver = boot("nvidia-1")
    host.call("gpu_hold", size="75G")
    start_job(host)
    intruder = driver.neighbour("0=8G")
    host.run("touch /tmp/crash")
    lease = wait_until(lambda: next((found for found in host.call("gpu_info")["leases"] if found["warnings"]), None))
    assert "lost 75 GiB" in lease["warnings"][0] and f"neighbour (pid {intruder}, 8 GiB) of bob" in lease["warnings"][0]
    assert (lease["hold"]["missing_bytes"], driver.touched()) == (75 * GIB, 0)
    host.run(f"kill {intruder}")
    wait_until(lambda: driver.touched() == 75 * GIB)


def test_the_job_starts_only_once_a_slow_driver_has_freed_the_hold(boot):
    host, driver = boot("nvidia-1")
    host.load_image("python", user="alice")
    host.run("podman commit -q -c 'ENV SIMGPU_DRAIN=3' $(podman create localhost/python true) localhost/slow", "alice")
    assert host.call("gpu_hold", size="70G", image="localhost/slow")["changed"]
    assert host.call("gpu_process", command="simgpu hold @0=78G --seconds 0")["exit_code"] == 0
    wait_until(lambda: driver.touched() == 70 * GIB)


def test_a_hold_lasts_through_the_image_pull_and_train_keeps_the_slot_between_runs(boot):
    host, driver = boot("amd-2")
    host.load_image("busybox", user="alice")
    # No registry is within reach, so this podman pulls from its own store, when told to.
    pull = "touch /tmp/pulling; until [ -e /tmp/pulled ]; do sleep .05; done; set -- tag busybox localhost/trainer"
    host.write(
        "/usr/local/bin/podman",
        f'#!/bin/sh\nif [ "$1" = pull ]; then {pull}; fi\nexec /usr/bin/podman "$@"\n',
        mode=0o755,
    )
    run = host.playbook("playbooks/hold.yml", {"hold_size": "44G", "hold_devices": "1"})
    assert run.rc == 0, run
    run = {"train_image": "localhost/trainer", "train_need": "45G", "train_hold_after": "30m"}

    crash = host.playbook(
        "train.yml", {**run, "train_command": "simgpu hold @0=45G --seconds 0 --exit 7"}, background=True
    )
    wait_until(lambda: host.exists("/tmp/pulling") or crash.rc is not None)
    assert not host.ok("simgpu hold 1=10G --seconds 0", "bob")
    host.run("touch /tmp/pulled")
    assert crash.wait().rc == 2 and "exit code 7" in crash.output, crash
    wait_until(lambda: driver.touched(1) == 45 * GIB)

    last = {**run, "train_command": "simgpu hold @0=14G --seconds 6", "train_hold_after": "5s"}
    second = host.playbook("train.yml", {**last, "train_hold_lend": "14G"}, background=True)
    wait_until(lambda: second.rc is not None or [h for h in driver.holders(1) if h["bytes"] == 14 * GIB], 120)
    assert driver.touched(1) == 31 * GIB
    wait_until(lambda: driver.touched(1) == 45 * GIB)  # the job outlasted the ttl, which began again
    assert second.wait().rc == 0, second
    wait_until(lambda: not driver.holders() and not host.ok(["pgrep", "-f", "gpulease"]))


def test_a_holds_container_gives_up_the_chip_for_the_jobs_container(boot):
    host, driver = boot("ascend-910b")
    image = "localhost/python"
    host.load_image("python", "docker")
    assert host.call("gpu_hold", user="carol", devices=3, size="25G", image=image)["changed"]
    job = {"state": "started", "image": image, "command": JOB.format("").replace("70G", "28G")}
    assert host.call("gpu_container", job, user="carol", ready="test -e /tmp/running")["running"]
    assert host.out("docker ps --format {{.Names}}") == "gpulease-carol-default"
    host.run("docker kill gpulease-carol-default", check=False)  # its removal can overtake the command
    wait_until(lambda: driver.touched(3) == 25 * GIB)


def test_a_paused_server_returns_when_the_hold_is_let_go_and_a_second_run_counts_the_hold_as_its_own(boot):
    host, driver = boot("strix-halo")
    preload = "env LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so SIMGPU_MEMORY=0=90G"
    host.unit("llm", f"{preload} llama-server -m /opt/lab/models/tiny.gguf --port 8080", user="alice")
    wait_until(lambda: host.http("localhost:8080/health"))
    run = {"train_command": "simgpu hold @0=100G --seconds 0", "train_hold_after": "1h"}
    for more in ({}, {"train_need": "100G", "train_clear": True}):
        play = host.playbook("train.yml", {**run, **more})
        assert play.rc == 0, play
        for line in ("Job train succeeded", "llm.service is still paused.", "Lease train stays for its hold"):
            assert line in play.output.rpartition("Summary")[2]
        wait_until(lambda: driver.touched() >= 100 * GIB, what=driver.holders)
        assert not host.active("llm", "alice")
    run = host.playbook("playbooks/hold.yml", {"hold_state": "released"})
    assert run.rc == 0, run
    wait_until(lambda: host.http("localhost:8080/health"))
    assert not driver.touched()
