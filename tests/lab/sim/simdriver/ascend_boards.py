# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated Ascend chips."""

from .sizes import MIB

PROFILES = {
    "ascend-910b": {"vendor": "ascend", "count": 8, "total": "32G", "chips": 1},
    "ascend-a3": {"vendor": "ascend", "count": 4, "total": "64G", "chips": 2},
}


def devices(machine, spec, card, bus):
    for chip in range(spec["chips"]):
        physical = len(machine.of("ascend"))
        yield {
            "name": "910B4" if spec["chips"] == 1 else "Ascend910",
            "bus": f"0000:{bus + 2 * chip:02x}:00.0",
            "idle": (2949 if spec["chips"] == 1 else 3133) * MIB,
            "chip": chip,
            "physical": physical,
            "nodes": {f"/dev/davinci{physical}": (508, physical)},
        }
