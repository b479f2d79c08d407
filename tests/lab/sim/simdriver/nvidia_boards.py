# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated NVIDIA cards."""

import uuid

from .sizes import MIB, parse_size

PROFILES = {
    "nvidia-1": {"vendor": "nvidia", "count": 1, "total": "81559M"},
    "nvidia-2": {"vendor": "nvidia", "count": 2, "total": "81559M"},
    "nvidia-8": {"vendor": "nvidia", "count": 8, "total": "81559M"},
    "nvidia-mig": {"vendor": "nvidia", "count": 1, "total": "81559M", "mig": True},
    "gb10": {"vendor": "nvidia", "count": 1, "total": "120G", "ram": "120G"},
}
NVIDIA_MINORS = [2, 0, 3, 1, 6, 7, 4, 5, *range(8, 64)]
# Slot, GPU instance id, name, MiB. Slot 2 is empty.
MIG_INSTANCES = [(0, 2, "3g.40gb", 40448), (1, 3, "2g.20gb", 20096), (3, 9, "1g.10gb", 9984)]


def devices(machine, spec, card, bus):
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


def _uuid(prefix, seed):
    return f"{prefix}-{uuid.uuid5(uuid.NAMESPACE_OID, f'{prefix}{seed}')}"
