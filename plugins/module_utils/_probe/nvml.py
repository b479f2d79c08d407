# SPDX-License-Identifier: GPL-3.0-or-later
"""NVIDIA's management library, through ctypes. A call can block for ever, so the caller bounds it."""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterable
from typing import Any, NamedTuple

from .._system.errors import Failure
from . import nvidia_devices
from .model import Device, Reader, Reading, Use

_NOT_SUPPORTED, _NO_PERMISSION, _TOO_SMALL, _MISSING, _MISMATCH, _NO_GPU = 3, 4, 7, 13, 18, 28
_BROKEN = (9, 15, 16, 18)  # no driver, GPU lost, reset required, versions differ
_UNKNOWN_SIZE = 2**64 - 1
_MEMORY_V2, _TEMPERATURE_V1 = 0x02000028, 0x0100000C
# The _v3 lists are left alone: some drivers changed the size of their entries.
_PROCESS_LAYOUTS = (("_v2", "I4xQ4xI"), ("", "I4xQ"))
_NO_NUMBER = 2**32 - 1
_MODES = {1: "Exclusive_Thread", 2: "Prohibited", 3: "Exclusive_Process"}
_LIBRARY = "libnvidia-ml.so.1"


class _Unit(NamedTuple):
    """A whole card or a MIG instance."""

    device: Device
    handle: ctypes.c_void_p
    card: ctypes.c_void_p
    first: bool = True  # of its card
    divided: bool = False
    node: int | None = None  # of NUMA
    compute_instance: int | None = None


def connect(folders: Iterable[str]) -> Reader:
    try:
        library = ctypes.CDLL(_LIBRARY)
    except OSError:
        path = next(filter(os.path.exists, (f"{folder}/{_LIBRARY}" for folder in folders)), None)
        if path is None:
            raise
        library = ctypes.CDLL(path)
    return _Library(library).read


