# SPDX-License-Identifier: GPL-3.0-or-later
"""Which devices a process can reach, and how each vendor's runtime numbers them."""

import os


def reachable(devices, pid):
    """Those whose nodes are all in the process's own /dev."""
    return [device for device in devices if all(os.path.exists(f"/proc/{pid}/root{path}") for path in device.paths)]


def ordinals(vendor, devices, env):
    """One vendor's reachable devices, as its runtime lists them under these variables."""
    if vendor == "nvidia":
        ordered = devices if env.get("CUDA_DEVICE_ORDER") == "PCI_BUS_ID" else sorted(devices, key=lambda d: -d.card)
        cards = [d for at, d in enumerate(ordered) if d.card not in {other.card for other in ordered[:at]}]
        chosen = _choose(ordered, env.get("CUDA_VISIBLE_DEVICES"), _cuda_names, cards)  # an index counts cards
        return [device for device in chosen if device.mig][:1] or chosen
    if vendor == "amd":
        agents = _choose(kfd_order(devices), env.get("ROCR_VISIBLE_DEVICES"), _hip_names)
        return _choose(agents, env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES"), _hip_names)
    if vendor == "ascend":
        chosen = _choose(devices, env.get("ASCEND_RT_VISIBLE_DEVICES"), lambda device: [])
        return chosen if chosen == sorted(chosen, key=devices.index) else []
    # Level Zero lists discrete cards first, passes over a number that names nothing, and ignores an empty mask.
    ordered, mask = sorted(devices, key=lambda d: d.bus == "0000:00:02.0"), env.get("ZE_AFFINITY_MASK")
    return [device for at, device in enumerate(ordered) if not mask or str(at) in mask.split(",")]


def kfd_order(devices):
    """KFD, and so HIP, lists the last card first."""
    return sorted(devices, key=lambda device: -device.card)


def _cuda_names(device):
    return [device.id, device.parent["id"]] if device.mig else [] if device.jetson else [device.id]


def _hip_names(device):
    return [f"GPU-{device.unique_id:016x}"] if device.unique_id else []


def _choose(devices, variable, names, numbered=None):
    """An entry that names nothing hides itself and all later ones."""
    if variable is None:
        return devices
    chosen = []
    for entry in (entry.strip() for entry in variable.split(",")):
        if entry.isdigit():
            found = (numbered or devices)[int(entry) : int(entry) + 1]
        else:
            found = [d for d in devices if len(entry) > 4 and any(name.startswith(entry) for name in names(d))]
        if not found or found[0] in chosen:
            break
        chosen.append(found[0])
    return chosen
