# SPDX-License-Identifier: GPL-3.0-or-later
"""AMD GPUs, APUs and compute partitions, through amdgpu's and KFD's files in sysfs."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._system.files import list_folder, read_int, read_text
from .._system.quantities import MIB
from . import apu, cpu, drm, walk
from .model import Device, Reader, Reading, Use

NAME, PCI_VENDOR = "AMD", 0x1002
KFD = "/sys/class/kfd/kfd"
_MOST_IDLE = 300 * MIB
# Desktop and laptop processors have 4 to 44 SIMDs. An MI300A has 912.
_MOST_SMALL_SIMDS = 48
_STRIX_HALO = 110501  # it has up to 80, and is made for large models even with 32


class Node(NamedTuple):
    """A GPU or partition, as ROCm sees it."""

    ordinal: int | None  # None: we were not given its node, so ROCr passes over it
    gpu_id: int
    pci: str  # a partition's number takes the place of the function
    render_node: str
    unique_id: int
    size: int | None
    target: int
    simds: int

    @property
    def number(self) -> str | None:
        return None if self.ordinal is None else str(self.ordinal)


def present() -> bool:
    return bool(drm.cards("amdgpu"))


def connect() -> Reader:
    found, nodes = drm.cards("amdgpu"), topology()
    taken = {path for card in found for path in card.render_nodes}
    cards = []
    for card in found:
        own = [node for node in nodes if node.render_node in card.render_nodes]
        parts = [node for node in nodes if node.render_node not in taken and node.pci[:-1] == card.pci[:-1]]
        cards.append(_Card(card, sorted(own + parts, key=lambda node: node.pci)))
    ids = {node.gpu_id: device.id for card in cards for node, device in zip(card.nodes, card.devices)}
    needs_uses = any(card.counted for card in cards)

    def read(with_uses: bool) -> Reading:
        uses = _uses(ids) if with_uses or needs_uses else []
        return Reading([device for card in cards for device in card.measure(uses, with_uses)], uses, [])

    return read


def parse_properties(text: str) -> dict[str, int]:
    pairs = (line.split() for line in text.split("\n"))
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdecimal() and len(pair[1]) <= 20}


def topology() -> list[Node]:
    """The nodes that this process may use, in ROCm's order."""
    nodes: list[Node] = []
    for number in sorted(int(name) for name in list_folder(f"{KFD}/topology/nodes") if name.isdigit()):
        folder = f"{KFD}/topology/nodes/{number}"
        gpu_id, facts = read_int(f"{folder}/gpu_id"), parse_properties(read_text(f"{folder}/properties") or "")
        if gpu_id and facts:
            place, render_node = facts.get("location_id", 0), f"/dev/dri/renderD{facts.get('drm_render_minor')}"
            nodes.append(
                Node(
                    sum(node.ordinal is not None for node in nodes) if os.path.exists(render_node) else None,
                    gpu_id,
                    f"{facts.get('domain', 0):04x}:{place >> 8:02x}:{place >> 3 & 31:02x}.{place & 7}",
                    render_node,
                    facts.get("unique_id", 0),
                    parse_properties(read_text(f"{folder}/mem_banks/0/properties") or "").get("size_in_bytes"),
                    facts.get("gfx_target_version", 0),
                    facts.get("simd_count", 0),
                )
            )
    return nodes


def _is_small(nodes: list[Node]) -> bool:
    return sum(node.simds for node in nodes) <= _MOST_SMALL_SIMDS and all(node.target != _STRIX_HALO for node in nodes)


def _uses(ids: dict[int, str]) -> list[Use]:
    sizes = (
        Use(int(pid), device_id, read_int(f"{KFD}/proc/{pid}/vram_{gpu_id}"))
        for pid in list_folder(f"{KFD}/proc")
        if pid.isdigit()
        for gpu_id, device_id in ids.items()
    )
    # No file: the process may not use that GPU.
    return [use._replace(used_bytes=drm.possible(use.used_bytes)) for use in sizes if use.used_bytes is not None]


