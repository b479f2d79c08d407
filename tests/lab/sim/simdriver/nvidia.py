# SPDX-License-Identifier: GPL-3.0-or-later
"""What NVML and nvidia-smi say."""

from . import misreports
from .ledger import process_name
from .sizes import MIB

DRIVER = "580.95.05"
MISMATCH = (18, "Failed to initialize NVML: Driver/library version mismatch\nNVML library version: 580.105\n")


class Gpu:
    """A whole card or a MIG instance, as one caller sees it. Memory is None where it cannot be read."""

    def __init__(self, ledger, faults, index, parts, root, instance=False):
        first = parts[0]
        parent = first.mig and not instance
        fields = first.parent if parent else vars(first)
        self.index, self.minor, self.mig = index, first.minor, first.mig
        self.id, self.name = fields["id"], first.name + (f" MIG {first.mig['name']}" if instance else "")
        self.bus = "0000" + first.bus.upper()
        self.numa, self.jetson, self.exclusive = first.numa, first.jetson, "exclusive" in faults
        self.denied = bool(parent and not root)
        pools = {part.mig and part.pool: ledger.used(part) for part in parts}
        self.total = self.reserved = self.used = self.free = None
        if not (first.unified or self.denied):
            self.total, self.reserved, self.used = fields["total"], fields["reserved"], sum(pools.values())
            self.free = self.total - self.reserved - self.used
        self.util = None if first.mig or self.jetson else ledger.util(first)
        self.watts, self.celsius = max(map(ledger.watts, parts)), max(map(ledger.celsius, parts))
        self.instances = [Gpu(ledger, faults, index, [part], root, True) for part in parts] if parent else []
        self.processes = [
            (pid, kind, size, _numbers(part.mig))
            for part in parts
            if not self.jetson
            for pid, kind, size in misreports.listed(ledger.listed(part), faults)
        ]


def _numbers(mig):
    return (mig["instance"], mig["compute"]) if mig else (None, None)


def gpus(ledger, faults, devices, root):
    cards = sorted({device.card for device in devices})
    return [Gpu(ledger, faults, n, [d for d in devices if d.card == card], root) for n, card in enumerate(cards)]


def nvml(cards):
    """The lines that c/nvml.c reads. Each card is followed by its instances; -1 is unknown."""
    lines = []
    for card in cards:
        for gpu in (card, *card.instances):
            mig = (-1, -1, -1) if gpu is card else (gpu.mig["slot"], *_numbers(gpu.mig))
            figures = (gpu.total, gpu.reserved, gpu.used, gpu.util, int(gpu.watts * 1000), gpu.celsius)
            flags = (int(bool(gpu.instances)), int(gpu.denied), int(gpu.exclusive), int(gpu.jetson), gpu.numa)
            lines.append(("gpu", gpu.id, gpu.bus, gpu.index, gpu.minor, *flags, *mig, *figures, gpu.name))
            lines += [("process", *process, *numbers) for *process, numbers in gpu.processes]
    return "".join(" ".join(str(-1 if cell is None else cell) for cell in line) + "\n" for line in lines)


def smi(cards, args):
    """nvidia-smi's exit status and output."""
    options = dict(arg.partition("=")[::2] for arg in args)
    style = options.pop("--format", "").split(",")
    if not cards:
        return 6, "No devices were found\n"
    if not options:
        return 0, _table(cards)
    if set(options) == {"-L"}:
        return 0, _list(cards)
    if set(options) == {"-q", "-x"}:
        return 0, _xml(cards)
    if set(options) == {"--query-gpu"} and "csv" in style:
        return _csv(options["--query-gpu"], style, [_gpu_cells(gpu) for gpu in cards], _gpu_cells(cards[0]))
    if set(options) == {"--query-compute-apps"} and "csv" in style:
        rows = [
            _app_cells(gpu, pid, size) for gpu in cards for pid, kind, size, _unused in gpu.processes if kind == "C"
        ]
        return _csv(options["--query-compute-apps"], style, rows, _app_cells(cards[0], 0, 0))
    return 2, "Invalid combination of input arguments. Please run 'nvidia-smi -h' for help.\n"


def _memory(gpu):
    unknown = "Insufficient Permissions" if gpu.denied else "N/A"
    sizes = {name: getattr(gpu, name) for name in ("total", "reserved", "used", "free")}
    return {name: unknown if size is None else f"{size // MIB} MiB" for name, size in sizes.items()}


def _mib(size):
    return "N/A" if size is None else f"{size // MIB} MiB"


def _mode(gpu):
    return "Exclusive_Process" if gpu.exclusive else "Default"


def _util(gpu):
    return "N/A" if gpu.util is None else f"{gpu.util} %"


def _gpu_cells(gpu):
    """Each field's text and unit."""
    plain = {"index": gpu.index, "uuid": gpu.id, "gpu_uuid": gpu.id, "name": gpu.name, "gpu_name": gpu.name}
    plain.update({"pci.bus_id": gpu.bus, "gpu_bus_id": gpu.bus, "driver_version": DRIVER, "compute_mode": _mode(gpu)})
    plain.update({"temperature.gpu": gpu.celsius, "mig.mode.current": "Enabled" if gpu.mig else "N/A"})
    return {
        **{name: (str(value), "") for name, value in plain.items()},
        **{f"memory.{name}": (text, "MiB") for name, text in _memory(gpu).items()},
        "utilization.gpu": (_util(gpu), "%"),
        "utilization.memory": (_util(gpu), "%"),
        "power.draw": (f"{gpu.watts:.2f} W", "W"),
        "power.limit": ("700.00 W", "W"),
    }


