# SPDX-License-Identifier: GPL-3.0-or-later
"""One moment, seen three ways: by gpu_info, by the vendor's tool, and by the product's parsers of the raw readings."""

import contextlib
import json
import re
from typing import NamedTuple

from . import GIB, MIB, require, tape
from .product._probe import ascend, devices, nvidia, pci
from .product._system import commands, files
from .product._system.errors import Failure

# The tools print whole MiB, and round some figures up.
ROUNDING = 2 * MIB
# What other programs may take or free between two looks. All of a host's programs share unified memory.
DRIFT, UNIFIED_DRIFT = 256 * MIB, GIB
QUERY = ["--query-gpu=uuid,memory.total,memory.used,memory.free,driver_version", "--format=csv,noheader,nounits"]


class Row(NamedTuple):
    """A device as the vendor's tool gives it, read with none of the product's code."""

    key: object
    total_bytes: object
    used_bytes: object
    free_bytes: object = None


def take(stage, device, ids, when, server=None):
    """`ids` are those of all of the vendor's devices. `server` is the pid of ours."""
    info = stage.call("gpu_info", devices=ids)
    held = [holder["used_bytes_by_device"].get(device["id"]) for holder in info["holders"] if holder["pid"] == server]
    reading = {
        "when": when,
        "vendor": device["vendor"],
        "device": device["id"],
        "devices": info["devices"],
        "gaps": info["gaps"],
        "server": {"pid": server, "used_bytes": held[0] if held else None},
        "raw": {},
    }
    with contextlib.suppress(Failure):  # it comes again when the tape is played
        tape.record(device["vendor"], reading["raw"])
    reading["tool"] = _ask_tool(stage, device["vendor"], reading["raw"])
    return reading


def machine(with_tools):
    """What is fitted, for when no device was found or no reading could be taken."""
    cards = [card for vendor in devices.VENDORS for card in pci.cards(vendor.PCI_VENDOR)]
    ids = {card: [files.read_text(f"{pci.DEVICES}/{card}/{name}") for name in ("vendor", "device")] for card in cards}
    nodes = [name for name in files.list_folder("/dev") if name.startswith(("nvidia", "kfd", "davinci", "dxg"))]
    found = {
        "pci": {card: [*ids[card], pci.driver(card)] for card in cards},
        "nodes": [*nodes, *files.list_folder("/dev/dri")],
        "nvidia_module": (files.read_text("/proc/driver/nvidia/version") or "").partition("\n")[0] or None,
    }
    for name, argv in {"nvidia-smi": [nvidia.tool(), *QUERY], "npu-smi": [ascend.tool(), "info"]}.items():
        if with_tools and argv[0]:
            output = commands.run(argv, timeout=10)
            found[name] = [output.code, tape.without_names(output.out), output.err]
    return found


def _ask_tool(stage, vendor, raw):
    if vendor == "ascend":
        require(ascend.tool(), "npu-smi is not installed.")
        return {"name": "npu-smi", "output": raw.get("run npu-smi info", [None, ""])[1]}
    if vendor == "nvidia":
        require(nvidia.tool(), "nvidia-smi is not installed, so there is nothing to compare with.")
        return {"name": "nvidia-smi", "output": stage.run([nvidia.tool(), *QUERY]).stdout}
    if program := files.which("rocm-smi", ["/opt/rocm/bin"]):
        output = commands.run([program, "--showbus", "--showmeminfo", "all", "--json"], timeout=30).out
        if "VRAM Total Memory" in output:
            return {"name": "rocm-smi", "output": output}
    # torch's wheels bring no tool. These are the files that rocm-smi reads.
    cards = {}
    for node in (name for name in files.list_folder("/sys/class/drm") if name.startswith("renderD")):
        folder = f"/sys/class/drm/{node}/device"
        bus = re.search(r"PCI_SLOT_NAME=(\S+)", files.read_text(f"{folder}/uevent") or "")
        names = (f"mem_info_{pool}_{figure}" for pool in ("vram", "gtt") for figure in ("total", "used"))
        cards[bus[1] if bus else node] = {name: files.read_int(f"{folder}/{name}") for name in names}
    return {"name": "sysfs", "output": json.dumps(cards)}


