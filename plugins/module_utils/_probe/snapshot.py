# SPDX-License-Identifier: GPL-3.0-or-later
"""Devices and their holders: the drivers' lists, checked against and completed by one walk of /proc."""

from __future__ import annotations

import os
from typing import NamedTuple

from .._system import processes
from .._system.files import read_link, read_text
from .._system.isolation import isolated
from .._system.quantities import KIB, MIB
from .._system.text import listed, printable
from . import cpu, drm, walk
from .devices import survey
from .model import CPU, DRIVER_TIMEOUT, Device, Holder, Snapshot, Use
from .owners import PROCESS, owner_of

_FIRST_PID_NAMESPACE = "pid:[4026531836]"
# They keep copies of a compositor's descriptor.
_KEEPERS = ("systemd", "systemd-logind", "elogind", "seatd")
# On WSL2 every device is behind this one node.
_WSL_NODE = "/dev/dxg"
# Less is a program's own heap, not a model.
_NOTABLE_RAM = 256 * MIB

Memory = dict[int, dict[str, "int | None"]]  # by pid, then by device id


class _OpenNodes(NamedTuple):
    """What the walk saw."""

    openers: dict[int, walk.Opener]
    closed: set[int]
    own: dict[int, Device]  # by device number
    behind: dict[int, set[str]]  # by device number, the ids of the devices that opening it opens
    by_vendor: dict[str, set[int]]  # the numbers of all of a vendor's nodes


def snapshot(wanted: object = "all", *, neighbours: bool = False) -> Snapshot:
    """With `neighbours`, the holders of the same vendors' other devices are listed too."""
    chosen, reading = survey(wanted, with_uses=True)
    ids, pools = {device.id for device in chosen}, {device.pool for device in chosen}
    siblings = [device for device in reading.devices if device.pool in pools and device.id not in ids]
    gaps = list(reading.gaps)
    if not os.path.exists("/proc/1/stat"):
        gaps.append("/proc hides other users' processes. Run as root to see them.")
    vendors = {device.vendor for device in chosen}
    kin = [device for device in reading.devices if device.vendor in vendors]
    shown = {device.id for device in (kin if neighbours else (*chosen, *siblings))}
    holders = _holders(kin, reading.uses, shown, gaps) if kin else {}
    _add_ram(holders, [device.id for device in kin if device.unified])
    if CPU in ids:
        for use in cpu.uses():
            if holder := holders.get(use.pid) or _holder(use.pid, {}, frozenset()):
                holders[use.pid] = holder._replace(memory={**holder.memory, CPU: use.used_bytes})
    largest_first = sorted(holders.values(), key=lambda holder: (-holder.bytes_on(ids), holder.pid))
    shares_ram = holders and any(device.unified and device.id != CPU for device in chosen)
    resident = sum(use.used_bytes or 0 for use in cpu.uses()) if shares_ram else 0
    return Snapshot(chosen, largest_first, gaps, siblings, _contained(), resident)


def by_process(uses: list[Use]) -> list[Use]:
    """NVIDIA's drivers 535 to 570 list the thread that made a context, and /proc answers for a thread's id too."""
    groups = {pid: int(processes.status(pid).get("Tgid", pid)) for pid in {use.pid for use in uses}}
    return [use._replace(pid=groups[use.pid]) for use in uses]


def _holders(devices: list[Device], uses: list[Use], ids: set[str], gaps: list[str]) -> dict[int, Holder]:
    """The holders of the chosen devices. Each also shows what it has on the vendor's other devices."""
    found = _look(devices)
    uses = by_process(uses)
    listed_by_driver: Memory = {}
    vendors = {device.id: device.vendor for device in devices}
    computing = {use.pid for use in uses if use.computes}
    for pid, device_id, size, _computes in (use for use in uses if use.device_id in vendors):
        sizes = listed_by_driver.setdefault(pid, {})
        sizes[device_id] = size if sizes.get(device_id) is None else (sizes[device_id] or 0) + (size or 0)
    drawn = drm_memory(list(found.openers.values()), found.own)
    holders, strangers = {}, []
    for pid in {*listed_by_driver, *found.openers}:
        memory = dict(listed_by_driver.get(pid, {}))
        nodes = set().union(*(found.by_vendor[vendors[device_id]] for device_id in memory))
        numbers = found.openers[pid].numbers if pid in found.openers else []
        opened = frozenset(device_id for number in numbers for device_id in found.behind.get(number, ()))
        for device_id, size in drawn.get(pid, {}).items():  # both count the same buffers
            memory[device_id] = max(size or 0, memory.get(device_id) or 0)
        if not (opened & ids or any(memory.get(device_id, 0) != 0 for device_id in ids)):
            continue
        holder = _holder(pid, memory, opened)
        if holder and pid in listed_by_driver and nodes.isdisjoint(numbers):
            if pid in found.closed or not nodes:
                holder = holder._replace(confirmed=_on_host())
            else:
                if not _leaving(pid):
                    strangers.append(pid)
                holder = None
        if holder:
            holders[pid] = holder._replace(computes=pid in computing)
        elif pid in listed_by_driver:
            holders[pid] = Holder(pid, None, None, None, memory, frozenset(), PROCESS, False, pid in computing)
    if strangers:
        problem = "the process of that number here has no device open"
        gaps.append(f"The driver lists pid {listed(strangers)}, but {problem}.")
    if _contained():
        gaps.append("This runs in a container, which cannot see the host's processes. If you can, run it on the host.")
    if found.closed and os.geteuid():
        gaps.append("This account cannot look into other users' processes. Run as root to see them all.")
    elif closed := [pid for pid in sorted(found.closed) if not _leaving(pid)]:
        gaps.append(f"Even root may not look into pid {listed(closed)}.")
    return holders


