# SPDX-License-Identifier: GPL-3.0-or-later
"""What to say when the controller leaves, and the hosts go on. Private to this collection."""

from __future__ import annotations

import os
import shlex
from collections.abc import Mapping
from typing import Any

from ansible import constants, context

from ..module_utils._system.text import listed, printable

Facts = Mapping[str, Any]

# For each way back: its label, its playbook, and the variable in which the gpulease command gives its own spelling.
_WAYS = {
    "attach": ("To follow it:", "attach", "GPULEASE_ATTACH_COMMAND"),
    "finish": ("To get them:", "attach", "GPULEASE_ATTACH_COMMAND"),
    "stop": ("To stop it:  ", "restore", "GPULEASE_STOP_COMMAND"),
    "release": ("To give the host back now:", "restore", "GPULEASE_STOP_COMMAND"),
}
_TO_A_JOB = ("attach", "stop")
_HOSTS = "<hosts>"


def after_interrupt(standings: Mapping[str, Facts]) -> list[str]:
    """Hosts that stand alike share their lines."""
    groups: dict[tuple[object, ...], list[str]] = {}
    for host, facts in standings.items():
        groups.setdefault((_state(facts), facts.get("name"), facts.get("state_dir"), _queued_run(facts)), []).append(
            host
        )
    lines = []
    for hosts in groups.values():
        facts = standings[hosts[0]]
        state, ways = _state(facts)
        if state:
            lines += [state.replace(_HOSTS, listed(hosts)), *ways_back(hosts, facts, ways)]
    return [printable(line, 2000) for line in lines]


def _state(facts: Facts) -> tuple[str, tuple[str, ...]]:
    """How the hosts stand, and what can be done next."""
    stage, playbook, stops_after = facts.get("stage"), facts.get("playbook"), _duration(facts.get("stops_after"))
    then = "the host gives everything back by itself" + (", once the hold has ended." if facts.get("holds") else ".")
    if playbook in ("logs", "status", "fetch"):
        return "", ()
    if playbook in ("pause", "hold") and "name" in facts:
        return f"If the {playbook} on {_HOSTS} had begun, it lasts until its time is up.", ("release",)
    if stage == "setup":
        return f"The setup on {_HOSTS} goes on to its end. The job was not started: run again for that.", ()
    if stage == "submitting":
        return f"The run may have reached the queue on {_HOSTS}. The status playbook shows that.", ()
    if stage == "job" and facts.get("waiting"):
        return f"The run stays in the queue on {_HOSTS}, which starts it by itself.", _TO_A_JOB
    if stage in ("starting", "job"):
        job = f"The job on {_HOSTS}" + ("" if stage == "job" else " may have started. If so, it")
        if stops_after:
            return f"{job} is stopped in {stops_after} unless you attach, since on_disconnect is stop.", _TO_A_JOB
        unless = "" if "stops_after" in facts else ", unless it was started with on_disconnect=stop"
        return f"{job} goes on{unless}. When it ends, {then}", _TO_A_JOB
    if playbook in ("train", "attach") and facts.get("run") and stage != "early":
        unfetched = " Its results may not all be here." if facts.get("fetches") else ""
        return f"The job on {_HOSTS} had ended, and {then}{unfetched}", ("finish",) if unfetched else ()
    if stage == "releasing":
        return f"If the release on {_HOSTS} had begun, the host finishes it by itself.", ()
    if facts.get("leased"):
        idle = _duration(facts.get("idle_timeout"))
        when = f"after {idle} of idleness" if idle and idle != "never" else "when its time is up"
        when = "after its hold" if facts.get("holds") else when
        first = "No job was started. " if playbook == "train" else ""
        return f"{first}The lease on {_HOSTS} ends by itself {when}, and what was paused comes back.", ("release",)
    if stage == "early" and playbook == "train":
        return f"This run had started no job on {_HOSTS}, and paused nothing.", ()
    return "", ()


def _duration(given: object) -> str:
    text = str(given or "")
    return f"{text}s" if text.replace(".", "").isdigit() else text


def ways_back(hosts: list[str], facts: Facts, ways: tuple[str, ...] = _TO_A_JOB) -> list[str]:
    """Commands to paste. They always name the lease or the run, since a restore with no name ends every one."""
    by, name = ("run", run) if (run := _queued_run(facts)) else ("name", str(facts.get("name") or "default"))
    lines = []
    for label, playbook, variable in (_WAYS[way] for way in ways):
        if command := os.environ.get(variable):
            lines.append(f"  {label} {command} --{by} {shlex.quote(name)}")
        else:
            lines.append(f"  {label} {_command(playbook, hosts, f'{by}={name}', facts.get('state_dir'))}")
    return lines


def _queued_run(facts: Facts) -> str | None:
    """Other runs in the queue may have its name."""
    return facts.get("run") if facts.get("is_queued") else None


def _command(playbook: str, hosts: list[str], which: str, state_dir: str | None) -> str:
    """Like the one that is running. Its extra variables are left out, since they can be secret."""
    given = context.CLIARGS
    words = ["ansible-playbook", f"gpulease.core.{playbook}"]
    if list(given.get("inventory") or []) != constants.DEFAULT_HOST_LIST:
        words += [word for source in given.get("inventory") or [] for word in ("-i", str(source))]
    for flag, option, usual in (
        ("-c", "connection", constants.DEFAULT_TRANSPORT),
        ("-u", "remote_user", constants.DEFAULT_REMOTE_USER),
        ("--private-key", "private_key_file", constants.DEFAULT_PRIVATE_KEY_FILE),
        ("--become-user", "become_user", None),
    ):
        words += [flag, str(given[option])] if given.get(option) not in (None, usual) else []
    words += ["--become"] if given.get("become") else []
    words += ["-l", ",".join(hosts), "-e", f"{playbook}_{which}"]
    return shlex.join([*words, *(["-e", f"{playbook}_state_dir={shlex.quote(state_dir)}"] if state_dir else [])])
