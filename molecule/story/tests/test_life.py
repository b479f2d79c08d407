# SPDX-License-Identifier: GPL-3.0-or-later
"""A host that has a life of its own during the lease: restarts, logins, reboots, full disks, and things that end."""

import time

import pytest
from lab import wait_until
from lab.llm import await_health, held, leases, llama, pids, warnings

SERVER = llama(8080, "0=50G")
BECOME_BOB = """
- hosts: all
  gather_facts: false
  tasks:
    - {gpulease.core.llm_pause: {}, become: true, become_user: bob, become_method: su}
"""


@pytest.fixture(scope="module")
def _shared(fresh_for_module):
    host = fresh_for_module("nvidia-1")
    host.load_image("busybox", "docker", "carol")
    host.load_image("busybox", "podman", "carol")
    host.unit("llm", SERVER, "carol")
    return host


@pytest.fixture
def carols(_shared):
    """Her unit llm answers, and no lease is open."""
    _shared.systemctl("start llm", "carol")
    await_health(_shared, 8080)
    yield _shared
    _shared.call("gpu_lease", user="carol", state="released", all=True)


def call(host, module, user="carol", **args):
    result = host.call(module, user=user, **args)
    assert not result["failed"], result
    return result


def borrow(host, user="carol", command="sleep 600", pause=None, **job):
    """Returns the job's result."""
    token = call(host, "gpu_lease", user, record=False)["token"]
    assert call(host, "llm_pause", user, token=token, **(pause or {}))["paused"]
    return call(host, "gpu_process", user, token=token, state="started", command=command, release_on_exit=True, **job)


def said(host, job, text, times=1):
    wait_until(lambda: host.read(job["log_path"]).count(text) >= times, what=lambda: host.read(job["log_path"]))


def release(host, user="carol"):
    return call(host, "gpu_lease", user, state="released")["receipt"]


def last_receipt(host, user):
    wait_until(lambda: not leases(host, user), 90, "the lease's end")
    return call(host, "gpu_info", user)["receipts"][0]


def test_under_exclusive_a_unit_is_paused_again_whether_it_returns_as_a_unit_or_as_a_process(carols):
    job = borrow(carols, pause={"exclusive": True})
    carols.systemctl("restart llm", "carol")
    said(carols, job, "llm.service is paused again.")
    assert not carols.active("llm", "carol")
    stray = carols.spawn(SERVER, "carol")
    said(carols, job, "llm.service is paused again.", 2)
    assert not stray.alive()
    receipt = release(carols)
    assert (receipt["paused"][0]["came_back"], receipt["missing"]) == (2, [])
    assert pids(carols, "llama-server") == [carols.main_pid("llm", "carol")]


def test_a_unit_whose_server_was_started_by_hand_meanwhile_gets_no_second_copy(carols):
    job = borrow(carols)
    stray = carols.spawn(SERVER, "carol")
    said(carols, job, f"llm.service has come back, as pid {stray.pid}")
    receipt = release(carols)
    assert pids(carols, "llama-server") == [stray.pid] and receipt["paused"][0]["healthy"]
    assert [(entry["kind"], entry["name"]) for entry in receipt["missing"]] == [("unit", "llm.service")]
    stray.kill()


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_container_that_is_started_again_is_paused_again(carols, engine):
    device = "--gpus all" if engine == "docker" else "--device nvidia.com/gpu=all"
    carols.run(f"{engine} run -d --name model --network none {device} localhost/busybox simgpu hold 0=10G", "carol")
    wait_until(lambda: held(carols) == 60)
    job = borrow(carols, pause={"exclusive": True, "servers": ["model"]})
    carols.run(f"{engine} start model", "carol")
    said(carols, job, "is paused again.")
    assert held(carols) == 50
    assert release(carols)["missing"] == []
    wait_until(lambda: held(carols) == 60)
    carols.run(f"{engine} rm --force model", "carol")


def test_the_audit_names_units_and_containers_but_not_what_ends_by_itself_or_was_made_again(carols):
    def run(engine, name, seconds):
        carols.run(f"{engine} run -d --rm --name {name} --network none localhost/busybox sleep {seconds}", "carol")

    carols.unit("backup", "sleep 1001", "carol")
    carols.unit("chore", "[Service]\nType=oneshot\nExecStart=sleep 1002\n", "carol", start=False)
    carols.unit("tick", "sleep 1003", "carol")
    carols.unit("tick.timer", "[Timer]\nOnActiveSec=1h\n", "carol")
    carols.systemctl("start --no-block chore", "carol")
    carols.unit("theirs", "sleep 1004")
    for engine in ("docker", "podman"):
        run(engine, f"{engine}-db", 2001)
        run(engine, "remade", 2002)
    call(carols, "llm_pause")
    carols.systemctl("stop backup chore tick.service", "carol")
    carols.systemctl("stop theirs")
    for engine, now in (("docker", ""), ("podman", "--time 0")):
        carols.run(f"{engine} rm --force {now} {engine}-db remade", "carol")
        wait_until(lambda engine=engine: not carols.out(f"{engine} ps --all --quiet", "carol"))
        run(engine, "remade", 2003)
    missing = {(entry["kind"], entry["name"]) for entry in release(carols)["missing"]}
    units = {("unit", "backup.service"), ("unit", "theirs.service")}
    assert missing == {*units, ("container", "docker-db"), ("container", "podman-db")}
    carols.run("docker rm --force remade; podman rm --force --time 0 remade", "carol")


