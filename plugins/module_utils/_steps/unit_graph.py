# SPDX-License-Identifier: GPL-3.0-or-later
"""What stopping a systemd unit takes down with it, and what would start it again behind our back."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable
from typing import NamedTuple

from .._system.systemd import Manager
from .._system.text import fields

Facts = dict[str, str]

_DEPENDANTS = ("RequiredBy", "RequisiteOf", "BoundBy", "ConsistsOf", "PropagatesStopTo")
_ACTIVATORS = ("TriggeredBy", "UpheldBy")
_NEEDS = ("Wants", "Requires", "BindsTo")
_PROPERTIES = (
    *("Id", "LoadState", "ActiveState", "SubState", "Type", "MainPID", "NRestarts", "InvocationID", "ControlGroup"),
    *("Transient", "FragmentPath", "ExecStart", "RefuseManualStart", "RefuseManualStop", "Triggers", "WantedBy"),
    *_DEPENDANTS,
    *_ACTIVATORS,
    *_NEEDS,
)
_MOST_UNITS = 64


def show(manager: Manager, units: Iterable[str]) -> list[Facts]:
    """Several units, or patterns, in one command."""
    names = list(units)
    if not names:
        return []
    output = manager.systemctl("show", "--property=" + ",".join(_PROPERTIES), "--", *names)
    text = output.require("systemd_unreachable", f"cannot ask systemd about {names[0]}")
    blank = dict.fromkeys(_PROPERTIES, "")
    return [{**blank, **fields(block, "=")} for block in text.strip().split("\n\n") if block]


def running(facts: Facts) -> bool:
    return facts["ActiveState"] in ("active", "activating", "reloading", "refreshing")


def related(facts: Facts, *properties: str) -> list[str]:
    # A name with an escape in it is shown in quotes, with its backslashes doubled.
    words = (word for name in properties for word in facts[name].split())
    return [word[1:-1].replace("\\\\", "\\") if word.startswith('"') else word for word in words]


def command(facts: Facts) -> list[str]:
    """Roughly what it runs: systemd does not quote the words."""
    match = re.search(r"argv\[\]=(.*?) ; ", facts["ExecStart"])
    return match[1].split() if match else []


class Stop(NamedTuple):
    """What a stop of one unit involves."""

    units: list[str]  # it and its dependants, as far as they run
    triggers: list[str]
    only_with: list[str] | None  # the requirements to start them with, where the others must stay down
    transient: dict[str, str]  # the file of each unit that vanishes when it stops
    refusal: str | None  # why it could not be stopped, or not be brought back


def describe(manager: Manager, root: Facts) -> Stop:
    known = {root["Id"]: root}

    def fetch(names: Iterable[str]) -> list[Facts]:
        wanted = list(dict.fromkeys(names))
        known.update((facts["Id"], facts) for facts in show(manager, (name for name in wanted if name not in known)))
        return [known[name] for name in wanted if name in known]

    units: dict[str, Facts] = {}
    triggers: dict[str, Facts] = {}
    seen, queue = {root["Id"]}, [root]
    while queue and len(seen) <= _MOST_UNITS:
        facts = queue.pop(0)
        if running(facts) and facts["Id"] not in triggers:
            units[facts["Id"]] = facts
        # A dependant that is down matters too, such as a proxy: its socket would start it, and it would start us.
        proxies = fetch(name for name in related(facts, "WantedBy") if name.endswith(".service"))
        sockets = [name for proxy in proxies for name in related(proxy, "TriggeredBy") if name.endswith(".socket")]
        activators = [other for other in fetch([*related(facts, *_ACTIVATORS), *sockets]) if running(other)]
        triggers.update((other["Id"], other) for other in activators if other["Id"] not in units)
        for other in [*activators, *fetch(related(facts, *_DEPENDANTS))]:
            if other["Id"] not in seen:
                seen.add(other["Id"])
                queue.append(other)
    stopped = {**triggers, **units}
    # A start pulls in what the unit wants, and so would wake what its owner had stopped.
    wants = (name for facts in stopped.values() for name in related(facts, "Wants") if not name.endswith(".target"))
    asleep = [facts for facts in fetch(wants) if facts["LoadState"] == "loaded" and not running(facts)]
    needs = None
    if any(facts["Type"] != "oneshot" for facts in asleep):
        needed = fetch(name for facts in stopped.values() for name in related(facts, *_NEEDS))
        needs = [facts["Id"] for facts in needed if running(facts) and facts["Id"].endswith(".service")]
    refusals = [f"more than {_MOST_UNITS} units depend on it"] if queue else map(_refusal, stopped.values())
    transient = {name: facts["FragmentPath"] for name, facts in stopped.items() if facts["Transient"] == "yes"}
    return Stop(list(units), list(triggers), needs, transient, next(filter(None, refusals), None))


def _refusal(facts: Facts) -> str | None:
    name = facts["Id"]
    if "yes" in (facts["RefuseManualStart"], facts["RefuseManualStop"]):
        return f"{name} refuses to be started or stopped by hand"
    if facts["Transient"] == "yes" and not name.endswith(".service"):
        return f"{name} is transient, and could not be made again"
    if facts["LoadState"] != "loaded" or (facts["FragmentPath"] and not os.path.exists(facts["FragmentPath"])):
        return f"{name} is masked or its unit file is gone, so it could not be started again"
    program = re.match(r"\{ path=(/.*?) ; ", facts["ExecStart"])
    # A unit with a root of its own runs a program that we cannot see; a deleted one shows in /proc.
    if program and not os.path.exists(program[1]) and not os.path.exists(f"/proc/{facts['MainPID']}/root{program[1]}"):
        return f"the program of {name}, {program[1]}, is gone"
    return None
