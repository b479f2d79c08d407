# SPDX-License-Identifier: GPL-3.0-or-later
"""The variables by which each vendor's runtime is kept to some devices."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..._system import processes
from .. import intel
from ..model import Device
from . import numbering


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
CUDA_ORDER = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"}  # nvidia-smi's
_CUDA, _ROCR = BY_VENDOR["nvidia"].for_processes, BY_VENDOR["amd"].for_processes
_HIP, _LEVEL_ZERO = "HIP_VISIBLE_DEVICES", "ZE_AFFINITY_MASK"


def present_vendors() -> set[str]:
    found = {vendor for vendor, variables in BY_VENDOR.items() if os.path.exists(variables.control_node)}
    return found | {"intel"} if intel.present() else found


def showing(
    devices: list[Device], hiding: Collection[str] = (), numbers: Mapping[str, str] | None = None
) -> dict[str, str]:
    """The variables that show a process these devices, and no others of the vendors in `hiding`.

    A device goes by its entry in `numbers`, else by its `runtime_id`.
    """
    env, numbers = {}, numbers or {}
    for vendor, variables in BY_VENDOR.items():
        names = [numbers.get(device.id) or device.runtime_id or "" for device in devices if device.vendor == vendor]
        if vendor == "ascend":
            names.sort(key=lambda name: (len(name), name))  # it finds nothing unless they ascend
        if names or vendor in hiding:
            env[variables.for_processes] = ",".join(filter(None, names))
    if env.get(_CUDA):
        env.update(CUDA_ORDER)
    if _ROCR in env:  # Ray refuses ROCr's variable alone, and without its own HIP would obey CUDA's
        env[_HIP] = _counted(env[_ROCR])
    names = [numbers.get(device.id, "") for device in devices if device.vendor == "intel"]
    if all(names) and (names or "intel" in hiding):
        env[_LEVEL_ZERO] = ",".join(names) or "-1"  # an empty mask would show them all
    return env


def beside(ours: Mapping[str, str], theirs: Mapping[str, str]) -> tuple[dict[str, str], list[str]]:
    """Our variables over a user's `env`, and a warning for each of the user's that would lead the job astray."""
    env = {**ours, **theirs}
    if _ROCR in env:  # HIP chooses among those that ROCr shows
        every, asked = _counted(env[_ROCR]), theirs.get(_HIP, theirs.get(_CUDA))
        beyond = {word for word in (asked or "").split(",") if word.isdecimal()} - set(every.split(","))
        env[_HIP] = every if asked is None or beyond else asked
    if ours.get(_CUDA) and _CUDA not in theirs:
        env.update(CUDA_ORDER)
    overruled = (name for name, value in theirs.items() if env[name] != value)
    return env, [f"env: {name} does not fit the lease's devices, so it is set to {env[name]!r}." for name in overruled]


def _counted(names: str) -> str:
    return ",".join(str(number) for number, name in enumerate(names.split(",")) if name)


def may_show(env: Mapping[str, str], device: Device) -> bool:
    """False only if a process with this environment surely cannot use the device."""
    variables = BY_VENDOR.get(device.vendor)
    if variables is None or variables.for_processes not in env:
        return True
    words = [word.strip() for word in env[variables.for_processes].split(",")]
    return any(_may_name(word, device, env) for word in words if word not in ("", "-1"))


def seems_to_show(pid: int, device: Device) -> bool:
    """A guess, for a process that no driver lists. CUDA's own order is that of the bus among equal cards."""
    return may_show({**(processes.environment(pid) or {}), **CUDA_ORDER}, device)


def _may_name(word: str, device: Device, env: Mapping[str, str]) -> bool:
    if not word.isdecimal():
        return (device.runtime_id or word).startswith(word)
    if device.vendor == "nvidia" and env.get("CUDA_DEVICE_ORDER") != "PCI_BUS_ID":
        return True  # CUDA's own numbers follow an order that only CUDA knows
    if device.runtime_id and device.runtime_id.isdecimal():
        return word == device.runtime_id
    if device.vendor == "amd" or device.parent_id:
        return True
    return word in (str(device.index), numbering.numbers([device]).get(device.id, word))  # they differ beside MIG
