# SPDX-License-Identifier: GPL-3.0-or-later
"""`make hardware`: the whole story on this machine's own accelerator. See docs/hardware.md."""

from pathlib import Path

REPO = Path(__file__).resolve().parents[2]
MIB, GIB = 1 << 20, 1 << 30


class Fault(Exception):
    """A step did not go as it must."""


class NotRun(Exception):
    """This machine lacks what an optional step needs."""


def require(condition, complaint):
    if not condition:
        raise Fault(complaint)
