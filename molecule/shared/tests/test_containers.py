# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_container on real docker and podman, with simulated devices."""

import json

import pytest
from lab import wait_until

GIB = 1 << 30
BUSYBOX, PYTHON = "localhost/busybox", "localhost/python"


@pytest.mark.parametrize(("engine", "user"), [("docker", "carol"), ("podman", "root"), ("podman", "alice")])
def test_a_job_gets_the_chosen_devices_of_every_vendor_and_no_others(boot, engine, user):
    host, driver = boot("nvidia-8+amd-2+ascend-910b+intel")
    host.load_image("busybox", engine, user)
    chosen = [0, 5, 9, 13, 18]  # two NVIDIA cards, whose nodes are not their indexes, then AMD, Ascend and Intel
    script = "simgpu hold 0=1G 5=1G 9=1G 13=1G --seconds 0 && echo nodes $(find /dev -type c) && df -k /dev/shm"
    done = host.module(
        "gpu_container", user=user, engine=engine, image=BUSYBOX, devices=chosen, command=["sh", "-c", script]
    )
    assert done["exit_code"] == 0, done
    seen = set(host.out(f"grep ^nodes {done['log_path']}").split())
    devices = driver.state()["devices"]
    assert [device["index"] for device in devices if seen & set(device["nodes"])] == chosen
    assert {"/dev/kfd", "/dev/nvidiactl", "/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc"} <= seen
    assert int(done["log_tail"][-1].split()[1]) << 10 > GIB // 2
    assert not host.out(f"{engine} ps --all --quiet", user)


def test_probe_job_hold_and_recorder_mean_the_same_device(boot, calls):
    host, driver = boot("nvidia-2+amd-2")
    host.load_image("busybox", user="alice")
    ids = [device["id"] for device in host.call("gpu_info")["devices"]]
    for index in (0, 2):  # /dev/nvidia2, which CUDA lists last; card1, which HIP lists last
        run = {"train_name": f"on{index}", "train_devices": str(index), "train_hold_after": "1h", "train_need": "7G"}
        image = {"train_image": BUSYBOX} if index else {}
        play = host.playbook("train.yml", {**run, **image, "train_command": "sh -c 'echo sees $(simgpu visible).'"})
        assert play.rc == 0 and f"sees {index}." in play.output, play
        wait_until(lambda index=index: driver.touched(index) == 7 * GIB, what=driver.holders)
        assert driver.device(index)["id"] == ids[index]
    for index, released in zip(
        (0, 2), calls(host, "gpu_lease", *({"lease": f"on{n}", "state": "released"} for n in (0, 2)))
    ):
        assert released["receipt"]["devices"] == [ids[index]]
        assert ids[index] in host.read(released["receipt"]["usage_path"])


def test_what_the_engine_would_refuse_is_refused_before_anything_is_paused(boot, calls):
    host, driver = boot("nvidia-1")
    host.load_image("busybox", user="alice")
    preload = "env LD_PRELOAD=/opt/lab/sim-build/libsimgpu-preload.so SIMGPU_MEMORY=0=70G"
    host.unit("llm", f"{preload} llama-server -m /opt/lab/models/tiny.gguf --port 8080", user="alice")
    before = wait_until(driver.holders)
    cases = [
        ({"shm_size": "8G", "ipc": "host"}, "bad_argument"),
        ({"image": "localhost/absent", "pull": "never"}, "image_missing"),
        ({"image": f"{BUSYBOX}:Not A Tag"}, "image_missing"),
        ({"volumes": ["/no/such/folder:/data"]}, "path_missing"),
        ({"network": "nowhere"}, "bad_argument"),
        ({"extra_args": "--no-such-option"}, "bad_argument"),
    ]
    results = calls(
        host, "gpu_container", *({"state": "prepared", "image": BUSYBOX, **args} for args, _unused in cases)
    )
    assert [result.get("reason") for result in results] == [reason for _unused, reason in cases]
    assert driver.holders() == before and not host.exists("/home/alice/.local/state/gpulease")


def test_a_model_server_on_ascend_is_started_rerun_replaced_and_removed(boot, calls):
    host, driver = boot("ascend-910b")
    host.load_image("python", "docker")
    for version in ("v1", "v2"):
        host.write(f"/srv/{version}/model", version)
    host.run(f"docker run --detach --name bystander {PYTHON} sleep 999")

    def server(version, **more):
        return {
            "state": "started",
            "name": "server",
            "image": PYTHON,
            "devices": "2-3",
            "command": "simgpu hold all=25G -- python3 -m http.server --directory /weights 8000",
            "volumes": [f"/srv/{version}:/weights:ro", "/usr/local/dcmi:/usr/local/dcmi"],
            "network": "host",
            "shm_size": "64GiB",
            "ready": "http://localhost:8000/model",
            **more,
        }

    def inspect():
        return json.loads(host.out("docker inspect server"))[0]

    assert host.module("gpu_container", server("v1"), user="carol")["changed"]
    first = inspect()
    assert host.http("localhost:8000/model").stdout == "v1" and {h["device"] for h in driver.holders()} == {2, 3}
    assert (first["HostConfig"]["ShmSize"], first["HostConfig"]["Privileged"]) == (64 * GIB, False)
    writable = {mount["Destination"]: mount["RW"] for mount in first["Mounts"]}
    assert [writable[path] for path in ("/weights", "/usr/local/Ascend/driver", "/var/log/npu")] == [False, False, True]

    foreign = {"name": "bystander", "recreate": True}
    same, other, taken, spared = calls(
        host,
        "gpu_container",
        server("v1"),
        server("v2"),
        server("v1", **foreign),
        {"state": "absent", **foreign},
        user="carol",
    )
    assert (same["changed"], other["reason"], taken["reason"], spared["changed"]) == (
        False,
        "busy",
        "name_taken",
        False,
    )
    assert inspect()["Id"] == first["Id"]
    assert host.call("gpu_container", server("v2", recreate=True), user="carol")["changed"]
    assert host.http("localhost:8000/model").stdout == "v2"

    removed, again = calls(host, "gpu_container", *[{"state": "absent", "name": "server"}] * 2, user="carol")
    assert (removed["changed"], again["changed"], driver.holders()) == (True, False, [])
    assert host.out("docker ps --all --format {{.Names}}") == "bystander"


