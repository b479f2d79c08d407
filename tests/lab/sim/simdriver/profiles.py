# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated machines, and the devices that a profile stands for."""

import json
import re
import uuid

MIB = 1 << 20
GIB = 1 << 30

PROFILES = {
    "none": {"vendor": None, "count": 0},
    "strix-halo": {"vendor": "amd", "count": 1, "carve_out": "512M", "gtt": "124G", "ram": "125G"},
    "strix-halo-96": {"vendor": "amd", "count": 1, "carve_out": "96G", "gtt": "15872M", "ram": "31G"},
    "amd-2": {"vendor": "amd", "count": 2, "total": "48G"},
    "amd-partitions": {"vendor": "amd", "count": 2, "total": "48G", "partitions": 4},
    "nvidia-1": {"vendor": "nvidia", "count": 1, "total": "81559M"},
    "nvidia-2": {"vendor": "nvidia", "count": 2, "total": "81559M"},
    "nvidia-8": {"vendor": "nvidia", "count": 8, "total": "81559M"},
    "nvidia-mig": {"vendor": "nvidia", "count": 1, "total": "81559M", "mig": True},
    "gb10": {"vendor": "nvidia", "count": 1, "total": "120G", "ram": "120G"},
    "ascend-910b": {"vendor": "ascend", "count": 8, "total": "32G", "chips": 1},
    "ascend-a3": {"vendor": "ascend", "count": 4, "total": "64G", "chips": 2},
    "intel": {"vendor": "intel", "count": 1, "total": "16G"},
}
NVIDIA_MINORS = [2, 0, 3, 1, 6, 7, 4, 5, *range(8, 64)]
# Slot, GPU instance id, name, MiB. Slot 2 is empty.
MIG_INSTANCES = [(0, 2, "3g.40gb", 40448), (1, 3, "2g.20gb", 20096), (3, 9, "1g.10gb", 9984)]
# Dynamic majors are ones that no driver of an ordinary kernel has taken.
SHARED_NODES = {
    "amd": {"/dev/kfd": (235, 0)},
    "nvidia": {"/dev/nvidiactl": (195, 255), "/dev/nvidia-uvm": (510, 0)},
    "ascend": {"/dev/davinci_manager": (507, 0), "/dev/devmm_svm": (506, 0), "/dev/hisi_hdc": (505, 0)},
    "intel": {},
}


def parse_size(text):
    """Bytes, from a number with an optional K, M, G or T."""
    match = re.fullmatch(r"(\d+(?:\.\d+)?)(?:([KMGT])(?:i?B)?)?", str(text), re.IGNORECASE)
    if not match:
        raise ValueError(f"not a size: {text}")
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))


class Device:
    """Something that memory is taken from: a card, a chip, a partition or a MIG instance.

    `card` counts the vendor's boards. `nodes` maps the device's own nodes to their numbers. A `unified` device
    takes its memory from the system's. Vendors add fields of their own.
    """

    def __init__(self, **fields):
        self.unified, self.reserved, self.idle, self.mig = False, 0, 0, None
        self.__dict__.update(fields)
        self.paths = [*SHARED_NODES[self.vendor], *self.nodes]


class Machine:
    """All of a host's devices. `ram` is None where /proc/meminfo stays the real one."""

    def __init__(self, profile):
        self.devices, self.ram, self.system_used = [], None, 2 * GIB
        self._boards, self._drm = [], 0
        for spec in _specs(profile):
            if "ram" in spec:
                self.ram = parse_size(spec["ram"])
            self.system_used = parse_size(spec.get("system_used", self.system_used))
            for _count in range(spec["count"]):
                self._add_board(spec)

    def of(self, vendor):
        return [device for device in self.devices if device.vendor == vendor]

    def _add_board(self, spec):
        vendor = spec["vendor"]
        card, bus = self._boards.count(vendor), 0x0C + 0x0B * len(self._boards)
        self._boards.append(vendor)
        for fields in getattr(self, "_" + vendor)(spec, card, bus):
            common = {"index": len(self.devices), "vendor": vendor, "card": card, "bus": f"0000:{bus:02x}:00.0"}
            device = Device(**{**common, "total": parse_size(spec.get("total", 0)), **fields})
            device.idle = parse_size(spec.get("idle", device.idle))
            device.id = fields.get("id", device.bus)
            self.devices.append(device)

    def _next_drm(self):
        self._drm += 1
        render = 127 + self._drm
        return {"drm": self._drm, "render": render, "nodes": {f"/dev/dri/renderD{render}": (226, render)}}

    def _amd(self, spec, card, bus):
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
                **self._next_drm(),
                "partition": partition,
                "partitions": partitions,
                "gpu_id": 20000 + 1237 * self._drm,
                "unique_id": 0 if "carve_out" in spec else 0x9A3C5E7F10B2D400 + card,
            }

    def _nvidia(self, spec, card, bus):
        minor = NVIDIA_MINORS[card]
        board = {"id": _uuid("GPU", card), "name": "NVIDIA H100 80GB HBM3", "minor": minor, "reserved": 479 * MIB}
        board["nodes"] = {f"/dev/nvidia{minor}": (195, minor)}
        if "ram" in spec:
            board.update(name="NVIDIA GB10", unified=True, reserved=0, bus=f"000f:{card + 1:02x}:00.0")
        if not spec.get("mig"):
            yield board
            return
        for slot, instance, name, mib in MIG_INSTANCES:
            cap = 3 + 135 * minor + 9 * instance
            yield {
                **board,
                "id": _uuid("MIG", f"{card}.{slot}"),
                "total": mib * MIB,
                "reserved": 0,
                "idle": 12 * MIB,
                "nodes": {**board["nodes"], f"/dev/nvidia-caps/nvidia-cap{cap}": (509, cap)},
                "mig": {"slot": slot, "instance": instance, "name": name},
                "parent": {**board, "total": parse_size(spec["total"])},
            }

    def _ascend(self, spec, card, bus):
        for chip in range(spec["chips"]):
            physical = len(self.of("ascend"))
            yield {
                "name": "910B4" if spec["chips"] == 1 else "Ascend910",
                "bus": f"0000:{bus + 2 * chip:02x}:00.0",
                "idle": (2949 if spec["chips"] == 1 else 3133) * MIB,
                "chip": chip,
                "physical": physical,
                "nodes": {f"/dev/davinci{physical}": (508, physical)},
            }

    def _intel(self, spec, card, bus):
        yield {"name": "Intel Arc A770", "chip": 0x56A0, **self._next_drm()}


def _uuid(prefix, seed):
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{prefix}{seed}')}"


def _specs(profile):
    parts = json.loads(profile) if profile.startswith(("{", "[")) else profile.split("+")
    for part in parts if isinstance(parts, list) else [parts]:
        changes = {"profile": part} if isinstance(part, str) else part
        if changes.get("profile") not in PROFILES:
            raise ValueError(f"unknown profile {changes.get('profile')}: choose from {', '.join(PROFILES)}")
        base = PROFILES[changes["profile"]]
        unknown = set(changes) - set(base) - {"profile", "idle", "system_used"}
        if unknown:
            raise ValueError(f"{changes['profile']} has no setting {', '.join(sorted(unknown))}")
        yield {**base, **changes}
