# SPDX-License-Identifier: GPL-3.0-or-later
"""A transient unit vanishes when it stops. This reads what it was made from, and makes it again."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from typing import Any

from .._record.lease import Lease
from .._record.step_types import UnitRecipe
from .._system import commands
from .._system.errors import Failure
from .._system.systemd import Manager

# These would act on systemd-run itself, and are no secrets.
_STEERING = r"LD_\w+|XDG_RUNTIME_DIR|DBUS_\w+|SYSTEMD_\w+"


def recipe(manager: Manager, unit: str, fragment: str) -> UnitRecipe:
    """Commands and variables come over the bus, since each release of systemd quotes them differently in the file."""
    text = _read(fragment, manager.uid or 0)
    lines = [line.split("=", 1) for line in text.split("\n") if re.match(r"\w+=.", line)]
    quoted = list(dict.fromkeys(name for name, _value in lines if re.fullmatch(r"Exec(St|Re|Cond)\w+", name)))
    environment, *executed = _properties(manager, unit, ["Environment", *quoted])
    settings = [f"{name}={value.replace('%%', '%')}" for name, value in lines if name not in (*quoted, "Environment")]
    runs = dict(zip(quoted, executed))
    if len(runs.get("ExecStart", ())) != 1:
        raise Failure("blocked", "it does not have exactly one ExecStart=")
    ((path, argv, *_rest),) = runs.pop("ExecStart")
    for name in runs:
        flags = [re.split(r"[^-+!:]", value)[0] for key, value in lines if key == name]
        for flag, (program, words, *_rest) in zip(flags, runs[name]):
            settings.append(f"{name}={flag}{' '.join(map(_quote, [program, *words[1:]]))}")
    # systemd-run is given what systemd stored, so $ is expanded just as it was the first time.
    literal = any(name == "ExecStart" and ":" in re.split(r"[^-+!:@]", value)[0] for name, value in lines)
    return {
        "command": [word.replace("$", "$$") if literal else word for word in (path, *argv[1:])],
        "settings": settings,
        "environment": dict(entry.partition("=")[::2] for entry in environment),
    }


def recreate(lease: Lease, manager: Manager, unit: str, made_from: UnitRecipe) -> None:
    settings, by_name = list(made_from["settings"]), True
    while True:
        output = _run(manager, unit, {**made_from, "settings": settings}, by_name)
        if output.ok or "already" in output.err:
            return
        unknown = re.search(r"(?:Unknown assignment: |Failed to parse |Cannot set property )(\w+)", output.err)
        dropped = [setting for setting in settings if unknown and setting.startswith(f"{unknown[1]}=")]
        if by_name and "environment" in output.err.lower():  # systemd before 250 takes values only as arguments
            by_name = False
        elif unknown and dropped and unknown[1] not in ("User", "Group"):
            settings = [setting for setting in settings if setting not in dropped]
            lease.note(f"{unit} was made again without {unknown[1]}=, which systemd-run does not take.")
        else:
            raise Failure("restore_failed", f"Cannot make {unit} again: {output.complaint}")


def _run(manager: Manager, unit: str, made_from: UnitRecipe, by_name: bool) -> commands.Output:
    environment = made_from["environment"]
    # By name, systemd-run takes each value from its own environment, which keeps secrets out of its arguments.
    hidden = {name: value for name, value in environment.items() if by_name and not re.fullmatch(_STEERING, name)}
    argv = ["systemd-run", manager.scope, "--no-ask-password", "--quiet", "--no-block", f"--unit={unit}"]
    argv += [f"--property={setting}" for setting in made_from["settings"]]
    argv += [f"--setenv={name}" if name in hidden else f"--setenv={name}={environment[name]}" for name in environment]
    env = {**commands.clean_environment(manager.uid), **hidden}
    return commands.run([*argv, "--", *made_from["command"]], env=env, uid=manager.uid)


def _read(fragment: str, owner: int) -> str:
    """A user's manager names the file, so root takes it only if it is that user's own."""
    with suppress(OSError), open(os.open(fragment, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
        if os.fstat(file.fileno()).st_uid == owner:
            return os.fsdecode(file.read(1 << 20) or b"")
    raise Failure("blocked", f"cannot read {fragment}")


def _properties(manager: Manager, unit: str, names: list[str]) -> list[Any]:
    path = "/org/freedesktop/systemd1/unit/" + re.sub(r"^\d|[^A-Za-z0-9]", lambda match: f"_{ord(match[0]):02x}", unit)
    argv = ["busctl", manager.scope, "--json=short", "get-property", "org.freedesktop.systemd1", path]
    output = commands.run([*argv, "org.freedesktop.systemd1.Service", *names], uid=manager.uid)
    return [json.loads(line)["data"] for line in output.require("blocked", f"cannot read {unit}").split("\n") if line]


def _quote(word: str) -> str:
    return json.dumps(word, ensure_ascii=False)
