# SPDX-License-Identifier: GPL-3.0-or-later
"""The memory of an AMD APU: a carve-out that the firmware sets aside, and GTT, which is system memory."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping

from .._system.files import list_folder, read_bytes, read_int, read_text
from .._system.quantities import show_size
from . import drm
from .model import Device

MODULES, VMSTAT = "/sys/module", "/proc/vmstat"
_PAGE = os.sysconf("SC_PAGE_SIZE")
# The rows of /proc/meminfo that do not overlap.
_OF_PROCESSES = ("Active", "Inactive", "Unevictable")
_OF_KERNEL = ("Slab", "KernelStack", "PageTables", "SecPageTables", "Percpu", "VmallocUsed", "Hugetlb", "Balloon")


def is_apu(card: drm.Card) -> bool:
    rails = (read_text(f"{card.folder}/hwmon/{name}/in1_label") for name in list_folder(f"{card.folder}/hwmon"))
    return "vddnb" in rails or (
        drm.is_awake(card) and (read_bytes(f"{card.folder}/gpu_metrics") or b"")[2:3] in (b"\2", b"\3")
    )


def gtt_limit(vram: int, gtt: int, stated: int | None) -> int | None:
    """How much GTT compute may take, from the size that KFD states. None: it takes the carve-out."""
    if not stated:  # the rule of Linux 6.15
        return gtt if vram < gtt else None
    by_chance = vram < gtt and stated == _ttm_setting("pages_limit")
    return stated if stated != vram or by_chance else None


def is_carved_out(device: Device) -> bool:
    """Whether what a job takes there is no loss to the system."""
    pools = device.pools or {}
    return bool(pools) and not pools.get("gtt_limit_bytes") and device.total_bytes == pools.get("vram_total_bytes")


def limit_advice(device: Device) -> str:
    """For a refusal: a sentence, after a space, on the setting that keeps an APU below its host's memory. Or ''."""
    pools = {name: size or 0 for name, size in (device.pools or {}).items()}
    limit = "ttm.pages_limit (amdttm.pages_limit with AMD's own driver)"
    if is_carved_out(device):
        other = f"From Linux 6.15 it uses system memory instead, if {limit} is the larger."
        return f" ROCm uses only the carve-out, which is set in the firmware. {other}"
    total, system = device.total_bytes or 0, pools.get("system_total_bytes", 0)
    if not system or not total:
        return ""
    if pools["vram_total_bytes"] > total:
        unused = f"ROCm leaves the {show_size(pools['vram_total_bytes'])} carve-out unused"
        return f" {unused}: that needs Linux 6.15, and amdgpu.gttsize and ttm.pages_limit below its size."
    if total > system * 0.9:
        return ""
    setting = "amdgpu.gttsize" if total < pools["gtt_limit_bytes"] else limit
    return f" The kernel setting {setting} gives it {show_size(total)} of the host's {show_size(system)}."


def freed_pages(meminfo: Mapping[str, int]) -> int:
    """An estimate of TTM's pool: the memory that nothing else explains. The kernel gives it to whoever asks."""
    cards = drm.cards("amdgpu")
    gtt = [drm.size(card, "mem_info_gtt_used") for card in cards]
    if "MemAvailable" not in meminfo or None in gtt:
        return 0
    if "AnonPages" not in meminfo and any(gtt):  # a user's managed weights would count as pool
        return 0
    if not any(is_apu(card) or not drm.size(card, "mem_info_vram_total") for card in cards):
        return 0

    def rows(*names: str) -> int:
        return sum(meminfo.get(name, 0) for name in names)

    zram = re.search(r"nr_zspages (\d+)", read_text(VMSTAT) or "")
    rest = rows("MemTotal") - sum(filter(None, gtt)) - (int(zram[1]) * _PAGE if zram else 0)
    listed = rows("MemFree", *_OF_KERNEL) + max(rows(*_OF_PROCESSES), rows("AnonPages", "Buffers", "Cached"))
    most = _ttm_setting("page_pool_size") or rows("MemTotal") // 2
    return max(0, min(most, rest - max(listed, rows("MemAvailable", "AnonPages"))))


def _ttm_setting(name: str) -> int | None:
    pages = (read_int(f"{MODULES}/{module}/parameters/{name}") for module in ("amdttm", "ttm"))
    return next((count * _PAGE for count in pages if count), None)