def rows(tool):
    """An AMD card has two: its VRAM, and then its GTT."""
    name, text = tool["name"], tool["output"]
    if name == "nvidia-smi":
        lines = [line.split(", ") for line in text.split("\n") if line.startswith("GPU-")]
        return [Row(cells[0], *(int(n) * MIB if n.isdecimal() else None for n in cells[1:4])) for cells in lines]
    if name == "npu-smi":
        found = re.findall(r"(?m)\| *(\w{4}:\w\w:\w\w\.\d|NA) *\|.*?(\d+) */ *(\d+) *\|\s*$", text)
        return [Row(None if bus == "NA" else bus.lower(), int(total) * MIB, int(n) * MIB) for bus, n, total in found]
    cards = json.loads(text[text.index("{") : text.rindex("}") + 1])
    if name == "sysfs":
        keys = [(f"mem_info_{pool}_total", f"mem_info_{pool}_used") for pool in ("vram", "gtt")]
    else:
        keys = [(f"{pool} Total Memory (B)", f"{pool} Total Used Memory (B)") for pool in ("VRAM", "GTT")]
        cards = {card["PCI Bus"].lower(): card for card in cards.values() if "PCI Bus" in card}
    return [
        Row(bus, int(card[total]), int(card[used]))
        for bus, card in cards.items()
        for total, used in keys
        if str(card.get(total)).isdecimal() and str(card.get(used)).isdecimal()
    ]


def disagreements(reading):
    """Where the three views differ. It needs nothing but the reading."""
    return [*_against_tool(reading), *_against_parsers(reading)]


def _figures(reading, device, other, source):
    """Only our own device's use is compared: on the others, someone may be at work."""
    drift = UNIFIED_DRIFT if device["unified"] else DRIFT
    limits = {"total_bytes": ROUNDING}
    if device["id"] == reading["device"]:
        limits.update(used_bytes=DRIFT, free_bytes=drift)
    for field, limit in limits.items():
        ours, theirs = device[field], getattr(other, field)
        if theirs is not None and (ours is None or abs(ours - theirs) > limit):
            yield f"{device['id']}: {field} is {ours} by gpu_info, and {theirs} by {source}."


def _against_tool(reading):
    name, found = reading["tool"]["name"], rows(reading["tool"])
    for device in reading["devices"]:
        key = (device["parent_id"] or device["id"]) if device["vendor"] == "nvidia" else device["pci"]
        mine = [row for row in found if row.key == key]
        if device["vendor"] == "amd" and (device["parent_id"] or (device["unified"] and not device["pools"])):
            continue  # the tool has no figure for a partition, or for a chip with no VRAM
        if not mine:
            yield f"{name} does not list {device['id']}."
        elif device["pools"]:  # how much of a pool a job can have is not for the tool to say
            for pool, row in zip(("vram", "gtt"), mine):
                sizes = {field: device["pools"][f"{pool}_{field}"] for field in ("total_bytes", "used_bytes")}
                yield from _figures(reading, {**device, **sizes}, row, f"{name} ({pool})")
        elif device["keeps_freed"]:  # the tool counts the file cache as used
            yield from _figures(reading, device, Row(key, mine[0].total_bytes, None), name)
        elif device["vendor"] == "amd":  # what was evicted to GTT still counts as used
            vram, *gtt = mine
            evicted = min(max(0, (device["used_bytes"] or 0) - vram.used_bytes), sum(row.used_bytes for row in gtt))
            yield from _figures(reading, device, vram._replace(used_bytes=vram.used_bytes + evicted), name)
        elif not device["parent_id"]:  # two Ascend chips can share an address
            yield from min((list(_figures(reading, device, row, name)) for row in mine), key=len)


def _against_parsers(reading):
    try:
        parsed = tape.play(reading["vendor"], reading["raw"])
    except Failure as failure:
        yield f"The raw readings cannot be parsed: {failure.msg}"
        return
    by_id, source = {device.id: device for device in parsed.devices}, "the raw readings"
    for device in reading["devices"]:
        other = by_id.get(device["id"])
        if other is None:
            yield f"{device['id']} is not in {source}, which have {', '.join(by_id) or 'no device'}."
            continue
        yield from _figures(reading, device, other, source)
        # NVML and nvidia-smi word a MIG instance's name differently.
        for field in ("pci", "nodes", "unified", "parent_id", *([] if device["parent_id"] else ["name"])):
            if device[field] != other.view()[field]:
                yield f"{device['id']}: {field} is {device[field]} by gpu_info, and {other.view()[field]} by {source}."
        if other.total_bytes is None and device["total_bytes"] is not None:
            yield f"{device['id']}: {source} give no memory figures."
    server = reading["server"]
    for use in parsed.uses:
        known = (use.pid, use.device_id) == (server["pid"], reading["device"]) and use.used_bytes
        if known and abs(use.used_bytes - (server["used_bytes"] or 0)) > DRIFT:
            yield f"The server holds {server['used_bytes']} by gpu_info, and {use.used_bytes} by {source}."
