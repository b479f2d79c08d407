# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_hold on this machine's own accelerator. It signals only the processes that it starts.

    .venv/bin/pytest tests/hardware/test_hold.py

It holds up to half of what is free on the device with the most, or on $GPULEASE_DEVICE. One test briefly holds nearly
all of it, and runs only if nobody else uses that device. Set $GPULEASE_HOLD_IMAGE where the host lacks the library.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._probe.devices import read_devices
from ansible_collections.gpulease.core.plugins.module_utils._probe.snapshot import snapshot
from ansible_collections.gpulease.core.plugins.module_utils._system.clock import wait_for
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure

GIB, MIB = 1 << 30, 1 << 20
REPO = Path(__file__).parents[2]


@pytest.fixture
def device():
    try:
        found = read_devices(os.environ.get("GPULEASE_DEVICE", "all"))
    except Failure as failure:
        if failure.reason != "no_device":
            raise
        found = []
    usable = [d for d in found if d.vendor in ("nvidia", "amd", "ascend") and (d.free_bytes or 0) >= 4 * GIB]
    if not usable:
        pytest.skip("needs an NVIDIA, AMD or Ascend device with 4 GiB free")
    return max(usable, key=lambda d: d.free_bytes)


@pytest.fixture
def call(device, tmp_path):
    def run(module, **args):
        if module == "gpu_hold":
            args = {"ttl": "2m", "image": os.environ.get("GPULEASE_HOLD_IMAGE", ""), **args}
        args = {"devices": device.id, "state_dir": str(tmp_path / "state"), **args}
        argv = [sys.executable, "-m", "ansible.cli.adhoc", "localhost", "--tree", tmp_path / "results"]
        argv += ["-m", f"gpulease.core.{module}", "-a", json.dumps(args)]
        argv += ["-e", json.dumps({"ansible_python_interpreter": sys.executable})]
        done = subprocess.run(
            argv, check=False, cwd=REPO, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=600
        )
        assert done.returncode in (0, 2), done.stdout + done.stderr
        result = json.loads((tmp_path / "results/localhost").read_text())
        if result.get("reason") == "no_runtime":
            pytest.skip(result["msg"])
        return result

    yield run
    run("gpu_lease", state="released")


def taken(device):
    """How much more is in use than before the test, by the driver's own count."""
    return read_devices([device.id])[0].used_bytes - device.used_bytes


def holders():
    titles = subprocess.run(["ps", "-ww", "-eo", "pid=,args="], capture_output=True, text=True, check=True).stdout
    return {line.split()[0] for line in titles.splitlines() if " gpulease hold: lease default," in line}


def test_memory_is_held_resized_by_the_same_process_and_let_go(device, call):
    earlier = holders()
    assert call("gpu_hold", size="2GiB").get("held_bytes") == 2 * GIB
    assert 2 * GIB - 64 * MIB <= taken(device) < 3 * GIB
    (holder,) = holders() - earlier
    assert not call("gpu_hold", size="2GiB")["changed"]
    assert call("gpu_hold", size="600MiB")["held_bytes"] == 600 * MIB
    assert taken(device) < 2 * GIB and holders() - earlier == {holder}
    assert call("gpu_hold", state="released")["changed"]
    assert taken(device) < 256 * MIB


def test_more_than_the_device_has_is_refused_and_nothing_stays(device, call):
    assert call("gpu_hold", size=f"{device.total_bytes + GIB}B")["reason"] == "not_enough_memory"
    assert taken(device) < 256 * MIB


def test_keep_free_never_leaves_less(device, call):
    if snapshot([device.id]).users_of(device.id):
        pytest.skip("someone else uses the device")
    assert call("gpu_hold", keep_free="2GiB")["held_bytes"] > 0
    free = read_devices([device.id])[0].free_bytes
    assert free >= 2 * GIB and (device.unified or free < 3 * GIB)


def test_it_yields_to_a_job_and_returns_when_the_job_crashes(device, call, tmp_path):
    assert call("gpu_hold", size="2GiB").get("held_bytes") == 2 * GIB
    crash = tmp_path / "crash"
    script = 'until [ -e "$0" ]; do sleep 0.1; done; kill -SEGV $$'
    assert call("gpu_process", state="started", command=["sh", "-c", script, str(crash)])["running"]
    assert taken(device) < 256 * MIB
    crash.touch()
    assert wait_for(lambda: taken(device) >= 2 * GIB - 64 * MIB, 60)


def test_it_expires(device, call):
    assert call("gpu_hold", size="1GiB", ttl="10s").get("held_bytes") == GIB
    assert taken(device) >= GIB - 64 * MIB
    assert wait_for(lambda: taken(device) < 256 * MIB, 60, slowest=0.5)
