# SPDX-License-Identifier: GPL-3.0-or-later
"""An inventory for hosts that were named as ssh names them. All else about them is left to ~/.ssh/config."""

from __future__ import annotations

import ipaddress
import os
import re
import sys
from typing import Any

from .mistakes import Mistake

_DESTINATION = re.compile(
    r"(?:(?P<user>\w[\w.@\\$+-]*)@)?"
    r"(?:(?P<bare>[0-9a-fA-F]*:[0-9a-fA-F]*:[0-9a-fA-F:.]*(?:%[\w.-]+)?)"
    r"|(?:\[(?P<bracketed>[\w:.%-]+)\]|(?P<name>\w[\w.+-]*))(?::(?P<port>[0-9]{1,5}))?)"
)


def inventory(destinations: str) -> dict[str, Any]:
    hosts: dict[str, dict[str, Any]] = {}
    for destination in destinations.removesuffix(",").split(","):
        name, settings = _host(destination.strip())
        if name in hosts:
            raise Mistake(f"{name} is named twice. For two ports or accounts, give each an alias in ~/.ssh/config.")
        hosts[name] = settings
    return {"all": {"hosts": hosts}}


def _host(destination: str) -> tuple[str, dict[str, Any]]:
    if destination == "localhost":
        # The host's daemons outlive the command, so they must not depend on a virtual environment.
        python = os.path.realpath(sys.executable)
        return destination, {"ansible_connection": "local", "ansible_python_interpreter": python}
    plain = destination[len("ssh://") :].removesuffix("/") if destination.startswith("ssh://") else destination
    match = _DESTINATION.fullmatch(plain)
    if not match or destination in ("all", "ungrouped") or not _sound(match):
        shown = re.sub(r":[^/]*@", ":...@", destination)
        forms = "gpu1, me@gpu1 or ssh://me@gpu1:2222"
        raise Mistake(f"{shown!r} is not an SSH destination like {forms}. A group or a pattern needs -i INVENTORY.")
    name = match["name"] or match["bracketed"] or match["bare"]
    # Said outright, or Ansible would take me@localhost and 127.0.0.1 for this very session.
    settings: dict[str, Any] = {"ansible_connection": "ssh"}
    if match["user"]:
        settings["ansible_user"] = match["user"]
    if match["port"]:
        settings["ansible_port"] = int(match["port"])
    return name, settings


def _sound(match: re.Match[str]) -> bool:
    try:
        if address := match["bracketed"] or match["bare"]:
            ipaddress.ip_address(address)
    except ValueError:
        return False
    return 0 < int(match["port"] or 22) < 1 << 16