class _Card:
    """What does not change is read once, so that a sample costs a few small reads."""

    def __init__(self, card: drm.Card, nodes: list[Node]) -> None:
        self.card, self.nodes = card, nodes
        monitors = [f"{card.folder}/hwmon/{name}" for name in list_folder(f"{card.folder}/hwmon")]
        self.power = _existing(monitors, "power1_average", "power1_input")
        self.temperature = _existing(monitors, "temp1_input", "temp2_input", "temp3_input")
        self.vram, self.gtt = self._number("mem_info_vram_total"), self._number("mem_info_gtt_total")
        self.apu = apu.is_apu(card)
        stated = nodes[0].size if nodes else None
        self.gtt_limit = apu.gtt_limit(self.vram or 0, self.gtt or 0, stated) if self.apu else None
        # sysfs has no figure for a partition, or for a chip without VRAM such as the MI300A.
        self.counted = len(nodes) > 1 or bool(nodes and not self.vram and not self.apu)
        whole = Device(
            card.pci,
            None,
            "amd",
            read_text(f"{card.folder}/product_name") or self._name(card),
            unified=self.apu or (self.counted and not self.vram),
            pci=card.pci,
            nodes=card.render_nodes,
            shared_nodes=("/dev/kfd",) if os.path.exists("/dev/kfd") else (),
            display_nodes=card.display_nodes,
            # One that KFD does not list is of no use to ROCm.
            small_integrated=self.apu and _is_small(nodes),
        )
        if len(nodes) > 1:
            self.devices = [
                whole._replace(
                    id=node.pci,
                    name=f"{whole.name} partition {node.pci[-1]}",
                    nodes=(node.render_node,),
                    display_nodes=() if number else card.display_nodes,
                    runtime_id=node.number,  # partitions share their unique id
                    parent_id=card.pci,
                )
                for number, node in enumerate(nodes)
            ]
        else:
            names = [
                node.number and (f"GPU-{node.unique_id:016x}" if node.unique_id else node.number) for node in nodes
            ]
            self.devices = [whole._replace(runtime_id=names[0] if names else None)]

    def measure(self, uses: list[Use], thorough: bool) -> list[Device]:
        used = self._number("mem_info_vram_used")
        if self.counted:
            devices = self._count(used, uses)
        elif self.apu:
            devices = [self._apu(used)]
        else:
            if used is not None and self.vram:
                used = min(self.vram, used + self._evicted(used, thorough))
            devices = [_with_memory(self.devices[0], self.vram or None, used)]
        if not drm.is_awake(self.card):  # reading a sensor would wake it
            return devices
        busy, activity = self._number("gpu_busy_percent"), self._number("mem_busy_percent")
        power, heat = _first(self.power, 1e6), _first(self.temperature, 1e3)
        return [
            device._replace(
                utilization_percent=busy,
                memory_activity_percent=activity,
                power_watts=None if number else power,  # the card's, so that it is summed once
                temperature_celsius=heat,
            )
            for number, device in enumerate(devices)
        ]

    def _apu(self, vram_used: int | None) -> Device:
        """GTT is only a limit: its pages come from system memory."""
        gtt_used, system = self._number("mem_info_gtt_used"), cpu.memory()
        device = self.devices[0]._replace(
            pools={
                "vram_total_bytes": self.vram,
                "vram_used_bytes": vram_used,
                "gtt_total_bytes": self.gtt,
                "gtt_used_bytes": gtt_used,
                "gtt_limit_bytes": self.gtt_limit,
                "system_total_bytes": system.total,
            }
        )
        if self.gtt_limit is None:
            return _with_memory(device, self.vram or None, vram_used)
        total = min(filter(None, (self.gtt_limit, self.gtt, system.total)))
        device = _with_memory(device, total, gtt_used, system.free)
        return device._replace(free_bytes=None) if system.free is None else device

    def _evicted(self, vram_used: int, thorough: bool) -> int:
        """Only fdinfo tells evicted memory from the rest of GTT. A mere sample walks /proc only if GTT has the most."""
        if (self._number("mem_info_gtt_used") or 0) <= max(_MOST_IDLE, 0 if thorough else vram_used):
            return 0
        numbers = set(filter(None, map(walk.number_of, (*self.card.render_nodes, *self.card.display_nodes))))
        texts = (text for opener in walk.walk(numbers).openers for _number, text in opener.fdinfo)
        return sum({drm.parse_fdinfo(text).number: drm.evicted_bytes(text) for text in texts}.values())

    def _count(self, card_used: int | None, uses: list[Use]) -> list[Device]:
        """Add up KFD's processes. What they leave unexplained on the card is shared out."""
        listed = [[use.used_bytes for use in uses if use.device_id == device.id] for device in self.devices]
        rest = max(0, (card_used or 0) - sum(size or 0 for sizes in listed for size in sizes))
        doubtful = any(None in sizes for sizes in listed)  # the rest is then probably that process's
        room = self.vram - (card_used or 0) if self.vram else cpu.memory().free
        devices = []
        for device, node, sizes in zip(self.devices, self.nodes, listed):
            share = rest if None in sizes else 0 if doubtful else rest // len(listed)
            used = None if None in sizes and not card_used else sum(filter(None, sizes)) + share
            devices.append(_with_memory(device, node.size, used, room))
        return devices

    def _name(self, card: drm.Card) -> str:
        target = self.nodes[0].target if self.nodes else 0
        model = f"gfx{target // 10000}{target // 100 % 100:x}{target % 100:x}" if target else card.chip
        return f"AMD {'APU' if self.apu else 'GPU'} {model}".strip()

    def _number(self, name: str) -> int | None:
        return drm.size(self.card, name)


def _with_memory(device: Device, total: int | None, used: int | None, room: int | None = None) -> Device:
    if total is None or used is None:
        return device._replace(total_bytes=total, used_bytes=used)
    free = max(0, min(total - used, total if room is None else room))
    return device._replace(
        total_bytes=total, used_bytes=used, free_bytes=free, idle_bytes=min(_MOST_IDLE, total // 500)
    )


def _existing(folders: list[str], *names: str) -> list[str]:
    return [f"{folder}/{name}" for name in names for folder in folders if os.path.exists(f"{folder}/{name}")]


def _first(paths: list[str], scale: float) -> float | None:
    return next((value / scale for value in map(read_int, paths) if value is not None), None)
