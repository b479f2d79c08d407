# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated AMD cards and APUs."""

from .sizes import GIB, MIB, parse_size

APU = {"vendor": "amd", "count": 1, "carve_out": "512M", "model": "halo", "linux": "6.17", "pages_limit": None}
PROFILES = {
    "strix-halo": {**APU, "gtt": "124G", "ram": "125G"},
    "strix-halo-96": {**APU, "carve_out": "96G", "gtt": "15872M", "ram": "31G"},
    "amd-igpu": {**APU, "model": "raphael", "gtt": "31G", "ram": "62G"},
    "amd-2": {"vendor": "amd", "count": 2, "total": "48G"},
    "amd-partitions": {"vendor": "amd", "count": 2, "total": "48G", "partitions": 4},
}
MODELS = {
    "radeon": {"name": "AMD Radeon PRO W7900", "chip": 0x7448, "gfx": 110000, "simds": 192},
    "instinct": {"name": "AMD Instinct MI300X", "chip": 0x74A1, "gfx": 90402, "simds": 304},
    "halo": {"name": "AMD Radeon 8060S", "chip": 0x1586, "gfx": 110501, "simds": 80},
    "halo-380": {"name": "AMD Radeon 8040S", "chip": 0x1586, "gfx": 110501, "simds": 32},
    "strix-point": {"name": "AMD Radeon 890M", "chip": 0x150E, "gfx": 110500, "simds": 32},
    "raphael": {"name": "AMD Radeon Graphics", "chip": 0x164E, "gfx": 100306, "simds": 4},
}


def devices(machine, spec, card, bus):
    partitions = spec.get("partitions", 1)
    for partition in range(partitions):
        fields = {**MODELS[spec.get("model", "radeon")], "gtt": 32 * GIB, "idle": 26 * MIB}
        if partitions > 1:
            fields.update(MODELS["instinct"], bus=f"0000:{bus:02x}:00.{partition}")
        if "carve_out" in spec:
            fields.update(_apu(spec))
        yield {
            "carve_out": None,
            **fields,
            **machine.next_drm(),
            "partition": partition,
            "partitions": partitions,
            "gpu_id": 20000 + 1237 * machine.drm,
            "unique_id": 0 if "carve_out" in spec else 0x9A3C5E7F10B2D400 + card,
        }


def _apu(spec):
    """As amdgpu_ttm_init and amdgpu_amdkfd_get_local_mem_info decide. `gtt` is what amdgpu.gttsize sets."""
    vram, gtt = parse_size(spec["carve_out"]), parse_size(spec["gtt"])
    linux = tuple(map(int, spec["linux"].split(".")))
    in_gtt = linux >= (6, 10) and (linux < (6, 15) or vram < gtt)
    total = parse_size(spec["pages_limit"] or gtt) if in_gtt else vram
    return {"carve_out": vram, "gtt": gtt, "total": total, "unified": in_gtt, "linux": linux}
