# SPDX-License-Identifier: GPL-3.0-or-later
"""What docker, rootful podman and rootless podman are told, for each vendor."""

import os

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._flows.job import container, terms
from ansible_collections.gpulease.core.plugins.module_utils._probe.access.container_flags import Host, device_flags
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device
from ansible_collections.gpulease.core.plugins.module_utils._system.engines import Engine
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

NVIDIA = [
    Device(f"GPU-{n}", n, "nvidia", "card", nodes=(f"/dev/nvidia{2 - n}",), runtime_id=f"GPU-{n}") for n in (0, 1)
]
AMD = Device(
    "a", 0, "amd", "card", nodes=("/dev/dri/renderD129",), shared_nodes=("/dev/kfd",), display_nodes=("/dev/dri/card2",)
)
INTEL = Device("i", 0, "intel", "card", nodes=("/dev/dri/renderD130",))
MANAGERS = ("/dev/davinci_manager", "/dev/devmm_svm", "/dev/hisi_hdc")
ASCEND = [
    Device(f"n{n}", n, "ascend", "chip", nodes=(f"/dev/davinci{n}",), shared_nodes=MANAGERS, runtime_id=str(n))
    for n in (5, 2)
]
DOCKER = Host(
    "docker",
    nvidia_hook=True,
    cdi_names=frozenset({"all", "0", "1", "GPU-0", "GPU-1"}),
    card_numbers={"GPU-0": 0, "GPU-1": 1},
    node_groups={"/dev/dri/renderD129": 992, "/dev/kfd": 44, "/dev/dri/renderD130": 992, "/dev/davinci5": 1001},
    paths=frozenset({"/usr/local/dcmi", "/usr/local/Ascend/driver", "/var/log/npu"}),
)
PODMAN = DOCKER._replace(engine="podman")
ROOTLESS = PODMAN._replace(rootless=True)
NO_NVIDIA = "--env=NVIDIA_VISIBLE_DEVICES=void"
BY_CDI = [NO_NVIDIA, "--device=nvidia.com/gpu=GPU-0", "--device=nvidia.com/gpu=GPU-1"]
every_engine = pytest.mark.parametrize("host", [DOCKER, PODMAN, ROOTLESS], ids=["docker", "rootful", "rootless"])


def groups(host, *numbers):
    return ["--group-add=keep-groups"] if host.rootless else [f"--group-add={number}" for number in numbers]


@every_engine
def test_nvidia(host):
    assert device_flags(NVIDIA, host) == (["--gpus", '"device=GPU-0,GPU-1"'] if host is DOCKER else BY_CDI)


@every_engine
def test_amd(host):
    nodes = ["--device=/dev/dri/renderD129", "--device=/dev/kfd"]
    assert device_flags([AMD], host) == [NO_NVIDIA, *nodes, *groups(host, 44, 992), "--security-opt=seccomp=unconfined"]


@every_engine
def test_ascend(host):
    assert device_flags(ASCEND, host) == [
        NO_NVIDIA,
        *(f"--device={node}" for node in ("/dev/davinci5", *MANAGERS, "/dev/davinci2")),
        *groups(host, 1001),
        "--volume=/usr/local/dcmi:/usr/local/dcmi:ro",
        "--volume=/usr/local/Ascend/driver:/usr/local/Ascend/driver:ro",
        "--volume=/var/log/npu:/var/log/npu",
    ]


@every_engine
def test_intel(host):
    assert device_flags([INTEL], host) == [NO_NVIDIA, "--device=/dev/dri/renderD130", *groups(host, 992)]


@every_engine
def test_selinux_labels_are_dropped_only_for_an_accelerator(host):
    enforcing = host._replace(selinux=True)
    assert device_flags([INTEL], enforcing)[-1] == "--security-opt=label=disable"
    assert device_flags([Device("cpu", None, "cpu", "memory")], enforcing) == [NO_NVIDIA]


def test_docker_without_the_hook_uses_cdi():
    assert device_flags(NVIDIA, DOCKER._replace(nvidia_hook=False)) == BY_CDI


def test_an_old_cdi_spec_is_addressed_by_nvidias_own_number_and_never_guessed():
    old = PODMAN._replace(cdi_names=frozenset({"0", "1", "3"}))
    beside_mig = NVIDIA[1]._replace(index=3)
    assert device_flags([beside_mig], old)[-1] == "--device=nvidia.com/gpu=1"
    with pytest.raises(Failure, match="nvidia-ctk cdi generate"):
        device_flags([Device("MIG-0", 0, "nvidia", "instance", parent_id="GPU-0")], old)


