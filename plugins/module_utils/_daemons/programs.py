# SPDX-License-Identifier: GPL-3.0-or-later
"""Where every daemon starts. A module that can open a lease imports this, so that Ansible ships them all."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable


def main(load: Callable[[str], Callable[..., None]] | None = None) -> None:
    """The arguments are the program's name, the lease's folder, and what else that program takes."""
    compiled_before = _compiled()
    program = (load or _load)(sys.argv[1])
    if _compiled() != compiled_before:  # start again, or the compiler's memory stays with us for life
        os.execv(sys.executable, [sys.executable, "-I", "-S", *sys.argv])
    program(*sys.argv[2:])


def _compiled() -> int:
    """How many of the programs Python has compiled and cached."""
    cache = os.path.join(os.path.dirname(__file__), "__pycache__")
    return len(os.listdir(cache)) if os.path.isdir(cache) else 0


def _load(name: str) -> Callable[..., None]:
    """Each is imported here, so that no daemon pays in memory for another."""
    if name == "loop":  # keepers of earlier releases hand over to this name
        from . import keeper

        return keeper.main
    if name == "runner":
        from . import runner

        return runner.main
    if name == "recorder":
        from . import recorder

        return recorder.main
    if name == "hold":
        from . import hold

        return hold.main
    if name == "anchor":
        from . import anchor

        return anchor.main
    from . import follower

    return follower.main
