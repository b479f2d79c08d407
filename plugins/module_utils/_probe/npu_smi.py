# SPDX-License-Identifier: GPL-3.0-or-later
"""The tables of `npu-smi info`: two rows for each chip, then the processes."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import NamedTuple

from .._system.commands import clean_environment, run
from .._system.errors import Failure
from .._system.files import list_folder
from .._system.quantities import MIB
from .._system.text import last_words, printable
from . import pci
from .model import DRIVER_TIMEOUT, Device, Reading, Use

_SHARED_NODES = ("davinci_manager", "devmm_svm", "hisi_hdc", "dvpp_cmdlist", "uburma", "ummu")
# A login shell's profile adds these; a command over SSH does not get them.
_LIBRARIES = tuple(f"/usr/local/Ascend/driver/lib64{folder}" for folder in ("", "/common", "/driver"))
_NUMBER = "[0-9]{1,12}"


class Chip(NamedTuple):
    npu: int
    chip: int
    number: int | None  # the Phy-ID or Device column, where there is one
    name: str
    pci: str | None
    used_bytes: int | None
    total_bytes: int | None
    utilization: float | None
    watts: float | None
    celsius: float | None
    health: str | None  # None if it is OK, or not stated


class Tables(NamedTuple):
    chips: list[Chip]
    processes: list[tuple[int, int, int, int | None]] | None  # NPU, chip, pid and bytes; None if there is no table
    physical: bool  # whether Chip.number is the number of the chip's node


def read(program: str) -> Reading:
    env = clean_environment()
    env["LD_LIBRARY_PATH"] = ":".join(filter(None, [env.get("LD_LIBRARY_PATH"), *_LIBRARIES]))
    output = run([program, "info"], timeout=DRIVER_TIMEOUT, env=env)
    if not output.ok:
        raise _failure(f"{output.out}\n{output.err}".strip() or output.complaint)
    nodes = sorted(int(name[7:]) for name in list_folder("/dev") if re.fullmatch("davinci[0-9]+", name))
    return describe(parse(output.out), nodes)


def parse(text: str) -> Tables:
    lines = (line.strip() for line in text.split("\n"))
    rows = [[cell.strip() for cell in line[1:].removesuffix("|").split("|")] for line in lines if line.startswith("|")]
    split = next((at for at, row in enumerate(rows) if any(cell.lower() == "process id" for cell in row)), len(rows))
    figures = [row for row in rows[:split] if len(row) >= 3 and re.fullmatch(rf"({_NUMBER}(\s.*)?)?", row[0])]
    figures = [row for row in figures if not re.search(r"\(MB\)|\(%\)", row[-1])]  # a header can begin with a blank
    if not figures or len(figures) % 2:
        raise _failure(text)
    chips = [_chip(first, second) for first, second in zip(figures[::2], figures[1::2])]
    physical = any("Phy-ID" in row[0] for row in rows[:split])
    return Tables(chips, _processes(rows[split], rows[split + 1 :]) if split < len(rows) else None, physical)


def _chip(first: list[str], second: list[str]) -> Chip:
    title = re.fullmatch(rf"({_NUMBER})\s+(\S.*)", " ".join(first[:-2]))
    if not title:
        raise _failure(" | ".join(first))
    numbers = [int(number) for number in re.findall(_NUMBER, second[0])]
    # The last pair is HBM where there is any, else DDR. The pair in the first row counts huge pages.
    pairs = re.findall(rf"({_NUMBER}|NA|-)\s*/\s*({_NUMBER}|NA|-)", second[-1])
    used, total = pairs[-1] if pairs and pairs[-1][1] != "0" else ("", "")
    watts, celsius, *_rest = (*first[-1].split(), "", "")
    return Chip(
        int(title[1]),
        numbers[0] if numbers else 0,
        numbers[1] if len(numbers) > 1 else None,
        title[2].strip(),
        pci.address(second[-2]),
        _size(used),
        _size(total),
        _figure((*second[-1].split(), "")[0]),
        _figure(watts),
        _figure(celsius),
        None if first[-2].upper() in ("OK", "NA", "-", "") else printable(first[-2], 40),
    )


def _processes(header: list[str], rows: list[list[str]]) -> list[tuple[int, int, int, int | None]]:
    names = [name.lower() for name in header]
    pid_at = names.index("process id")
    # Counted from the right, since a process name can hold a bar.
    size_at = next((at for at, name in enumerate(names) if "memory" in name), len(names) - 1) - len(names)
    found = []
    for row in rows:
        if len(row) >= len(names) and re.fullmatch(_NUMBER, row[pid_at]):
            place = [int(number) for number in re.findall(_NUMBER, " ".join(row[:pid_at]))]
            if place:
                found.append((place[0], (*place, 0)[1], int(row[pid_at]), _size(row[size_at])))
    return found


def describe(tables: Tables, node_numbers: Sequence[int]) -> Reading:
    """`node_numbers` are the N of this host's /dev/davinciN, ascending."""
    chips = sorted(tables.chips, key=lambda chip: (chip.number or 0, chip.npu, chip.chip))
    buses = [chip.pci for chip in chips]
    shared = tuple(filter(os.path.exists, (f"/dev/{name}" for name in _SHARED_NODES)))
    devices = {}
    for logical, chip in enumerate(chips):
        stated = chip.npu if chip.number is None else chip.number
        physical = node_numbers[logical] if len(node_numbers) == len(chips) and not tables.physical else stated
        total, used = chip.total_bytes, chip.used_bytes
        devices[chip.npu, chip.chip] = Device(
            chip.pci if chip.pci and buses.count(chip.pci) == 1 else f"NPU-{chip.npu}.{chip.chip}",
            None,
            "ascend",
            chip.name if chip.name.startswith("Ascend") else f"Ascend {chip.name}",
            unified="310B" in chip.name,
            total_bytes=total,
            used_bytes=used,
            free_bytes=None if total is None or used is None else max(0, total - used),
            idle_bytes=_idle(chip),
            pci=chip.pci,
            nodes=(f"/dev/davinci{physical}",),
            shared_nodes=shared,
            runtime_id=str(logical),
            utilization_percent=chip.utilization,
            power_watts=chip.watts,
            temperature_celsius=chip.celsius,
            health=chip.health,
        )
    uses = [Use(pid, devices[n, c].id, size) for n, c, pid, size in tables.processes or [] if (n, c) in devices]
    gaps = ["npu-smi does not list processes on this model."] if tables.processes is None else []
    return Reading(list(devices.values()), uses, gaps)


def _idle(chip: Chip) -> int:
    """The firmware's share, which npu-smi counts as used. On a 310B that includes the operating system."""
    total = chip.total_bytes or 0
    if "310B" in chip.name:
        return total // 4
    if "950" in chip.name:
        return 5376 * MIB
    if "310" in chip.name:
        return 1792 * MIB
    if re.search("910(Pro|Premium)?[AB]$", chip.name):  # the first generation, which keeps nothing in HBM
        return 0
    return (3072 if total <= 32768 * MIB else 3456) * MIB


def _figure(text: str) -> float | None:
    return float(text) if re.fullmatch(rf"-?{_NUMBER}(\.[0-9]+)?", text) else None


def _size(text: str) -> int | None:
    return int(text) * MIB if re.fullmatch(_NUMBER, text) else None


def _failure(output: str) -> Failure:
    occupied = "A running container has these chips mounted: stop it, or run this on the host."
    advice = occupied if "-8020" in output else "Check the driver with 'npu-smi info'."
    return Failure("probe_failed", f"npu-smi lists no chips: {last_words(output) or 'no output'}. {advice}")