class _Library:
    """Handles are passed as c_void_p and buffers as arrays, so only 32-bit values travel as Python ints."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self.library = library
        self.buffer = ctypes.create_string_buffer(256)
        self.gaps: list[str] = []
        self.units: list[_Unit] = []
        code = self.call("nvmlInit_v2")
        if code == _NO_GPU:
            return
        code = code or self.call("nvmlDeviceGetCount_v2", self.buffer)
        if code:
            advice = nvidia_devices.MISMATCH_ADVICE if code == _MISMATCH else "Check the driver with nvidia-smi."
            raise Failure("probe_failed", f"NVIDIA's driver does not work: {self.explain(code)}. {advice}")
        for index in range(struct.unpack_from("I", self.buffer)[0]):
            self.units += self.units_of(index)

    def call(self, name: str, *args: Any) -> int:
        function = getattr(self.library, name, None)
        return _MISSING if function is None else int(function(*args))

    def explain(self, code: int) -> str:
        if code == _MISMATCH:
            return "driver/library version mismatch (NVML error 18)"
        self.library.nvmlErrorString.restype = ctypes.c_char_p
        return f"{(self.library.nvmlErrorString(code) or b'').decode(errors='replace')} (NVML error {code})"

    def number(self, name: str, *args: Any) -> int | None:
        value = ctypes.c_uint()
        return None if self.call(name, *args, ctypes.byref(value)) or value.value == _NO_NUMBER else value.value

    def text(self, name: str, handle: ctypes.c_void_p) -> str | None:
        return None if self.call(name, handle, self.buffer, 96) else self.buffer.value.decode(errors="replace")

    def units_of(self, index: int) -> list[_Unit]:
        card = ctypes.c_void_p()
        code = self.call("nvmlDeviceGetHandleByIndex_v2", index, ctypes.byref(card))
        if code == _NO_PERMISSION:
            self.gaps.append(f"This account may not open NVIDIA GPU {index}.")
            return []
        if code:
            lost = Device(f"nvidia-{index}", None, "nvidia", "NVIDIA GPU", fault=self.explain(code))
            return [_Unit(lost, card, card)]
        failed = self.call("nvmlDeviceGetPciInfo_v3", card, self.buffer)
        bus = None if failed else self.buffer.raw[36:68].partition(b"\0")[0].decode(errors="replace")
        uuid, name = self.text("nvmlDeviceGetUUID", card), self.text("nvmlDeviceGetName", card)
        device = nvidia_devices.card(uuid, name, bus, self.number("nvmlDeviceGetMinorNumber", card))
        node = self.number("nvmlDeviceGetNumaNodeId", card)
        node = nvidia_devices.numa_node(device) if node is None else node  # older drivers lack the call
        mode = ctypes.c_uint()
        if self.call("nvmlDeviceGetMigMode", card, ctypes.byref(mode), self.buffer) or mode.value != 1:
            return [_Unit(device, card, card, node=node)]
        units: list[_Unit] = []
        for slot in range(self.number("nvmlDeviceGetMaxMigDeviceCount", card) or 0):
            handle = ctypes.c_void_p()
            if not self.call("nvmlDeviceGetMigDeviceHandleByIndex", card, slot, ctypes.byref(handle)):
                uuid, name = self.text("nvmlDeviceGetUUID", handle), self.text("nvmlDeviceGetName", handle)
                numbers = [self.number(f"nvmlDeviceGet{kind}InstanceId", handle) for kind in ("Gpu", "Compute")]
                instance = nvidia_devices.instance(device, uuid, name, *numbers)
                units.append(_Unit(instance, handle, card, not units, True, node, numbers[1]))
        return units or [_Unit(device._replace(health=nvidia_devices.NO_INSTANCES), card, card, divided=True)]

    def read(self, with_uses: bool) -> Reading:
        reading = Reading([], [], list(self.gaps))
        for unit in self.units:
            device = unit.device
            if not device.fault:
                code, total, used, free = self.memory(unit.handle)
                shares = not unit.divided and code in (0, _NOT_SUPPORTED) and not total
                mode = _MODES.get(self.number("nvmlDeviceGetComputeMode", unit.handle) or 0, "")
                uses = self.uses(unit) if with_uses or shares or mode else []
                if uses is None:
                    reading.gaps.append(f"The driver does not list the processes on {device.id}.")
                reading.uses.extend(uses or [])
                fault = self.explain(code) if code in _BROKEN else None
                device = device._replace(
                    total_bytes=total, used_bytes=used, free_bytes=free, fault=fault, **self.sensors(unit)
                )
                device = nvidia_devices.unified(device, uses) if shares else device
                device = device if unit.node is None else nvidia_devices.without_cache(device, unit.node)
                device = nvidia_devices.in_mode(device, mode, uses)
            reading.devices.append(device)
        return reading

    def memory(self, handle: ctypes.c_void_p) -> tuple[int, int | None, int | None, int | None]:
        """The result code, then total, used and free. Only v2 leaves the driver's reservation out of `used`."""
        struct.pack_into("I", self.buffer, 0, _MEMORY_V2)
        code, layout = self.call("nvmlDeviceGetMemoryInfo_v2", handle, self.buffer), "8xQ8xQQ"
        if code:
            code, layout = self.call("nvmlDeviceGetMemoryInfo", handle, self.buffer), "QQQ"
        total, free, used = struct.unpack_from(layout, self.buffer)
        return (code, None, None, None) if code or not total else (0, total, used, free)

    def sensors(self, unit: _Unit) -> dict[str, Any]:
        failed = self.call("nvmlDeviceGetUtilizationRates", unit.handle, self.buffer)
        busy, activity = (None, None) if failed else struct.unpack_from("II", self.buffer)
        power = self.number("nvmlDeviceGetPowerUsage", unit.card) if unit.first else None
        heat = self.number("nvmlDeviceGetTemperature", unit.card, 0)
        if heat is None:
            struct.pack_into("Iii", self.buffer, 0, _TEMPERATURE_V1, 0, 0)
            if not self.call("nvmlDeviceGetTemperatureV", unit.card, self.buffer):
                heat = struct.unpack_from("8xi", self.buffer)[0]
        return {
            "utilization_percent": busy,
            "memory_activity_percent": activity,
            "power_watts": None if power is None else power / 1000,
            "temperature_celsius": heat,
        }

    def uses(self, unit: _Unit) -> list[Use] | None:
        compute, graphics, shared = (
            self.processes(kind, unit.handle) for kind in ("Compute", "Graphics", "MPSCompute")
        )
        if compute is None or nvidia_devices.is_jetson(unit.device):
            return None
        sizes = [
            Use(pid, unit.device.id, None if size == _UNKNOWN_SIZE else size, found is not graphics)
            for found in (compute, graphics, shared)
            for pid, size, *instance in found or []
            # Listed for a sibling too, it would count twice in their pool.
            if unit.compute_instance is None or instance in ([], [_NO_NUMBER], [unit.compute_instance])
        ]
        return nvidia_devices.merged(sizes)

    def processes(self, kind: str, handle: ctypes.c_void_p) -> list[tuple[Any, ...]] | None:
        for suffix, layout in _PROCESS_LAYOUTS:
            count = ctypes.c_uint(32)
            for _attempt in range(5):  # the list can grow between two calls
                count.value = room = 2 * count.value + 5
                entries = ctypes.create_string_buffer(32 * room)
                code = self.call(f"nvmlDeviceGet{kind}RunningProcesses{suffix}", handle, ctypes.byref(count), entries)
                if code != _TOO_SMALL:
                    break
            if not code:
                return list(struct.iter_unpack(layout, entries.raw[: min(room, count.value) * struct.calcsize(layout)]))
        return None
