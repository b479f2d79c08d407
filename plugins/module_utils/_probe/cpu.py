# SPDX-License-Identifier: GPL-3.0-or-later
"""System memory, as the device `cpu` and as the capacity of unified accelerators."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._system import processes
from .._system.files import read_text
from .._system.quantities import KIB, MIB
from .model import CPU, Device, Use

TRIVIAL_BYTES = 8 * MIB


class SystemMemory(NamedTuple):
    total: int | None
    available: int | None
    gpu_pool: int  # pages that GPUs have freed and the kernel keeps for them; not part of `available`


def parse_meminfo(text: str) -> SystemMemory:
    sizes = {}
    for line in text.split("\n"):
        if line.startswith(("Mem", "GPU")):
            name, _colon, rest = line.partition(":")
            amount = rest.strip().removesuffix("kB").strip()
            if amount.isdecimal() and len(amount) < 20:
                sizes[name] = int(amount) * KIB
    return SystemMemory(sizes.get("MemTotal"), sizes.get("MemAvailable"), sizes.get("GPUReclaim", 0))


def memory() -> SystemMemory:
    return parse_meminfo(read_text("/proc/meminfo") or "")


def device() -> Device:
    total, available, _gpu_pool = memory()
    used = None if total is None or available is None else total - available
    return Device(CPU, None, CPU, "system memory", True, total, used, available)


def uses() -> list[Use]:
    page = os.sysconf("SC_PAGE_SIZE")
    resident = ((process.pid, process.resident_pages * page) for process in processes.table().values())
    return [Use(pid, CPU, size) for pid, size in resident if size >= TRIVIAL_BYTES]
