# SPDX-License-Identifier: GPL-3.0-or-later
"""NVIDIA GPUs and MIG instances: through NVML, or nvidia-smi where the library cannot be loaded."""

from __future__ import annotations

import os

from .._system.errors import Failure
from .._system.files import which
from .model import Reader

NAME, PCI_VENDOR = "NVIDIA", 0x10DE
CONTROL_NODE = "/dev/nvidiactl"


def tool() -> str | None:
    return which("nvidia-smi", ["/usr/lib/wsl/lib"])


def present() -> bool:
    return os.path.exists(CONTROL_NODE) or os.path.exists("/proc/driver/nvidia/gpus") or tool() is not None


def connect() -> Reader:
    """Each way in is imported here, so that the recorder's memory holds only the one that it uses."""
    try:
        from . import nvml

        return nvml.connect()
    except (ImportError, OSError) as error:  # no ctypes, or no library
        program = tool()
        if program is None:
            problem = f"NVIDIA's driver has neither NVML ({error}) nor nvidia-smi."
            raise Failure("probe_failed", f"{problem} Install the driver's utilities.") from None
    from . import nvidia_smi

    return nvidia_smi.connect(program)
