# SPDX-License-Identifier: GPL-3.0-or-later
"""nvidia-smi. Its XML is the only form with minors and graphics processes; its CSV is cheap enough to repeat."""

from __future__ import annotations

import re
from typing import Any
from xml.etree import ElementTree

from .._system.commands import run
from .._system.errors import Failure
from .._system.quantities import MIB
from . import nvidia_devices
from .model import Device, Reader, Reading, Use

_COLUMNS = {
    "memory.total": "total_bytes",
    "memory.used": "used_bytes",
    "memory.free": "free_bytes",
    "utilization.gpu": "utilization_percent",
    "utilization.memory": "memory_activity_percent",
    "power.draw": "power_watts",
    "temperature.gpu": "temperature_celsius",
}
_POWER = (
    "gpu_power_readings/power_draw",
    "gpu_power_readings/average_power_draw",
    "gpu_power_readings/instant_power_draw",
    "power_readings/power_draw",
)


def connect(program: str, timeout: float) -> Reader:
    plain: list[Device] = []  # filled once it is known that the CSV has all that changes

    def ask(*args: str) -> str:
        output = run([program, *args], timeout=timeout)
        if not output.ok:
            advice = nvidia_devices.MISMATCH_ADVICE if "mismatch" in output.out + output.err else "Check the driver."
            raise Failure("probe_failed", f"nvidia-smi failed: {output.complaint.rstrip('.')}. {advice}")
        return output.out

    def read(with_uses: bool) -> Reading:
        if plain and not with_uses:
            rows = parse_csv(ask("--query-gpu=uuid," + ",".join(_COLUMNS), "--format=csv"))
            figures = {row.pop("uuid", None): row for row in rows}
            return Reading([device._replace(**figures[device.id]) for device in plain if device.id in figures], [], [])
        report = ask("-q", "-x")
        reading = parse_report(report, ask("-L") if "<mig_device>" in report else "")
        if not any(device.parent_id or device.unified or device.keeps_freed for device in reading.devices):
            plain[:] = reading.devices
        return reading

    return read


def parse_csv(text: str) -> list[dict[str, Any]]:
    """Each GPU's uuid and figures, by the header of `--query-gpu`."""
    header, *rows = [[cell.strip() for cell in line.split(",")] for line in text.strip().split("\n")]
    names = [name.partition(" ")[0] for name in header]
    if not set(names) & set(_COLUMNS) or any(len(row) != len(names) for row in rows):
        raise _unreadable("its table has other columns than were asked for")
    found = []
    for cells in (dict(zip(names, row)) for row in rows):
        figures = {
            field: (_size if field.endswith("_bytes") else _number)(cells.get(name)) for name, field in _COLUMNS.items()
        }
        found.append({"uuid": cells.get("uuid"), **figures})
    return found


def parse_listing(text: str) -> dict[tuple[str, int], tuple[str, str]]:
    """From `-L`: each MIG instance's uuid and profile, by its card's uuid and its number."""
    found, card = {}, ""
    for line in text.split("\n"):
        if match := re.match(r"GPU \d+:.*\(UUID: ([^)]+)\)", line):
            card = match[1]
        elif match := re.match(r"\s+MIG\s+(\S+)\s+Device\s+([0-9]{1,4}):\s+\(UUID: ([^)]+)\)", line):
            found[card, int(match[2])] = (match[3], match[1])
    return found


