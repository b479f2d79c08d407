# SPDX-License-Identifier: GPL-3.0-or-later
"""docker and podman, through their commands."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .clock import wait_for
from .commands import Output, clean_environment, run
from .errors import Failure
from .files import which

NAMES = ("podman", "docker")
# The label on every container that we start. Its value is the id of the job or hold.
LABEL = "gpulease.id"
# These would act on the engine's own command, and are no secrets.
_STEERING = r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|TZ|TMPDIR|(LD|XDG|DBUS|DOCKER|CONTAINERS?|_CONTAINERS)_\w+"


class Engine(NamedTuple):
    """An engine as this account sees it. Root can set `uid` to reach that user's rootless one."""

    name: str
    uid: int | None = None

    def run(self, *args: str, timeout: float = 30, variables: Mapping[str, str] | None = None) -> Output:
        env = {**(variables or {}), **clean_environment(self.uid)}
        return run([self.name, *args], timeout=timeout, env=env, uid=self.uid, tied=args[0] in ("stop", "exec"))

    def ask(self, *args: str, timeout: float = 30) -> str:
        return self.run(*args, timeout=timeout).require("engine_failed", f"{self.name} {args[0]} failed")

    def containers(self, *filters: str, stopped_too: bool = False) -> list[str]:
        options = [f"--filter={item}" for item in filters]
        if stopped_too:
            options.append("--all")
        return self.ask("ps", "--quiet", "--no-trunc", *options).split()

    def inspect(self, *containers: str) -> list[dict[str, Any]]:
        """Those of the containers that exist. An engine that does not answer is a Failure."""
        if not containers:
            return []
        output = self.run("container", "inspect", "--", *containers)
        if output.ok or "no such" in output.err.lower().replace("no such file", ""):
            try:
                return list(json.loads(output.out or "[]"))
            except (ValueError, TypeError):
                pass
        raise Failure("engine_failed", f"{self.name} inspect failed: {output.complaint}")

    def stop(self, containers: list[str], grace: float) -> Output:
        """The container's stop signal, then KILL after `grace`."""
        return self.run("stop", "-t", str(int(grace + 0.999)), "--", *containers, timeout=grace + 30)

    def remove_labelled(self, label: str, grace: float) -> None:
        """Stop and remove the containers of one job or hold, and verify it."""

        def ours() -> list[str]:
            return self.containers(f"label={LABEL}={label}", stopped_too=True)

        found = ours()
        if found:
            self.stop(found, grace)
            output = self.run("rm", "--force", "--volumes", "--", *found)
            # The engine may be removing it by itself, for --rm.
            if not wait_for(lambda: not ours(), 10, slowest=0.5):
                raise Failure("engine_failed", f"{self.name} did not remove {found[0][:12]}: {output.complaint}")


def installed() -> list[Engine]:
    """The engines on this host. A `docker` that is really podman counts once."""
    paths = {name: which(name) for name in NAMES}
    if paths["podman"] and paths["docker"]:
        with open(paths["docker"], "rb") as program:
            head = program.read(1024)
        if os.path.samefile(paths["podman"], paths["docker"]) or (head.startswith(b"#!") and b"podman" in head):
            paths["docker"] = None
    return [Engine(name) for name, path in paths.items() if path]


def pass_variables(variables: Mapping[str, str]) -> tuple[list[str], dict[str, str]]:
    """The options that give a container these, and what the engine's command must have in its own environment.

    By name, an engine takes each value from there, which keeps secrets out of its arguments.
    """
    hidden = {name: value for name, value in variables.items() if not re.fullmatch(_STEERING + r"|.*\*", name)}
    return [f"--env={name}" if name in hidden else f"--env={name}={variables[name]}" for name in variables], hidden
