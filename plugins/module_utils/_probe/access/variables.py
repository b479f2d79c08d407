# SPDX-License-Identifier: GPL-3.0-or-later
"""The variables by which each vendor's runtime is kept to some devices."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..model import Device


class Variables(NamedTuple):
    for_processes: str
    for_containers: str  # read by the vendor's container runtime
    control_node: str  # shows that the vendor is present


BY_VENDOR = {
    "nvidia": Variables("CUDA_VISIBLE_DEVICES", "NVIDIA_VISIBLE_DEVICES", "/dev/nvidiactl"),
    "amd": Variables("ROCR_VISIBLE_DEVICES", "AMD_VISIBLE_DEVICES", "/dev/kfd"),
    "ascend": Variables("ASCEND_RT_VISIBLE_DEVICES", "ASCEND_VISIBLE_DEVICES", "/dev/davinci_manager"),
}
FOR_PROCESSES = tuple(variables.for_processes for variables in BY_VENDOR.values())
FOR_CONTAINERS = tuple(variables.for_containers for variables in BY_VENDOR.values())


def present_vendors() -> set[str]:
    return {vendor for vendor, variables in BY_VENDOR.items() if os.path.exists(variables.control_node)}


def showing(devices: list[Device], hiding: Collection[str] = ()) -> dict[str, str]:
    """The variables that show a process these devices, and no others of the vendors in `hiding`."""
    env = {}
    for vendor, variables in BY_VENDOR.items():
        names = [device.runtime_id or "" for device in devices if device.vendor == vendor]
        if vendor == "ascend":
            names.sort(key=lambda name: (len(name), name))  # it finds nothing unless they ascend
        if names or vendor in hiding:
            env[variables.for_processes] = ",".join(names)
        if vendor == "amd" and names and "CUDA_VISIBLE_DEVICES" in env:  # which HIP would obey in place of its own
            env["HIP_VISIBLE_DEVICES"] = ",".join(map(str, range(len(names))))
    return env


def may_show(env: Mapping[str, str], device: Device) -> bool:
    """False only if a process with this environment surely cannot use the device."""
    variables = BY_VENDOR.get(device.vendor)
    if variables is None or variables.for_processes not in env:
        return True
    words = [word.strip() for word in env[variables.for_processes].split(",")]
    return any(_may_name(word, device, env) for word in words if word not in ("", "-1"))


def _may_name(word: str, device: Device, env: Mapping[str, str]) -> bool:
    if not word.isdecimal():
        return (device.runtime_id or word).startswith(word)
    if device.vendor == "nvidia" and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return True  # CUDA's own numbers follow an order that only CUDA knows
    if device.runtime_id and device.runtime_id.isdecimal():
        return word == device.runtime_id
    return device.vendor == "amd" or word == str(device.index)
