# SPDX-License-Identifier: GPL-3.0-or-later
"""Run ansible-playbook for a call, and leave no file behind."""

from __future__ import annotations

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, NamedTuple

from . import flags, hosts, settings, terminal, variables
from .arguments import Call
from .mistakes import Mistake, utf8
from .signals import Signals

# With -c or -m alone, Python would also import from the user's folder.
_PROGRAM = "import sys; sys.path[:] = filter(None, sys.path); from gpulease.child import main; main()"


class Ended(NamedTuple):
    status: int  # Ansible's
    results: dict[str, Any]  # by host
    signal: int | None  # that the command got


def play(call: Call) -> Ended:
    found = variables.gather(call)
    with_inventory = "inventory" in call.given
    if call.verb.playbook == "train" and not with_inventory and not {"train_command", "train_image"} & set(found):
        raise Mistake(
            f"give the job's command after --, as in: gpulease run {shlex.quote(call.host)} -- python train.py"
        )
    _check_options(call)
    inventory = None if with_inventory else hosts.inventory(call.host)
    found["gpulease_hosts"] = variables.literal(utf8(call.host, "the host") if with_inventory else "all")

    with ExitStack() as stack:
        signals = stack.enter_context(Signals())
        copy = None
        if (wanted := found.get("gpulease_result_file")) and wanted.value:
            # Opened first, so that a bad path starts nothing, and an earlier result cannot pass for this one.
            path = Path(call.texts("result-file")[-1] if call.texts("result-file") else str(wanted.value)).expanduser()
            path.parent.mkdir(parents=True, exist_ok=True)
            copy = stack.enter_context(path.open("w", encoding="utf-8"))
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpulease-"))).absolute()
        found["gpulease_result_file"] = variables.literal(str(scratch / "result.json"))
        # Only its owner can enter the folder. A job file can hold secrets, so no value goes on the command line.
        (scratch / "variables.yml").write_bytes(variables.as_yaml(found))

        argv = [sys.executable, "-W", "ignore", "-c", _PROGRAM, str(os.getpid()), str(scratch)]
        argv += [f"gpulease.core.{call.verb.playbook}", f"--extra-vars=@{scratch / 'variables.yml'}", *_options(call)]
        if inventory:
            (scratch / "hosts.json").write_text(json.dumps(inventory), encoding="utf-8")
            argv += [f"--inventory={scratch / 'hosts.json'}"]
        env = {**settings.environment(scratch, with_inventory=with_inventory), **_hints(call)}
        if settings.ansible_version() >= (2, 19):  # before that, ssh keeps the terminal
            env.update(stack.enter_context(terminal.questions(scratch)))
        stdout = (2 if "verbose" in call.given else subprocess.DEVNULL) if "json" in call.given else None
        status = signals.wait_for(subprocess.Popen(argv, env=env, stdout=stdout))

        results: dict[str, Any] = {}
        with suppress(OSError, ValueError):
            results = json.loads((scratch / "result.json").read_bytes())
        if copy:
            print(json.dumps(results, indent=2), file=copy)
    return Ended(status, results, signals.first)


def _check_options(call: Call) -> None:
    """Ansible would answer these with a page of usage, or by quoting a private key."""
    for source in call.texts("inventory"):
        path = Path(os.path.expanduser(source))
        if "," not in source and not path.exists():
            raise Mistake(f"there is no inventory {source}.")
        if os.path.isfile(path) and path.read_bytes().startswith(b"-----BEGIN "):
            raise Mistake("-i takes an Ansible inventory. For an SSH key, use --private-key.")
    if not all(re.fullmatch("[1-9][0-9]*", forks) for forks in call.texts("forks")):
        raise Mistake("--forks takes a number of hosts.")
    for secret in ("become", "vault"):
        if {f"ask-{secret}-pass", f"{secret}-password-file"} <= set(call.given):
            raise Mistake(f"give --ask-{secret}-pass or --{secret}-password-file, not both.")


def _typed(call: Call, names: list[str]) -> list[str]:
    """Those flags, as they were given."""
    given = [(name, value) for name in names for value in call.given.get(name, []) if value is not False]
    return [f"--{name}" if value is True else f"--{name}={value}" for name, value in given]


def _options(call: Call) -> list[str]:
    options = _typed(call, ["check", "verbose", *(flag.name for flag in flags.REACHING if not flag.variable)])
    # Alone, Ansible would ignore these. An inventory may say for itself where to become.
    if "inventory" not in call.given and any("become" in name for name in call.given):
        options.append("--become")
    return options


def _hints(call: Call) -> dict[str, str]:
    """The lines that reach the same host again, for the callback to show."""
    reaching = ["file", "state-dir", *(flag.name for flag in flags.REACHING)]
    words = {"attach": _typed(call, [*reaching, "fetch-dest"]), "stop": _typed(call, reaching)}
    return {
        f"GPULEASE_{verb.upper()}_COMMAND": shlex.join(["gpulease", verb, call.host, *typed])
        for verb, typed in words.items()
    }
