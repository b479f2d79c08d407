# SPDX-License-Identifier: GPL-3.0-or-later
"""The requests that the daemon answers. Each `do_` method returns the text, or (code, text)."""

import json
import os
from typing import NamedTuple

from . import ascend, install, misreports, nvidia, visible
from .ledger import Refused
from .profiles import SHARED_NODES
from .sizes import MIB, parse_size

FAULTS = ("mismatch", "slow", "hang", "stuck", "occupied", "no-nvml", "no-runtime", "exclusive", *misreports.FAULTS)
PROBES = ("nvml-init", "nvml", "nvidia-smi", "npu-smi")
CONTEXT_MIB = {"nvidia": 518, "amd": 200, "ascend": 120}
MIG_CONTEXT_MIB = 146
# Just under the kernel's highest pid, which a lab host never reaches.
DEAD_PID = 4194000


class Caller(NamedTuple):
    pid: int
    uid: int
    env: dict


class Commands:
    def __init__(self, ledger, daemon):
        self.ledger, self.machine, self.daemon = ledger, ledger.machine, daemon
        self.faults = {}

    def _reachable(self, caller, vendor):
        return visible.reachable(self.machine.of(vendor), caller.pid)

    def _ordinals(self, caller, vendors=tuple(SHARED_NODES)):
        return [d for v in vendors for d in visible.ordinals(v, self._reachable(caller, v), caller.env)]

    def _find(self, caller, name):
        if name == "all":
            found = self._ordinals(caller)
        elif name.startswith("@"):
            found = self._ordinals(caller)[int(name[1:]) :][:1]
        else:
            found = [d for d in self.machine.devices if name in (str(d.index), d.id, d.bus)][:1]
        if not found or visible.reachable(found, caller.pid) != found:
            raise Refused(Refused.NO_DEVICE, f"device {name} is not available here")
        return found

    def _wanted(self, caller, specs):
        pairs = [spec.partition("=")[::2] for spec in specs.split(",")]
        return [(device, parse_size(size)) for name, size in pairs for device in self._find(caller, name)]

    def _take(self, caller, wanted, **fields):
        if "exclusive" in self.faults and fields["kind"] != "graphics":
            for block in (block for device, _size in wanted for block in self.ledger.on(device)):
                if block.kind != "graphics" and block.keepers and caller.pid not in block.keepers:
                    raise Refused(Refused.NO_DEVICE, f"device {block.device.index} is busy or unavailable")
        self.daemon.watch(caller.pid)
        return str(self.ledger.take(wanted, pid=caller.pid, keepers=[caller.pid], **fields))

    def _own(self, caller, handle):
        blocks = [block for block in self.ledger.blocks if block.handle == int(handle) and caller.pid in block.keepers]
        if not blocks:
            raise Refused(Refused.BAD, f"this process holds no allocation {handle}")
        return blocks

    def let_go(self, blocks, pid):
        """The last keeper's leaving takes a block off the list at once, and frees it when it has drained."""
        for block in blocks:
            block.keepers.remove(pid)
            if not block.keepers:
                block.pid, block.util = None, 0
                if block.drain:
                    self.daemon.later(block.drain, lambda block=block: self._drop(block))
                else:
                    self._drop(block)

    def _drop(self, block):
        if block in self.ledger.blocks:
            self.ledger.blocks.remove(block)

    # For holders.

    def do_nodes(self, caller, specs):
        devices = [device for spec in specs.split(",") for device in self._find(caller, spec.partition("=")[0])]
        return "\n".join(dict.fromkeys(path for device in devices for path in device.paths))

    def do_take(self, caller, specs, kind="compute", util="0", drain="0"):
        return self._take(caller, self._wanted(caller, specs), kind=kind, util=int(util), drain=float(drain))

    def do_inherit(self, caller, handle):
        self.daemon.watch(caller.pid)
        for block in self.ledger.blocks:
            if block.handle == int(handle):
                block.keepers.add(caller.pid)

    def do_free(self, caller, handle):
        self.let_go(self._own(caller, handle), caller.pid)

    def do_twin(self, caller, name):
        path = next(iter(self._find(caller, name)[0].nodes))
        self.daemon.attach(os.open(path[1:], os.O_RDONLY, dir_fd=self.daemon.twins))

    # For CUDA, HIP and AscendCL.

    def do_runtime(self, caller, vendor):
        if "mismatch" in self.faults:
            raise Refused(Refused.BAD, "driver and library versions differ")
        devices = self._ordinals(caller, [vendor])
        return "".join(f"{d.index} {d.id} {d.bus} {int(d.unified)} {d.total} {d.name}\n" for d in devices)

    def do_context(self, caller, name):
        (device,) = self._find(caller, name)
        size = MIG_CONTEXT_MIB if device.mig else CONTEXT_MIB[device.vendor]
        return self._take(caller, [(device, size * MIB)], kind="context")

    def do_destroy(self, caller, name):
        blocks = self.ledger.on(self._find(caller, name)[0])
        self.let_go([block for block in blocks if caller.pid in block.keepers], caller.pid)

    def do_memory(self, caller, name):
        (device,) = self._find(caller, name)
        return f"{self.ledger.free(device)} {device.total - device.reserved}"

    def do_touch(self, caller, handle, offset, size):
        block = self._own(caller, handle)[0]
        if int(offset) + int(size) > block.size:
            raise Refused(Refused.BAD, "beyond the allocation")
        block.touched[int(offset)] = int(size)

    # For the vendors' probes.

    def _gpus(self, caller):
        return nvidia.gpus(self.ledger, self.faults, self._reachable(caller, "nvidia"), root=caller.uid == 0)

    def do_nvml(self, caller):
        return nvidia.nvml(self._gpus(caller))

    def do_nvml_init(self, caller):
        return nvidia.MISMATCH if "mismatch" in self.faults else self.do_nvml(caller)

    def do_nvidia_smi(self, caller, *args):
        return nvidia.MISMATCH if "mismatch" in self.faults else nvidia.smi(self._gpus(caller), args)

    def do_npu_smi(self, caller, *args):
        if "mismatch" in self.faults:
            return ascend.MISMATCH
        chips = [] if "occupied" in self.faults else self._reachable(caller, "ascend")
        return ascend.smi(self.ledger, chips, list(args))

    # For tests.

    def do_state(self, caller):
        return json.dumps({**self.ledger.state(), "faults": self.faults}, indent=1) + "\n"

    def do_visible(self, caller):
        return "".join(f"{device.index}\n" for device in self._ordinals(caller))

    def do_leak(self, caller, specs, pid=None):
        self.ledger.take(self._wanted(caller, specs), pid=DEAD_PID if pid == "dead" else pid and int(pid))

    def do_system_used(self, caller, size):
        if not self.machine.ram:
            raise Refused(Refused.BAD, "this profile's system memory is the real one")
        self.ledger.system_used = parse_size(size)

    def do_fault(self, caller, name, value="on"):
        if name not in FAULTS:
            raise Refused(Refused.BAD, f"unknown fault {name}: choose from {', '.join(FAULTS)}")
        if value == "off":
            self.faults.pop(name, None)
        else:
            self.faults[name] = True if value == "on" else float(value)
        if (name, value) == ("stuck", "off"):
            self.do_unstick(caller)
        self._apply_faults()

    def do_unstick(self, caller):
        self.daemon.stuck.release()

    def do_reset(self, caller):
        self.faults.clear()
        self.ledger.system_used = self.machine.system_used
        self.ledger.blocks = [block for block in self.ledger.blocks if block.keepers]
        self.do_unstick(caller)
        self._apply_faults()

    def _apply_faults(self):
        def fault(library):
            return "no-nvml" if "nvidia-ml" in library else "no-runtime"

        hidden = [name for name in install.libraries(self.machine) if fault(name) in self.faults]
        install.show_libraries(self.machine, hidden)
        self.daemon.retry_hung()
