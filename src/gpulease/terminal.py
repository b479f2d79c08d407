# SPDX-License-Identifier: GPL-3.0-or-later
"""The standard streams, as Ansible and ssh need them."""

from __future__ import annotations

import os
import termios
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path


@contextmanager
def blocking_streams() -> Iterator[None]:
    """Ansible refuses streams that are closed or do not block. The caller shares them, so they are put back."""
    with ExitStack() as stack:
        for fd in (0, 1, 2):
            try:
                if not os.get_blocking(fd):
                    os.set_blocking(fd, True)
                    stack.callback(os.set_blocking, fd, False)
            except OSError:
                os.set_inheritable(os.open(os.devnull, os.O_RDWR), True)  # the lowest free number is this one
        yield


@contextmanager
def questions(scratch: Path) -> Iterator[dict[str, str]]:
    """Variables with which ssh can ask about a host key or a passphrase, though Ansible takes its terminal away."""
    fd = next(filter(_in_foreground, (0, 2, 1)), None)
    if fd is None or os.environ.get("SSH_ASKPASS_REQUIRE"):
        yield {}
        return
    modes = termios.tcgetattr(fd)
    try:
        yield {
            "SSH_ASKPASS": str(Path(__file__).with_name("askpass")),
            "SSH_ASKPASS_REQUIRE": "force",
            "GPULEASE_TERMINAL": os.ttyname(fd),
            "GPULEASE_ASKING": str(scratch / "asking"),
        }
    finally:
        if (scratch / "asking").exists() and _in_foreground(fd):  # it was ended in mid-question, with the echo off
            with suppress(termios.error):
                termios.tcsetattr(fd, termios.TCSANOW, modes)


def _in_foreground(fd: int) -> bool:
    try:
        return os.tcgetpgrp(fd) == os.getpgrp() and os.access(os.ttyname(fd), os.R_OK | os.W_OK)
    except OSError:
        return False
