# SPDX-License-Identifier: GPL-3.0-or-later
"""NVIDIA GPUs and MIG instances: through NVML, or nvidia-smi where the library cannot be loaded."""

from __future__ import annotations

import os

from .._system.errors import Failure
from .._system.files import list_folder, which
from . import pci
from .model import DRIVER_TIMEOUT, Reader
from .nvidia_devices import GPUS, JETSON_NODES

NAME, PCI_VENDOR = "NVIDIA", 0x10DE
CONTROL_NODE = "/dev/nvidiactl"
# Where WSL2, NixOS, pods, GKE's nodes and Colab have the driver's libraries, outside the loader's path.
LIBRARY_FOLDERS = (
    "/usr/lib/wsl/lib",
    "/run/opengl-driver/lib",
    "/usr/local/nvidia/lib64",
    "/usr/local/nvidia/lib",
    "/home/kubernetes/bin/nvidia/lib64",
    "/usr/lib64-nvidia",
)
_TOOL_FOLDERS = ("/usr/lib/wsl/lib", "/usr/local/nvidia/bin", "/home/kubernetes/bin/nvidia/bin")
SLOW_ADVICE = "Without persistence mode it starts every idle GPU anew at each look. As root, run: nvidia-smi -pm 1"
SECONDS_PER_CARD = 15.0


def tool() -> str | None:
    return which("nvidia-smi", _TOOL_FOLDERS)


def _cards() -> int:
    """A pod or a sandbox may show the driver's own signs of a card, and nothing of PCI."""
    nodes = [name for name in list_folder("/dev") if name.startswith("nvidia") and name[6:].isdecimal()]
    usable = [card for card in pci.cards(PCI_VENDOR) if pci.driver(card) in (None, "nvidia")]
    return max(len(nodes), len(list_folder(GPUS)), len(usable))


def _jetson() -> bool:
    return any(map(os.path.exists, JETSON_NODES))


def fitted() -> bool:
    """The control node is no sign: NVML makes it, card or no card. WSL2 has the library only with a card."""
    return _cards() > 0 or _jetson() or os.path.exists(f"{LIBRARY_FOLDERS[0]}/libnvidia-ml.so.1")


def present() -> bool:
    installed = os.path.exists(CONTROL_NODE) or os.path.exists(GPUS) or _jetson() or tool() is not None
    return installed and (fitted() or not list_folder(pci.DEVICES))


def extra_seconds() -> float:
    """How much longer than other drivers it may take to answer: it starts the cards one by one."""
    return SECONDS_PER_CARD * min(max(_cards() - 1, 0), 7)


def connect() -> Reader:
    """Each way in is imported here, so that the recorder's memory holds only the one that it uses."""
    try:
        from . import nvml

        return nvml.connect(LIBRARY_FOLDERS)
    except (ImportError, OSError) as error:  # no ctypes, or no library
        program = tool()
        if program is None and _jetson():
            advice = "It uses system memory: set devices to cpu."
            raise Failure("no_device", f"This Jetson's driver says nothing about its GPU. {advice}") from None
        if program is None:
            problem = f"NVIDIA's driver has neither NVML ({error}) nor nvidia-smi."
            raise Failure("probe_failed", f"{problem} Install the driver's utilities.") from None
    from . import nvidia_smi

    return nvidia_smi.connect(program, DRIVER_TIMEOUT + extra_seconds())
