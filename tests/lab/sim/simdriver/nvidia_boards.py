# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated NVIDIA cards."""

import uuid

from .sizes import MIB, parse_size

PROFILES = {
    "nvidia-1": {"vendor": "nvidia", "count": 1, "total": "81559M"},
    "nvidia-2": {"vendor": "nvidia", "count": 2, "total": "81559M"},
    "nvidia-8": {"vendor": "nvidia", "count": 8, "total": "81559M"},
    "nvidia-mig": {"vendor": "nvidia", "count": 1, "total": "81559M", "mig": "h100"},
    "h200-mig": {"vendor": "nvidia", "count": 1, "total": "143771M", "mig": "h200", "model": "NVIDIA H200"},
    "gb10": {"vendor": "nvidia", "count": 1, "total": "120G", "ram": "120G", "model": "NVIDIA GB10"},
    "gh200": {"vendor": "nvidia", "count": 1, "total": "97871M", "model": "NVIDIA GH200 480GB", "numa": 1},
    "jetson": {"vendor": "nvidia", "count": 1, "total": "61G", "ram": "61G", "model": "Orin (nvgpu)"},
}
NVIDIA_MINORS = [2, 0, 3, 1, 6, 7, 4, 5, *range(8, 64)]
# Slot, GPU instance id, compute instance id, name, MiB. The H100's slot 2 is empty.
MIG_INSTANCES = {
    "h100": [(0, 2, 0, "3g.40gb", 40448), (1, 3, 0, "2g.20gb", 20096), (3, 9, 0, "1g.10gb", 9984)],
    "h200": [
        (0, 2, 0, "1c.3g.71gb", 71424),
        (1, 2, 1, "2c.3g.71gb", 71424),
        (2, 3, 0, "2g.35gb", 33280),
        (3, 9, 0, "1g.18gb", 16384),
        (4, 10, 0, "1g.18gb", 16384),
    ],
}


def devices(machine, spec, card, bus):
    minor, name = NVIDIA_MINORS[card], spec.get("model", "NVIDIA H100 80GB HBM3")
    board = {"id": _uuid("GPU", card), "name": name, "minor": minor, "reserved": 479 * MIB}
    board.update(nodes={f"/dev/nvidia{minor}": (195, minor)}, numa=spec.get("numa"), jetson="nvgpu" in name)
    if "ram" in spec:
        board.update(unified=True, reserved=0, bus=f"000f:{card + 1:02x}:00.0")
    if board["jetson"]:  # Its UUID has no prefix, and another module drives it.
        board.update(id=board["id"].removeprefix("GPU-"), nodes={"/dev/nvgpu/igpu0/ctrl": (508, 0)})
    if not spec.get("mig"):
        yield board
        return
    for slot, instance, compute, profile, mib in MIG_INSTANCES[spec["mig"]]:
        # A process needs both its GPU instance's and its compute instance's. The numbers follow nv-caps.c of 595.45.
        first, path = 3 + 135 * minor + 9 * instance, f"gpu{minor}/gi{instance}"
        caps = {f"{path}/access": first, f"{path}/ci{compute}/access": first + 1 + compute}
        yield {
            **board,
            "id": _uuid("MIG", f"{card}.{slot}"),
            "total": mib * MIB,
            "reserved": 0,
            "idle": 12 * MIB,
            "pool": path,
            "nodes": {**board["nodes"], **{f"/dev/nvidia-caps/nvidia-cap{cap}": (509, cap) for cap in caps.values()}},
            "mig": {"slot": slot, "instance": instance, "compute": compute, "name": profile, "caps": caps},
            "parent": {**board, "total": parse_size(spec["total"])},
        }


def proc_files(devices):
    """Those under /proc/driver that only MIG and NUMA cards need."""
    files = {f"nvidia/gpus/{d.bus}/numa_status": f"Node:      {d.numa}\nStatus:    online\n" for d in devices if d.numa}
    if caps := {name: minor for d in devices if d.mig for name, minor in d.mig["caps"].items()}:
        files["nvidia-caps/mig-minors"] = "config 1\nmonitor 2\n" + "".join(f"{n} {m}\n" for n, m in caps.items())
    return files


def _uuid(prefix, seed):
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{prefix}{seed}')}"
