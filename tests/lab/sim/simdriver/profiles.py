# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated machines, and the devices that a profile stands for."""

import json

from . import amd_boards, ascend_boards, nvidia_boards
from .sizes import GIB, parse_size

PROFILES = {
    "none": {"vendor": None, "count": 0},
    **amd_boards.PROFILES,
    **nvidia_boards.PROFILES,
    **ascend_boards.PROFILES,
    "intel": {"vendor": "intel", "count": 1, "total": "16G"},
    "intel-igpu": {"vendor": "intel", "count": 1, "total": "16G", "integrated": True},
}
# Dynamic majors are ones that no driver of an ordinary kernel has taken.
SHARED_NODES = {
    "amd": {"/dev/kfd": (235, 0)},
    "nvidia": {"/dev/nvidiactl": (195, 255), "/dev/nvidia-uvm": (510, 0)},
    "ascend": {"/dev/davinci_manager": (507, 0), "/dev/devmm_svm": (506, 0), "/dev/hisi_hdc": (505, 0)},
    "intel": {},
}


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
        self._boards, self.drm = [], 0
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
        for fields in BOARDS[vendor](self, spec, card, bus):
            common = {"index": len(self.devices), "vendor": vendor, "card": card, "bus": f"0000:{bus:02x}:00.0"}
            device = Device(**{**common, "total": parse_size(spec.get("total", 0)), **fields})
            device.idle = parse_size(spec.get("idle", device.idle))
            device.id = fields.get("id", device.bus)
            self.devices.append(device)

    def next_drm(self):
        self.drm += 1
        render = 127 + self.drm
        return {"drm": self.drm, "render": render, "nodes": {f"/dev/dri/renderD{render}": (226, render)}}


def _intel(machine, spec, card, bus):
    if spec.get("integrated"):
        yield {"name": "Intel UHD Graphics 770", "chip": 0xA780, "bus": "0000:00:02.0", **machine.next_drm()}
    else:
        yield {"name": "Intel Arc A770", "chip": 0x56A0, **machine.next_drm()}


BOARDS = {"amd": amd_boards.devices, "nvidia": nvidia_boards.devices, "ascend": ascend_boards.devices, "intel": _intel}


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