def test_a_container_that_a_process_job_runs_ends_with_it_and_its_twin_does_not(carols):
    run = "--rm --network none --gpus all localhost/busybox simgpu hold 0=20G --ignore-term"
    twin = carols.out(f"docker run -d {run}", "carol")
    assert "train_image" in warnings(call(carols, "gpu_process", state="prepared", command=f"docker run {run}"))
    borrow(carols, command=["sh", "-c", f"docker run {run}; true"], grace="1s")
    wait_until(lambda: held(carols) == 40)
    assert release(carols)["missing"] == []
    assert held(carols) == 70
    carols.run(f"docker rm --force {twin}", "carol")


def test_looking_wakes_neither_docker_nor_a_user_manager(carols):
    carols.systemctl("stop docker.service")
    call(carols, "llm_pause", "root")
    assert release(carols, "root")["missing"] == []
    assert carols.active("docker.socket") and not carols.active("docker.service")
    assert not carols.ok("pgrep -u bob")


def test_a_paused_container_starts_although_the_job_has_filled_the_disk(fresh):
    host = fresh("nvidia-1")
    home = "mount -t tmpfs -o size=120m,mode=700,uid=alice,gid=alice tmpfs /home/alice"
    host.run(f"cp -a /home/alice /run/copy && {home} && cp -a /run/copy/. /home/alice/")
    host.load_image("busybox", "podman", "alice")
    host.run("podman run -d --name llm --device nvidia.com/gpu=all localhost/busybox simgpu hold 0=30G", "alice")
    wait_until(lambda: held(host) == 30)
    borrow(host, "alice", ["sh", "-c", "cat /dev/zero >checkpoint; true"], {"servers": ["llm"]})
    wait_until(lambda: not leases(host), what=lambda: host.call("gpu_info")["summary"])
    wait_until(lambda: held(host) == 30)


@pytest.fixture
def bobs(fresh):
    """bob does not linger, and has logged out. His server is all that keeps his session open."""
    host = fresh("nvidia-1")
    host.write("/etc/systemd/logind.conf.d/quick.conf", "[Login]\nUserStopDelaySec=0\n")
    host.systemctl("restart systemd-logind")
    host.spawn(SERVER, "bob")
    await_health(host, 8080)
    return host


def group_of_server(host):
    return host.out("cat /proc/$(pgrep -x llama-server)/cgroup")


def test_pausing_the_last_process_of_a_login_does_not_log_its_user_out(bobs):
    bobs.unit("backup", "sleep infinity", "bob")
    backup, session = bobs.main_pid("backup", "bob"), group_of_server(bobs)
    bobs.logout("bob")
    for _borrow in range(2):
        borrow(bobs, "root")
        assert release(bobs, "root")["missing"] == []
        wait_until(lambda: not bobs.ok("pgrep --full 'gpuleas[e]/.*/code/'"), what="our daemons to leave")
        assert group_of_server(bobs) == session and bobs.alive(backup)
    assert not bobs.exists("/var/lib/systemd/linger/bob")
    bobs.run("kill $(pgrep -x llama-server)")
    wait_until(lambda: not bobs.alive(backup), what="the logout, now that nothing keeps the session open")


def test_a_pause_that_would_log_its_user_out_is_refused_where_no_session_can_be_kept(bobs):
    bobs.unit("backup", "sleep infinity", "bob")
    bobs.logout("bob")
    server = pids(bobs, "llama-server")
    play = bobs.playbook(BECOME_BOB, user="root")
    assert "all that keeps bob logged in, so stopping it would end backup.service" in play.output
    assert pids(bobs, "llama-server") == server and not leases(bobs, "bob")


def test_nothing_is_restored_during_a_shutdown_and_a_call_after_it_restores_for_good(bobs):
    borrow(bobs, "bob")
    bobs.logout("bob")
    began = time.monotonic()
    bobs.reboot()
    assert time.monotonic() - began < 60, "a keeper held the shutdown up"
    assert leases(bobs, "bob")
    assert release(bobs, "bob")["paused"][0]["healthy"]
    assert "/session-" in group_of_server(bobs)


BY_COMMANDS = [{"port": 8080, "stop": "kill $(ss -Hltnp sport 8080 | grep -Po 'pid=\\K\\d+')", "start": SERVER}]


@pytest.mark.parametrize("pause", [{}, {"servers": BY_COMMANDS}], ids=["by hand", "by commands"])
def test_a_server_that_a_login_restores_stays_owed_until_it_can_outlive_the_logout(bobs, pause):
    def log_in_until_it_is_back():
        shell = bobs.spawn("sleep 600", "bob", terminal=True)
        await_health(bobs, 8080)
        wait_until(lambda: "ends at logout" in bobs.call("gpu_info", user="bob")["summary"])
        return shell

    def log_out(shell):
        shell.kill()
        bobs.logout("bob")

    borrow(bobs, "bob", pause=pause)
    bobs.reboot(power_cut=True)
    log_out(log_in_until_it_is_back())
    wait_until(lambda: not bobs.ok("pgrep -u bob"), what="the logout")

    shell = log_in_until_it_is_back()
    server, receipt = pids(bobs, "llama-server"), release(bobs, "bob")
    assert receipt["paused"][0]["healthy"] and "logs out" not in "".join(receipt["warnings"])
    log_out(shell)
    wait_until(lambda: not bobs.ok("pgrep --full 'sshd.*[b]ob|gpuleas[e]/.*/code/'"), what="the logins to end")
    time.sleep(2)  # logind would have acted by now
    assert pids(bobs, "llama-server") == server and not leases(bobs, "bob")

    borrow(bobs, "bob")
    assert release(bobs, "bob")["missing"] == [] and "/session-" in group_of_server(bobs)
    wait_until(lambda: not bobs.ok("pgrep --full 'gpulease-keep[s]-login'"), what="the shell to leave")
