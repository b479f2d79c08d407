# SPDX-License-Identifier: GPL-3.0-or-later
"""Simulated memory for stand-in servers: `memory = simgpu.take("0=40G")`, then `memory.free()`."""

import os
import socket
import threading

VARIABLES = ("CUDA_DEVICE_ORDER", *(f"{name}_VISIBLE_DEVICES" for name in ("CUDA", "HIP", "ROCR", "ASCEND_RT")))
VARIABLES += ("ZE_AFFINITY_MASK",)
FULL = 2


def ask(*words):
    """The daemon's answer. Raises MemoryError when a device is full, and OSError for any other refusal."""
    variables = [f"{name}={os.environ[name]}" for name in VARIABLES if name in os.environ]
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as daemon:
        daemon.connect("/run/simgpu/socket")
        daemon.send("".join(f"{word}\0" for word in (*variables, "", *words)).encode())
        code, _unused, text = daemon.recv(1 << 18).decode().partition("\n")
    if int(code):
        raise (MemoryError if int(code) == FULL else OSError)(text.strip())
    return text


class Memory:
    def __init__(self, handle):
        self._handle = handle

    def free(self):
        """Give the memory back. The nodes stay open, as a server's do."""
        if self._handle:
            ask("free", self._handle)
            self._handle = None


_opened = {}


def take(specs, drain=0, util=0):
    """Take DEVICE=SIZE[,DEVICE=SIZE...] until it is freed or this process exits. It drains `drain` seconds late."""
    if not _opened:  # a vendor's runtime leaves threads running
        threading.Thread(target=threading.Event().wait, daemon=True).start()
    for path in ask("nodes", specs).split():
        if not os.access(path, os.R_OK if "/nvidia-caps/" in path else os.R_OK | os.W_OK):
            raise PermissionError(f"{path}: permission denied")
        if path not in _opened:
            _opened[path] = os.open(path, os.O_PATH)
    return Memory(ask("take", specs, os.environ.get("SIMGPU_KIND", "compute"), util, drain))