def test_an_idle_chip_is_free_unless_a_container_has_it_mounted(boot, calls):
    host, driver = boot("ascend-910b")
    host.load_image("busybox", "docker")
    host.run(f"docker run --detach --name squatter --device /dev/davinci0 {BUSYBOX} sleep 999")
    job = {"image": BUSYBOX, "command": "simgpu hold @0=28G --seconds 0"}
    blocked, ran = calls(host, "gpu_container", {**job, "devices": 0}, {**job, "devices": 1}, user="carol")
    assert blocked["reason"] == "blocked" and "squatter" in blocked["msg"] and ran["exit_code"] == 0
    assert host.call("gpu_lease", user="carol", pick=1)["devices"] == [driver.device(1)["id"]]


def test_a_service_that_dies_or_never_answers_fails_with_its_log_and_one_that_runs_keeps_its_lease(boot, calls):
    host, _unused = boot("nvidia-1")
    host.load_image("busybox", user="alice")
    service = {"state": "started", "image": BUSYBOX, "ready": "test -e /tmp/ready"}
    died, slow = calls(
        host,
        "gpu_container",
        {**service, "command": "sh -c 'echo no weights; exit 3'", "ready_timeout": "1h"},
        {**service, "command": "sh -c 'echo loading; sleep 999'", "ready_timeout": 3},
    )
    assert (died["reason"], died["exit_code"]) == ("job_failed", 3) and "no weights" in died["msg"]
    assert (slow["reason"], slow["running"]) == ("not_ready", True)
    host.call("gpu_lease", token=slow["token"], idle_timeout=1)
    wait_until(lambda: host.out("podman ps --quiet --filter status=running", "alice"), what="the container to run")
    host.run("podman exec gpulease-alice-default sh -c 'sleep 3; touch /tmp/ready'", "alice")
    ready = host.call("gpu_container", service, token=slow["token"], command="sh -c 'echo loading; sleep 999'")
    assert (ready["changed"], ready["job_id"], ready["log_tail"]) == (False, slow["job_id"], ["loading"])
    host.run("podman stop gpulease-alice-default", "alice", check=False)  # its removal can overtake the command
    wait_until(lambda: not host.ok(["pgrep", "-f", "gpulease"]))


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_a_secret_reaches_the_job_and_no_argv_log_or_result(boot, engine):
    host, _unused = boot("nvidia-1")
    host.load_image("busybox", engine, "carol")
    secret = 'hunter2 $HOME "x"'
    script = 'echo "token $TOKEN"; echo "$TOKEN" | wc -c; until [ -e /host/end ]; do sleep .1; done; exit 1'
    run = {"train_image": BUSYBOX, "train_command": ["sh", "-c", script], "train_secret_env": {"TOKEN": secret}}
    run["train_volumes"] = ["/tmp:/host"]
    play = host.playbook("train.yml", run, user="carol", background=True, args=["-vvv"]).wait_for("token ********")
    assert "hunter2" not in host.out("ps -eww -o args")
    assert not host.ok("grep -rl hunter2 /home/carol/.local/state")
    host.run("touch /tmp/end")  # from outside: the container's removal could overtake an `exec`
    assert play.wait().rc == 2 and f"| {len(secret) + 1}" in play.output, play
    assert "hunter2" not in play.output + json.dumps(play.results) + host.out("journalctl --no-pager")


def test_a_gigabyte_of_noise_swamps_neither_the_host_nor_the_controller(boot):
    host, _unused = boot("nvidia-1")
    host.load_image("busybox", "docker")
    script = r"head -c 5000000 /dev/urandom; dd if=/dev/zero bs=1M count=1024; printf '\n\033[2J\377 the end\n'"
    play = host.playbook("train.yml", {"train_image": BUSYBOX, "train_command": ["sh", "-c", script]}, user="carol")
    assert play.rc == 0 and "the end" in play.output, play.output[-3000:]
    assert len(play.output) < 1 << 20 and not {"\x1b", "\0", "\a"} & set(play.output)
    assert int(host.out("du -sm /home/carol/.local/state").split()[0]) < 70
    assert int(host.out("du -sm /var/lib/docker/containers").split()[0]) < 5
