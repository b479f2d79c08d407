# SPDX-License-Identifier: GPL-3.0-or-later
"""Where the starter and its looks begin. They need every flow, so only gpu_queue imports this."""

from __future__ import annotations

from collections.abc import Callable

from . import programs


def main() -> None:
    programs.main(_load)


def _load(name: str) -> Callable[..., None]:
    if name == "starter":
        from . import starter

        return starter.main
    from .._flows.queue import dispatch

    return dispatch.main
