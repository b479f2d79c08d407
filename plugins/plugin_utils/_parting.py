# SPDX-License-Identifier: GPL-3.0-or-later
"""What to say when the controller leaves, and the hosts go on. Private to this collection."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from typing import Any

from ansible import context

from ..module_utils._system.text import listed, printable

Facts = Mapping[str, Any]


def after_interrupt(standings: Mapping[str, Facts]) -> list[str]:
    """Hosts that stand alike share their lines."""
    groups: dict[tuple[str, tuple[str, ...], str], list[str]] = {}
    for host, facts in standings.items():
        state, ways = _state(facts)
        if state:
            groups.setdefault((state, ways, facts.get("name") or "default"), []).append(host)
    lines = []
    for (state, ways, name), hosts in groups.items():
        lines += [state.format(hosts=listed(hosts)), *ways_back(hosts, name, ways)]
    return [printable(line, 2000) for line in lines]


def _state(facts: Facts) -> tuple[str, tuple[str, ...]]:
    """A sentence about `{hosts}`, and what can be done next."""
    stage, stops_after = facts.get("stage"), _duration(facts.get("stops_after"))
    if stage == "setup":
        fate = f"is stopped within {stops_after}" if stops_after else "goes on to its end"
        return f"The setup on {{hosts}} {fate}. The job was not started: run again for that.", ()
    if stage in ("starting", "job"):
        job = "The job on {hosts}" if stage == "job" else "The job on {hosts} may have started. If so, it"
        if stops_after:
            return f"{job} is stopped in {stops_after} unless you attach, since on_disconnect is stop.", _BOTH
        unless = "" if "stops_after" in facts else ", unless it was started with on_disconnect=stop"
        return f"{job} goes on{unless}. When it ends, the host gives everything back by itself.", _BOTH
    if stage == "leased":
        idle = _duration(facts.get("idle_timeout"))
        when = f"after {idle} without a call" if idle else "when its idle_timeout has passed"
        return f"No job was started on {{hosts}}. The lease ends {when}, and what was paused comes back.", ("release",)
    if stage == "ended" and facts.get("playbook") in ("train", "attach"):
        return "The job on {hosts} had ended. The host gives everything back by itself.", ()
    if stage == "releasing":
        return "If the release on {hosts} had begun, the host finishes it by itself.", ("release",)
    if stage == "early" and facts.get("playbook") == "train":
        return "This run had started no job on {hosts}, and paused nothing.", ()
    return "", ()


def _duration(given: object) -> str:
    text = str(given or "").replace("{", "").replace("}", "")
    return f"{text}s" if text.replace(".", "").isdigit() else text


_BOTH = ("attach", "stop")
# For each way: its label, its playbook, and the variable in which the gpulease command gives its own spelling.
_WAYS = {
    "attach": ("To follow it:", "attach", "GPULEASE_ATTACH_COMMAND"),
    "stop": ("To stop it:  ", "restore", "GPULEASE_STOP_COMMAND"),
    "release": ("To give the host back now:", "restore", "GPULEASE_STOP_COMMAND"),
}


def ways_back(hosts: list[str], name: str, ways: tuple[str, ...] = _BOTH) -> list[str]:
    lines = []
    for label, playbook, variable in map(_WAYS.__getitem__, ways):
        lines.append(f"  {label} {os.environ.get(variable) or _command(playbook, hosts, name)}")
    return lines


def _command(playbook: str, hosts: list[str], name: str) -> str:
    """Like the one that is running. Its extra variables are left out, since they can be secret."""
    given = context.CLIARGS
    words = ["ansible-playbook", f"gpulease.core.{playbook}"]
    if isinstance(given.get("inventory"), (list, tuple)) and "/etc/ansible/hosts" not in given["inventory"]:
        words += [word for source in given["inventory"] for word in ("-i", str(source))]
    if given.get("connection") not in (None, "ssh", "smart"):
        words += ["-c", given["connection"]]
    for flag, option in (("-u", "remote_user"), ("--become-user", "become_user")):
        words += [flag, given[option]] if given.get(option) else []
    words += ["--become"] if given.get("become") else []
    return shlex.join([*words, "-l", ",".join(hosts), "-e", f"{playbook}_name={name}"])