def run_line(devices, host=DOCKER, **options):
    call = Call.with_defaults(container.OPTIONS, {"lease": "a", "image": "img", **options})
    runtime = container.Container(call, terms.parse(call))
    runtime._engine, runtime._host = Engine(host.engine), host
    return runtime.launch("id", devices)


def shared_memory(devices, **options):
    return [word for word in run_line(devices, **options).argv if word.startswith(("--ipc", "--shm-size"))]


def test_shared_memory_is_large_by_default_and_the_hosts_own_for_rocm():
    (default,) = shared_memory(NVIDIA)
    assert int(default.removeprefix("--shm-size=")) > 256 << 20
    assert shared_memory([AMD]) == shared_memory(NVIDIA, ipc="host") == ["--ipc=host"]
    assert shared_memory([AMD], shm_size="2G") == [f"--shm-size={2 << 30}"]
    assert shared_memory(NVIDIA, volumes="/dev/shm:/dev/shm/") == []


def test_privileged_only_when_asked_and_then_still_kept_to_its_devices():
    asked = {"--privileged", "--env=ASCEND_RT_VISIBLE_DEVICES=2,5"}
    assert asked.isdisjoint(run_line(ASCEND).argv) and asked <= set(run_line(ASCEND, privileged=True).argv)


def test_a_container_gets_an_init_unless_podman_would_refuse_it():
    assert "--init" in run_line(NVIDIA, PODMAN).argv
    assert "--init" not in run_line(NVIDIA, PODMAN._replace(has_init=False)).argv
    assert "--init" not in run_line(NVIDIA, PODMAN, extra_args="--pid=host").argv


def test_a_mount_of_the_users_replaces_ours():
    argv = run_line(ASCEND, volumes=["/opt/dcmi:/usr/local/dcmi/"]).argv
    assert [word for word in argv if "dcmi" in word] == ["--volume=/opt/dcmi:/usr/local/dcmi/"]


def test_the_work_folder_is_mounted_and_is_where_results_lie():
    launch = run_line(NVIDIA, work=True, chdir="sub")
    folder = launch.results.removesuffix("/sub")
    assert {"--workdir=/work/sub", f"--volume={folder}:/work"} <= set(launch.argv) and folder.endswith("/work/a")
    own = run_line(NVIDIA, work=True, volumes="~/project:/work")
    assert (own.results, own.lending) == (os.path.expanduser("~/project"), None)
    with pytest.raises(Failure, match="the upload goes to /work"):
        run_line(NVIDIA, upload="aa", volumes="/srv:/work/")


def test_a_setup_does_not_go_through_the_images_entry_point():
    argv = run_line([], state="set_up", setup="a && b", command="train").argv
    assert argv[-4:] == ["--entrypoint=sh", "img", "-ec", "a && b"]


def test_a_secret_travels_in_the_clients_environment():
    launch = run_line(NVIDIA, secret_env={"TOKEN": "hunter2"}, command="echo '$A b' ''")
    assert "--env=TOKEN" in launch.argv and "hunter2" not in str(launch.argv) and launch.env["TOKEN"] == "hunter2"
    assert launch.argv[-4:] == ["img", "echo", "$A b", ""]


@pytest.mark.parametrize(
    "options",
    [
        *({"extra_args": words} for words in ("-d", "-itd", "-it", "--restart=always", "--gpus all", "--ipc host")),
        {"env": {"NVIDIA_VISIBLE_DEVICES": "all"}},
        {"secret_env": {"DOCKER_HOST": "x"}},
        {"shm_size": "0G"},
        {"image": "--privileged"},
    ],
    ids=str,
)
def test_what_would_escape_the_lease_or_fail_late_is_refused(options):
    with pytest.raises(Failure) as refusal:
        run_line(NVIDIA, **options)
    assert refusal.value.reason == "bad_argument"


@pytest.mark.parametrize("volumes", ["/tmp:/a,/var:/b", "/tmp:/a /var:/b", "/tmp", "./data:/data", "/tmp:data"])
def test_a_mount_that_the_engine_would_refuse_is_refused_first(volumes):
    with pytest.raises(Failure, match=r"^volumes: "):
        container._check_volume(volumes)
