# SPDX-License-Identifier: GPL-3.0-or-later
"""Who holds how much simulated memory. Only the daemon's one thread touches it, so nothing races."""

from collections import Counter
from pathlib import Path

from .sizes import MIB

# What the driver lists for a process whose memory is all managed.
MANAGED_CONTEXT = 256 * MIB


def process_name(pid, gone="[Not Found]"):
    try:
        return Path(f"/proc/{pid}/comm").read_text(errors="replace").strip()
    except OSError:
        return gone


class Refused(Exception):
    """A request that fails. The code is the client's exit status, and is listed in c/client.h."""

    BAD, FULL, NO_DEVICE = 1, 2, 3

    def __init__(self, code, message):
        super().__init__(message)
        self.code = code


class Block:
    """One allocation. It is listed under `pid` (None: under nobody) and lasts while one of `keepers` lives."""

    def __init__(self, handle, device, size, pid, keepers=(), kind="compute", util=0, drain=0):
        self.handle, self.device, self.size, self.pid, self.keepers = handle, device, size, pid, set(keepers)
        self.kind, self.util, self.drain = kind, util, drain
        self.touched = {}

    @property
    def counted(self):
        """The driver lists managed memory under no process."""
        return min(self.size, MANAGED_CONTEXT) if self.kind == "managed" else self.size

    @property
    def ram(self):
        """On a unified device, that part is its process's anonymous memory, and not the device's."""
        return self.size - self.counted if self.device.unified else 0


class Ledger:
    def __init__(self, machine):
        self.machine = machine
        self.system_used = machine.system_used
        self.blocks = []
        self._handles = 0

    def on(self, device):
        return [block for block in self.blocks if block.device is device]

    def used(self, device):
        """MIG compute instances of one `pool` share their memory."""
        pool = getattr(device, "pool", device.id)
        there = (block for block in self.blocks if getattr(block.device, "pool", block.device.id) == pool)
        return device.idle + sum(block.size - block.ram for block in there)

    def available(self):
        """The system's MemAvailable, on a machine whose system memory is simulated."""
        taken = sum(self.used(device) for device in self.machine.devices if device.unified)
        return max(0, self.machine.ram - self.system_used - taken - sum(block.ram for block in self.blocks))

    def free(self, device):
        free = device.total - device.reserved - self.used(device)
        return min(free, self.available()) if device.unified else free

    def util(self, device):
        return min(100, sum(block.util for block in self.on(device)))

    def watts(self, device):
        return 20 + 2.5 * self.util(device)

    def celsius(self, device):
        return 35 + 2 * self.util(device) // 5

    def listed(self, device):
        """What the driver lists on a device: bytes by (pid, "C" or "G")."""
        sizes = Counter()
        for block in self.on(device):
            if block.pid is not None:
                sizes[block.pid, "G" if block.kind == "graphics" else "C"] += block.counted
        return sizes

    def take(self, wanted, **fields):
        """Allocate every (device, size) or none of them, and return one handle for all."""
        self._handles += 1
        before = len(self.blocks)
        for device, size in wanted:
            free = self.available() if device.unified and fields.get("kind") == "managed" else self.free(device)
            if size > free:
                del self.blocks[before:]
                message = f"out of memory on device {device.index}: {size // MIB} MiB wanted, {free // MIB} MiB free"
                raise Refused(Refused.FULL, message)
            self.blocks.append(Block(self._handles, device, size, **fields))
        return self._handles

    def state(self):
        devices = [
            {
                **{key: getattr(device, key) for key in ("index", "id", "vendor", "name", "bus", "unified")},
                "nodes": list(device.nodes),
                "total_bytes": device.total,
                "used_bytes": self.used(device),
                "free_bytes": self.free(device),
                "held_bytes": sum(block.size for block in self.on(device)),
            }
            for device in self.machine.devices
        ]
        holders = {}
        for block in self.blocks:
            empty = {"pid": block.pid, "device": block.device.index, "bytes": 0, "context_bytes": 0, "touched_bytes": 0}
            holder = holders.setdefault((block.pid, block.device), empty)
            holder["bytes"] += block.size
            holder["context_bytes"] += block.size if block.kind == "context" else 0
            holder["touched_bytes"] += min(block.size, sum(block.touched.values()))
        return {"devices": devices, "holders": list(holders.values())}
