# SPDX-License-Identifier: GPL-3.0-or-later
"""What the probe reads from NVIDIA's driver, through NVML and through nvidia-smi."""

import importlib
import os
import threading

import pytest
from lab.sim import simgpu

from flows import driver
from flows.host import GIB

ways = pytest.mark.parametrize("way", ["nvml", "nvidia_smi"])


@ways
def test_misreported_holders_are_read_as_the_driver_gives_them(host, way):
    driver.load_libraries()
    module = importlib.import_module(f"gpulease._probe.{way}")
    read = module.connect() if way == "nvml" else module.connect("nvidia-smi")
    thread = threading.Thread(target=threading.Event().wait, daemon=True)
    thread.start()
    simgpu.take("0=60G")
    me = os.getpid()
    for fault, entries in {
        "zero-size": [(me, 0)],
        "no-size": [(me, None)],
        "thread-ids": [(thread.native_id, 60 * GIB)],
        "host-pids": [(me + 3_000_000, 60 * GIB)],
        "host-pids 1": [(1, 60 * GIB)],
        "unlisted": [],
    }.items():
        host.run(f"simgpu fault {fault}")
        reading = read(True)
        assert [(use.pid, use.used_bytes) for use in reading.uses] == entries, fault
        assert reading.devices[0].used_bytes == 60 * GIB
        host.run(f"simgpu fault {fault.split()[0]} off")