def _app_cells(gpu, pid, size):
    plain = {"gpu_uuid": gpu.id, "gpu_name": gpu.name, "gpu_bus_id": gpu.bus, "pid": str(pid)}
    plain.update(dict.fromkeys(("name", "process_name"), process_name(pid)))
    memory = dict.fromkeys(("used_memory", "used_gpu_memory"), (_mib(size), "MiB"))
    return {**{name: (text, "") for name, text in plain.items()}, **memory}


def _csv(query, style, rows, known):
    def cell(text, unit):
        if text in ("N/A", "Insufficient Permissions"):
            return f"[{text}]"
        return text.removesuffix(f" {unit}") if "nounits" in style else text

    fields = query.split(",")
    for field in fields:
        if field not in known:
            return 2, f'Field "{field}" is not a valid field to query.\n\n'
    header = [] if "noheader" in style else [[f"{f} [{known[f][1]}]" if known[f][1] else f for f in fields]]
    return 0, "".join(", ".join(line) + "\n" for line in header + [[cell(*row[f]) for f in fields] for row in rows])


def _list(cards):
    lines = []
    for gpu in cards:
        lines.append(f"GPU {gpu.index}: {gpu.name} (UUID: {gpu.id})\n")
        lines += [f"  MIG {i.mig['name']:<11} Device {n:>2}: (UUID: {i.id})\n" for n, i in enumerate(gpu.instances)]
    return "".join(lines)


def _table(cards):
    rows = [f"NVIDIA-SMI {DRIVER}    Driver Version: {DRIVER}    CUDA Version: 13.0", None]
    for gpu in cards:
        memory = "Not Supported" if gpu.total is None else f"{gpu.used // MIB}MiB / {gpu.total // MIB}MiB"
        rows.append(f"{gpu.index:>3}  {gpu.name:<22} | {gpu.bus} | {memory:>21} | {_util(gpu):>5}")
    processes = [
        f"{gpu.index:>3} {pid:>10} {kind:>5}   {process_name(pid):<40} {_mib(size).replace(' ', ''):>11}"
        for gpu in cards
        for pid, kind, size, _unused in gpu.processes
    ]
    rows += [None, "Processes:", *(processes or [" No running processes found"])]
    return "".join(f"+{'-' * 80}+\n" if row is None else f"| {row:<78} |\n" for row in [None, *rows, None])


def _element(tag, value, depth=0):
    """A dict gives children, and a list repeats the tag."""
    if isinstance(value, list):
        return "".join(_element(tag, item, depth) for item in value)
    indent, attribute = "\t" * depth, ""
    if isinstance(value, dict):
        attribute = f' id="{value["pci"]["pci_bus_id"]}"' if tag == "gpu" else ""
        body = "\n" + "".join(_element(*child, depth + 1) for child in value.items()) + indent
    else:
        body = str(value).replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return f"{indent}<{tag}{attribute}>{body}</{tag}>\n"


def _xml(cards):
    def ids(numbers):
        return dict(zip(("gpu_instance_id", "compute_instance_id"), ("N/A" if n is None else n for n in numbers)))

    def processes(gpu):
        sizes, kinds = {}, {}
        for pid, kind, size, instance in sorted(gpu.processes, key=lambda process: process[:2]):
            sizes[pid, instance] = None if size is None else sizes.get((pid, instance), 0) + size
            kinds.setdefault((pid, instance), []).append(kind)
        for (pid, instance), size in sizes.items():
            row = {"pid": pid, "type": "+".join(kinds[pid, instance]), "process_name": process_name(pid)}
            yield {**ids(instance), **row, "used_memory": _mib(size)}

    def card(gpu):
        instances = [
            {"index": n, **ids(_numbers(instance.mig)), "fb_memory_usage": _memory(instance)}
            for n, instance in enumerate(gpu.instances)
        ]
        return {
            "product_name": gpu.name,
            "mig_mode": dict.fromkeys(("current_mig", "pending_mig"), "Enabled" if gpu.mig else "N/A"),
            "mig_devices": {"mig_device": instances} if instances else "None",
            "uuid": gpu.id,
            "minor_number": "N/A" if gpu.jetson else gpu.minor,
            "pci": {"pci_bus_id": "N/A" if gpu.jetson else gpu.bus},
            "compute_mode": _mode(gpu),
            "fb_memory_usage": _memory(gpu),
            "utilization": {"gpu_util": _util(gpu), "memory_util": _util(gpu)},
            "temperature": {"gpu_temp": f"{gpu.celsius} C"},
            "gpu_power_readings": dict.fromkeys(("average_power_draw", "instant_power_draw"), f"{gpu.watts:.2f} W"),
            "processes": {"process_info": list(processes(gpu))},
        }

    log = {"driver_version": DRIVER, "cuda_version": "13.0", "attached_gpus": len(cards), "gpu": list(map(card, cards))}
    prolog = '<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v13.dtd">\n'
    return prolog + _element("nvidia_smi_log", log)
