# SPDX-License-Identifier: GPL-3.0-or-later
"""The probe and a clear, on this machine's real GPUs. Run `pytest tests/hardware` while they are otherwise quiet."""

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.call import Call
from ansible_collections.gpulease.core.plugins.module_utils._flows.clear import flow
from ansible_collections.gpulease.core.plugins.module_utils._probe.devices import read_devices
from ansible_collections.gpulease.core.plugins.module_utils._probe.snapshot import snapshot
from ansible_collections.gpulease.core.plugins.module_utils._system import engines, processes
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure
from ansible_collections.gpulease.core.plugins.modules.gpu_vram_clear import SPEC

MIB, GIB = 1 << 20, 1 << 30
# Other programs may allocate between two readings.
DRIFT = 256 * MIB
# Becomes an orphan, takes 1 GiB through the vendor's runtime, and prints its pid.
ORPHAN = """
import ctypes as c, glob, os, signal, sys, time
if os.fork():
    os._exit(0)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
memory, size = c.c_void_p(), c.c_size_t(1 << 30)
if sys.argv[1] == "nvidia":
    cuda, context = c.CDLL("libcuda.so.1"), c.c_void_p()
    assert not (cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(c.byref(context), 0) or cuda.cuCtxSetCurrent(context))
    assert not (cuda.cuMemAlloc_v2(c.byref(memory), size) or cuda.cuMemsetD8_v2(memory, 1, size))
    assert not cuda.cuCtxSynchronize()
else:
    from ctypes.util import find_library
    hip = c.CDLL(find_library("amdhip64") or [*glob.glob("/opt/rocm/lib/libamdhip64.so*"), "libamdhip64.so.6"][0])
    assert not (hip.hipMalloc(c.byref(memory), size) or hip.hipMemset(memory, 1, size) or hip.hipDeviceSynchronize())
print(os.getpid(), flush=True)
os.close(1), os.close(2)
time.sleep(300)
"""


@pytest.fixture
def devices():
    try:
        return read_devices()
    except Failure as failure:
        if failure.reason == "no_device":
            pytest.skip("this machine has no accelerator")
        raise


@pytest.fixture
def gpu_info(devices, tmp_path):
    def run():
        (tmp_path / "args").write_text(json.dumps({"ANSIBLE_MODULE_ARGS": {"state_dir": str(tmp_path / "state")}}))
        argv = [sys.executable, "-m", "ansible_collections.gpulease.core.plugins.modules.gpu_info", tmp_path / "args"]
        return json.loads(subprocess.check_output(argv, env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}))

    return run


def whole_cards(info, vendor):
    cards = [d for d in info["devices"] if d["vendor"] == vendor and not d["parent_id"]]
    return cards or pytest.skip(f"this machine has no undivided {vendor} card")


def test_gpu_info_agrees_with_nvidia_smi(gpu_info):
    cards = whole_cards(gpu_info(), "nvidia")
    if not shutil.which("nvidia-smi"):
        pytest.skip("nvidia-smi is not installed")
    query = ["nvidia-smi", "--query-gpu=uuid,name,memory.total,memory.free", "--format=csv,noheader,nounits"]
    rows = {
        row[0]: row[1:] for row in (line.split(", ") for line in subprocess.check_output(query, text=True).splitlines())
    }
    for card in cards:
        name, total, free = rows[card["id"]]
        assert card["name"] == name and card["unified"] == (not total.isdigit())
        if not card["unified"]:
            assert card["total_bytes"] == pytest.approx(int(total) * MIB, abs=MIB)
            assert card["free_bytes"] == pytest.approx(int(free) * MIB, abs=DRIFT)


