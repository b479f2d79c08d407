# SPDX-License-Identifier: GPL-3.0-or-later
"""What npu-smi says."""

from .ledger import process_name
from .sizes import MIB

VERSION = "25.2.0"
MISMATCH = (1, "dcmi module initialize failed. ret is -8005\n")
OCCUPIED = (1, "dcmi model initialized failed, because the device is used. ret is -8020\n")
WIDTHS = (27, 15, 52)
THIN, THICK = ("+" + "+".join(mark * width for width in WIDTHS) + "+" for mark in "-=")
EDGE = f"+{'-' * 96}+"


def smi(ledger, chips, args):
    """npu-smi's exit status and output."""
    if not chips:
        return OCCUPIED
    if args == ["info"] and chips[0].name.startswith("Ascend950"):
        return 0, "\n".join([*_tables_950(ledger, chips), ""])
    if args == ["info"]:
        return 0, "\n".join([*_chips(ledger, chips), *_processes(ledger, chips), ""])
    if args == ["info", "-m"]:
        return 0, _mapping(chips)
    return 1, f"Error parameter of {' '.join(args)}\n"


def _row(*cells, widths=WIDTHS):
    return "|" + "|".join(f" {cell}".ljust(widths[n]) for n, cell in enumerate(cells)) + "|"


def _paired(chips):
    return chips[0].name == "Ascend910"


def _chips(ledger, chips):
    yield from (EDGE, _row(f"npu-smi {VERSION:<24} Version: {VERSION}", widths=[96]), THIN)
    yield _row("NPU   Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)")
    yield _row("Chip  Phy-ID" if _paired(chips) else "Chip", "Bus-Id", "AICore(%)   Memory-Usage(MB)  HBM-Usage(MB)")
    for chip in chips:
        yield EDGE if chip.chip else THICK
        watts = "-" if chip.chip else f"{ledger.watts(chip):.1f}"
        yield _row(f"{chip.card:<6}{chip.name}", chip.health, f"{watts:<12}{ledger.celsius(chip):<18}0    / 0")
        figures = f"{ledger.util(chip):<12}0    / 0          {ledger.used(chip) // MIB:<5}/ {chip.total // MIB}"
        yield _row(f"{chip.chip:<6}{chip.physical if _paired(chips) else ''}", chip.bus.upper(), figures)
    yield THICK


def _processes(ledger, chips):
    widths = (27, 15, 26, 25)
    yield from (THIN, _row("NPU     Chip", "Process id", "Process name", "Process memory(MB)", widths=widths), THICK)
    for card in sorted({chip.card for chip in chips}):
        rows = [
            _row(f"{card:<8}{chip.chip}", pid, process_name(pid, gone=""), size // MIB, widths=widths)
            for chip in chips
            if chip.card == card
            for (pid, _unused), size in ledger.listed(chip).items()
        ]
        yield from rows or [_row(f"No running processes found in NPU {card}", widths=[96])]
        yield THICK


def _tables_950(ledger, chips):
    """As npu-smi 25.7 prints them: the name has a column of its own, and nothing has a chip number."""
    top, bottom = (8, 18, 15, 52), (16, 15, 36, 26)
    yield from (EDGE, _row("npu-smi 25.7.rc1                 Version: 25.7.rc1", widths=[96]), EDGE)
    yield _row("NPU ID", "Name", "Health", "Power(W)    Temp(C)           Hugepages-Usage(page)", widths=top)
    yield _row("", "", "Bus-Id", "NPU Util(%) Memory-Usage(MB)  HBM-Usage(MB)", widths=top)
    for chip in chips:
        sensors = f"{ledger.watts(chip):<12.1f}{ledger.celsius(chip):<18}0     / 0"
        figures = f"{ledger.util(chip):<12}0    / 0          {ledger.used(chip) // MIB:<6}/ {chip.total // MIB}"
        yield from (EDGE, _row(chip.card, chip.name, chip.health, sensors, widths=top))
        yield _row("", "", chip.bus.upper(), figures, widths=top)
    yield from (EDGE, _row("NPU ID", "Process id", "Process name", "Process memory(MB)", widths=bottom), EDGE)
    for chip in chips:
        rows = [
            _row(chip.card, pid, process_name(pid, gone=""), size // MIB, widths=bottom)
            for (pid, _unused), size in ledger.listed(chip).items()
        ]
        yield from [*(rows or [_row(f"No running processes found in NPU {chip.card}", widths=[96])]), EDGE]


def _mapping(chips):
    rows = [["NPU ID", "Chip ID", "Chip Logic ID", "Chip Phy-ID", "Chip Name"]]
    for logical, chip in enumerate(chips):
        name = chip.name if _paired(chips) else f"Ascend {chip.name}"
        rows.append([chip.card, chip.chip, logical, chip.physical, name])
        if chip is chips[-1] or chips[logical + 1].card != chip.card:
            rows.append([chip.card, chip.chip + 1, "-", "-", "Mcu"])
    if not _paired(chips):
        rows = [row[:3] + row[4:] for row in rows]
    return "".join("\t" + "".join(f"{cell:<31}" for cell in row).rstrip() + "\n" for row in rows)