def _on_host() -> bool:
    return read_link("/proc/self/ns/pid") == _FIRST_PID_NAMESPACE


def _contained() -> bool:
    return not _on_host() and read_text("/proc/1/comm") not in ("systemd", "init")


def _add_ram(holders: dict[int, Holder], unified: list[str]) -> None:
    """Managed memory, as from hipMallocManaged, is anonymous memory. A fork shows its parent's pages as its own."""
    there = (pid for pid, holder in holders.items() if holder.identity and holder.uses_any(unified))
    sizes = {pid: int(processes.status(pid).get("RssAnon", "0").split()[0]) * KIB for pid in there}
    for pid, size in sizes.items():
        process = processes.stat(pid)
        own = size - (sizes.get(process.ppid, 0) if process and process.forked else 0)
        if own >= _NOTABLE_RAM:
            holders[pid] = holders[pid]._replace(ram=own)


def _look(devices: list[Device]) -> _OpenNodes:
    own: dict[int, Device] = {}
    behind: dict[int, set[str]] = {}
    by_vendor: dict[str, set[int]] = {device.vendor: set() for device in devices}
    for device in devices:
        for path in (*device.nodes, *device.display_nodes, *device.shared_nodes):
            if (number := walk.number_of(path)) is not None:
                by_vendor[device.vendor].add(number)
                if path not in device.shared_nodes:
                    own[number] = device
                if path not in device.shared_nodes or path == _WSL_NODE:
                    behind.setdefault(number, set()).add(device.id)
    numbers = set().union(*by_vendor.values())
    # Reading the map of a process that is stuck in a driver can block.
    openers, closed = isolated(
        lambda: walk.walk(numbers), timeout=DRIVER_TIMEOUT, reason="probe_failed", what="The walk of /proc"
    )
    return _OpenNodes({fields[0]: walk.Opener(*fields) for fields in openers}, set(closed), own, behind, by_vendor)


def drm_memory(openers: list[walk.Opener], devices: dict[int, Device]) -> Memory:
    """Each DRM client counts once, for the oldest process that has it and is not merely keeping it."""

    def claim(opener: walk.Opener) -> tuple[bool, int, int]:
        process = processes.stat(opener.pid)
        # A parent and its child can start within one tick.
        return (process.name in _KEEPERS, process.start_ticks, process.pid) if process else (True, 0, 0)

    memory: Memory = {}
    counted = set()
    for opener in sorted((opener for opener in openers if opener.fdinfo), key=claim):
        for number, text in opener.fdinfo:
            client, device = drm.parse_fdinfo(text), devices.get(number)
            key = (client.pci, client.number or (opener.pid, number))
            if device and client.device_bytes is not None and key not in counted:
                counted.add(key)
                size = client.device_bytes + ((client.system_bytes or 0) if device.unified else 0)
                sizes = memory.setdefault(opener.pid, {})
                sizes[device.id] = (sizes.get(device.id) or 0) + size
    return memory


def _holder(pid: int, memory: dict[str, int | None], opened: frozenset[str]) -> Holder | None:
    process = processes.stat(pid)
    if process is None or process.exited:
        return None
    return Holder(pid, process.identity(), printable(process.name), processes.uid(pid), memory, opened, owner_of(pid))


def _leaving(pid: int) -> bool:
    """Whether it has no memory map: it is exiting, or is a kernel thread."""
    process = processes.stat(pid)
    return process is None or not process.resident_pages
