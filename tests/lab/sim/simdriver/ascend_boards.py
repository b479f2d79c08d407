# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated Ascend chips."""

from .sizes import MIB

PROFILES = {
    "ascend-910b": {"vendor": "ascend", "count": 8, "total": "32G", "chips": 1, "name": "910B4", "alarm": []},
    "ascend-a3": {"vendor": "ascend", "count": 4, "total": "64G", "chips": 2, "name": "Ascend910", "alarm": []},
    "ascend-950": {"vendor": "ascend", "count": 2, "total": "128G", "chips": 1, "name": "Ascend950PR", "alarm": []},
}
IDLE_MIB = {"910B4": 2949, "Ascend910": 3133, "Ascend950PR": 5242}


def devices(machine, spec, card, bus):
    for chip in range(spec["chips"]):
        physical = len(machine.of("ascend"))
        yield {
            "name": spec["name"],
            "health": "Alarm" if physical in spec["alarm"] else "OK",
            "bus": f"0000:{bus + 2 * chip:02x}:00.0",
            "idle": IDLE_MIB[spec["name"]] * MIB,
            "chip": chip,
            "physical": physical,
            "nodes": {f"/dev/davinci{physical}": (508, physical)},
        }