def parse_report(text: str, listing: str = "") -> Reading:
    """From `-q -x`, and `-L` where there are MIG instances."""
    # Process names are printed as they are, and can break the XML. /proc has them anyway.
    text = re.sub(r"<process_name>.*</process_name>", "", text[max(0, text.find("<nvidia_smi_log")) :])
    try:
        root = ElementTree.fromstring(text)
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise _unreadable(str(error)) from None
    if root.tag != "nvidia_smi_log":
        raise _unreadable("it is not a report")
    reading, names = Reading([], [], []), parse_listing(listing)
    for gpu in root.findall("gpu"):
        card = _card(gpu)
        listed = gpu.findtext("processes", "N/A").strip() in ("", "None") and not nvidia_devices.is_jetson(card)
        if not listed:
            reading.gaps.append(f"The driver does not list the processes on {card.id}.")
        entries = gpu.findall("processes/process_info")
        instances = gpu.findall("mig_devices/mig_device")
        found: list[tuple[Device, list[Use]]] = []
        for number, mig in enumerate(instances):
            uuid, profile = names.get((card.id, _whole(_text(mig, "index")) or 0), (None, ""))
            device = nvidia_devices.instance(card, uuid, f"{card.name} MIG {profile}".strip(), *_instance_of(mig))
            uses = _uses(device, [entry for entry in entries if _instance_of(entry) == _instance_of(mig)])
            found.append((device._replace(power_watts=None if number else card.power_watts, **_memory(mig)), uses))
        if not instances:
            uses = _uses(card, entries)
            total = (gpu.findtext("fb_memory_usage/total") or "").strip(" []")
            if _text(gpu, "mig_mode/current_mig") == "Enabled":
                card = card._replace(health=nvidia_devices.NO_INSTANCES)
            elif total in ("N/A", "Not Supported", "0 MiB"):
                card = nvidia_devices.unified(card, uses if listed else None)
            found.append((card, uses))
        node = nvidia_devices.numa_node(card)
        for device, uses in found:
            honest = device if node is None else nvidia_devices.without_cache(device, node)
            reading.devices.append(nvidia_devices.in_mode(honest, _text(gpu, "compute_mode") or "", uses))
            reading.uses.extend(uses)
    return reading


def _card(gpu: ElementTree.Element) -> Device:
    bus = _text(gpu, "pci/pci_bus_id") or gpu.get("id")
    uuid = _text(gpu, "uuid") or ""
    known = uuid.startswith("GPU-") or uuid.count("-") == 4  # a Jetson's is bare
    card = nvidia_devices.card(
        uuid if known else None, _text(gpu, "product_name"), bus, _whole(_text(gpu, "minor_number"))
    )
    draws = (_number(_text(gpu, path)) for path in _POWER)
    return card._replace(
        utilization_percent=_number(_text(gpu, "utilization/gpu_util")),
        memory_activity_percent=_number(_text(gpu, "utilization/memory_util")),
        power_watts=next((draw for draw in draws if draw is not None), None),
        temperature_celsius=_number(_text(gpu, "temperature/gpu_temp")),
        **_memory(gpu),
    )


def _memory(element: ElementTree.Element) -> dict[str, Any]:
    return {f"{name}_bytes": _size(_text(element, f"fb_memory_usage/{name}")) for name in ("total", "used", "free")}


def _instance_of(element: ElementTree.Element) -> tuple[str | None, str | None]:
    return _text(element, "gpu_instance_id"), _text(element, "compute_instance_id")


def _uses(device: Device, entries: list[ElementTree.Element]) -> list[Use]:
    uses = [
        Use(pid, device.id, _size(_text(entry, "used_memory")), _text(entry, "type") != "G")
        for entry in entries
        if (pid := _whole(_text(entry, "pid"))) is not None
    ]
    return nvidia_devices.merged(uses)


def _text(element: ElementTree.Element, path: str) -> str | None:
    text = (element.findtext(path) or "").strip()
    return None if text in ("", "N/A") else text


def _number(text: str | None) -> float | None:
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?)\s*(?:MiB|MB|%|W|C)?", text or "")
    return float(match[1]) if match else None


def _whole(text: str | None) -> int | None:
    value = _number(text)
    return None if value is None else int(value)


def _size(text: str | None) -> int | None:
    value = _number(text)
    return None if value is None else int(value * MIB)


def _unreadable(problem: str) -> Failure:
    return Failure("probe_failed", f"Cannot understand nvidia-smi's output: {problem}. Please report it.")
