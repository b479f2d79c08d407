# SPDX-License-Identifier: GPL-3.0-or-later
"""Huawei Ascend NPUs, through npu-smi."""

from __future__ import annotations

import os

from .._system.errors import Failure
from .._system.files import which
from .model import Reader

NAME, PCI_VENDOR = "Ascend", 0x19E5
CONTROL_NODE = "/dev/davinci_manager"


def tool() -> str | None:
    return which("npu-smi", ["/usr/local/Ascend/driver/tools"])


def present() -> bool:
    return os.path.exists(CONTROL_NODE) or tool() is not None


def connect() -> Reader:
    from . import npu_smi  # here, to keep it out of the recorder's memory on other hosts

    program = tool()
    if program is None:
        raise Failure("probe_failed", "This host has Ascend devices but no npu-smi. Install it, or add it to PATH.")
    return lambda _with_uses: npu_smi.read(program)
