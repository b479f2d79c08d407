# SPDX-License-Identifier: GPL-3.0-or-later
"""System memory, as the device `cpu` and as the capacity of unified accelerators."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from .._system import processes
from .._system.files import read_text
from .._system.quantities import KIB, MIB
from . import apu
from .model import CPU, Device, Use

TRIVIAL_BYTES = 8 * MIB
MEMINFO = "/proc/meminfo"
_ROW = re.compile(r"^(\w+):[ \t]*([0-9]{1,19})[ \t]*kB", re.MULTILINE)


class SystemMemory(NamedTuple):
    total: int | None
    available: int | None
    gpu_pool: int  # pages that GPUs have freed and the kernel keeps for them; not part of `available`

    @property
    def free(self) -> int | None:
        return None if self.available is None else self.available + self.gpu_pool


def parse_meminfo(text: str, estimate: Callable[[dict[str, int]], int] = lambda _sizes: 0) -> SystemMemory:
    """Linux 7.1 states the GPUs' pool. Without that, or with a figure that cannot be true, `estimate` gives it."""
    sizes = {name: int(amount) * KIB for name, amount in _ROW.findall(text)}
    total, available, pool = (sizes.get(name) for name in ("MemTotal", "MemAvailable", "GPUReclaim"))
    if pool is None or pool + (available or 0) > (total or 0):
        pool = estimate(sizes)
    return SystemMemory(total, available, pool)


def memory() -> SystemMemory:
    return parse_meminfo(read_text(MEMINFO) or "", apu.freed_pages)


def device() -> Device:
    system = memory()
    used = None if system.total is None or system.free is None else system.total - system.free
    return Device(CPU, None, CPU, "system memory", True, system.total, used, system.free)


def uses() -> list[Use]:
    page = os.sysconf("SC_PAGE_SIZE")
    resident = ((process.pid, process.resident_pages * page) for process in processes.table().values())
    return [Use(pid, CPU, size) for pid, size in resident if size >= TRIVIAL_BYTES]
