# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated AMD cards and APUs."""

from .sizes import GIB, MIB, parse_size

PROFILES = {
    "strix-halo": {"vendor": "amd", "count": 1, "carve_out": "512M", "gtt": "124G", "ram": "125G"},
    "strix-halo-96": {"vendor": "amd", "count": 1, "carve_out": "96G", "gtt": "15872M", "ram": "31G"},
    "amd-2": {"vendor": "amd", "count": 2, "total": "48G"},
    "amd-partitions": {"vendor": "amd", "count": 2, "total": "48G", "partitions": 4},
}


def devices(machine, spec, card, bus):
    partitions = spec.get("partitions", 1)
    for partition in range(partitions):
        fields = {"name": "AMD Radeon PRO W7900", "chip": 0x7448, "gfx": 110000, "gtt": 32 * GIB, "idle": 26 * MIB}
        if partitions > 1:
            fields.update(name="AMD Instinct MI300X", chip=0x74A1, gfx=90402, bus=f"0000:{bus:02x}:00.{partition}")
        if "carve_out" in spec:
            vram, gtt = parse_size(spec["carve_out"]), parse_size(spec["gtt"])
            fields.update(name="AMD Radeon 8060S", chip=0x1586, gfx=110501, carve_out=vram, gtt=gtt)
            # Recent kernels give compute whichever pool is larger.
            fields.update(total=max(vram, gtt), unified=vram < gtt)
        yield {
            "carve_out": None,
            **fields,
            **machine.next_drm(),
            "partition": partition,
            "partitions": partitions,
            "gpu_id": 20000 + 1237 * machine.drm,
            "unique_id": 0 if "carve_out" in spec else 0x9A3C5E7F10B2D400 + card,
        }