def test_gpu_info_agrees_with_nvidias_binding(gpu_info):
    cards = whole_cards(gpu_info(), "nvidia")
    nvml = pytest.importorskip("pynvml", reason="nvidia-ml-py is not installed")
    nvml.nvmlInit()
    try:
        for card in cards:
            handle = nvml.nvmlDeviceGetHandleByUUID(card["id"])
            assert card["nodes"] == [f"/dev/nvidia{nvml.nvmlDeviceGetMinorNumber(handle)}"]
            if not card["unified"]:
                memory = nvml.nvmlDeviceGetMemoryInfo(handle)
                assert card["total_bytes"] == memory.total
                assert card["free_bytes"] == pytest.approx(memory.free, abs=DRIFT)
    finally:
        nvml.nvmlShutdown()


def test_gpu_info_agrees_with_amdgpus_sysfs(gpu_info):
    folders = {folder.resolve().name: folder for folder in Path("/sys/class/drm").glob("renderD*/device")}
    for card in whole_cards(gpu_info(), "amd"):
        sizes = {
            path.name[9:]: int(path.read_text()) for path in folders[card["pci"]].glob("mem_info_[vg][rt][at]*_[tu]*")
        }
        pool = "gtt" if card["unified"] and sizes["gtt_total"] > sizes["vram_total"] else "vram"
        assert card["used_bytes"] == pytest.approx(sizes[f"{pool}_used"], abs=DRIFT)
        assert card["free_bytes"] <= card["total_bytes"] <= sizes[f"{pool}_total"]
        assert card["unified"] or card["total_bytes"] == sizes["vram_total"]


@pytest.fixture
def orphan(devices):
    """The device, as it was before, and an orphan of ours that holds memory on it."""
    usable = [d for d in devices if d.vendor in ("nvidia", "amd") and d.runtime_id and (d.free_bytes or 0) > 3 * GIB]
    if not usable:
        pytest.skip("no NVIDIA or AMD device has 3 GiB free")
    device = usable[0]
    env = {name: os.environ[name] for name in ("PATH", "LD_LIBRARY_PATH") if name in os.environ}
    env["CUDA_VISIBLE_DEVICES" if device.vendor == "nvidia" else "ROCR_VISIBLE_DEVICES"] = device.runtime_id
    started = subprocess.run(
        [sys.executable, "-c", ORPHAN, device.vendor],
        check=False,
        env=env,
        capture_output=True,
        text=True,
        start_new_session=True,
    )
    if "OSError" in started.stderr:
        pytest.skip(f"the {device.vendor} runtime is not installed")
    assert started.stdout, started.stderr
    identity = processes.identify(int(started.stdout))
    yield device, identity
    with contextlib.suppress(OSError):
        processes.send(identity, signal.SIGKILL)


def test_an_orphan_is_seen_and_cleared(orphan, gpu_info, monkeypatch, tmp_path):
    device, ours = orphan
    (holder,) = [entry for entry in gpu_info()["holders"] if entry["pid"] == ours.pid]
    assert GIB <= holder["used_bytes"] < 3 * GIB

    # Whatever the planner decides, only the test's own process can be reached.
    send = processes.send

    def guarded(who, number):
        assert who == ours, f"the clear wanted to signal {who}"
        return send(who, number)

    def read_only(engine, *args, run=engines.Engine.run, **options):
        assert args[0] == "ps" or args[:2] == ("container", "inspect"), f"the clear wanted to {args[0]} a container"
        return run(engine, *args, **options)

    monkeypatch.setattr(processes, "send", guarded)
    monkeypatch.setattr(engines.Engine, "run", read_only)
    params = {name: option.get("default") for name, option in SPEC.items()}
    params.update(devices=device.id, lease="default", token=None, state_dir=str(tmp_path / "state"))
    # The others are named by pid, and so is ours, since a test under Slurm or Kubernetes counts as live work.
    others = [entry for entry in snapshot(device.id).holders if entry.pid != ours.pid]
    params.update(need=f"{device.free_bytes - 2 * DRIFT}B", targets=[ours.pid], protect=[entry.pid for entry in others])
    call = Call(params)
    flow.run(call)
    assert [entry["pid"] for entry in call.result["cleared"]] == [ours.pid] and not processes.alive(ours)
    assert call.result["freed_bytes"] > GIB - 2 * DRIFT
