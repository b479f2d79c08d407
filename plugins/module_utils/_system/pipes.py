# SPDX-License-Identifier: GPL-3.0-or-later
"""Read a child's output, up to a deadline and a size."""

from __future__ import annotations

import os
import select
from collections.abc import Callable

from . import clock

_MOST_OUTPUT = 64 << 20


def read_pipes(pipes: list[int], deadline: float, exit_code: Callable[[], int | None] = lambda: None) -> list[bytes]:
    """Read until every pipe closes, the writer has exited, or the deadline passes."""
    data = {pipe: bytearray() for pipe in pipes}
    poller = select.poll()
    for pipe in pipes:
        poller.register(pipe, select.POLLIN)
    still_open = len(pipes)
    while still_open and clock.now() < deadline:
        exited = exit_code() is not None
        ready = poller.poll(0 if exited else 100)
        if exited and not ready:
            break
        for pipe, _event in ready:
            chunk = os.read(pipe, 1 << 16)
            if not chunk:
                poller.unregister(pipe)
                still_open -= 1
            elif len(data[pipe]) < _MOST_OUTPUT:
                data[pipe] += chunk
    return [bytes(data[pipe]) for pipe in pipes]
