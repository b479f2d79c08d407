# SPDX-License-Identifier: GPL-3.0-or-later
"""This host's own address, read from the kernel without sending anything."""

from __future__ import annotations

import fcntl
import os
import socket

from .files import read_text

_SIOCGIFADDR = 0x8915


def primary_address() -> str:
    """The IPv4 address of the default route's interface, else of another routed one, else the host's name."""
    routes = [line.split() for line in (read_text("/proc/net/route") or "").splitlines()[1:]]
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as asker:
        for route in sorted(routes, key=lambda route: (route[7] != "00000000", int(route[6]))):
            try:
                answer = fcntl.ioctl(asker, _SIOCGIFADDR, route[0].encode().ljust(40, b"\0"))
            except OSError:
                continue
            return socket.inet_ntoa(answer[20:24])
    return os.uname().nodename
