# SPDX-License-Identifier: GPL-3.0-or-later
"""An engine's client that waits for something in a container, from its command line. Pure."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

PROGRAMS = ("docker", "podman", "docker-compose", "podman-compose")
# The options that take no value. Any other has its value in the next word, unless it has an `=`.
_SWITCHES = re.compile(
    r"-[aditlqDP]+|--(attach|detach|interactive|tty|latest|privileged|no-session|rm|rmi|replace|init|read-only|quiet"
    r"|publish-all|no-hosts|no-healthcheck|oom-kill-disable|env-host|unsetenv-all|http-proxy|passwd|read-only-tmpfs"
    r"|sig-proxy|tls|tls-verify|tlsverify|disable-content-trust|rootfs|debug|remote|syslog|transient-store|noout"
    r"|compatibility|dry-run|verbose|no-ansi|all-resources|no-hostname|use-api-socket)"
)


class Call(NamedTuple):
    """A command line, taken apart."""

    verb: str
    options: list[tuple[str, str | None]]  # after the verb, or before it for compose
    rest: list[str]  # the container or image, and then the command

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names and value is not None]

    def has(self, letter: str, long: str) -> bool:
        given = (name for name, value in self.options if value in (None, "true"))
        return any(name == long or (not name.startswith("--") and letter in name) for name in given)

    @property
    def waits(self) -> bool:
        if self.verb == "start":
            return self.has("a", "--attach")
        return self.verb in ("run", "exec", "up") and not self.has("d", "--detach")


def engine_of(program: str) -> str:
    return os.path.basename(program).removesuffix("-compose")


def parse(program: str, args: Sequence[str]) -> Call | None:
    if os.path.basename(program) not in PROGRAMS:
        return None
    before, words = _options(args)
    if words[:1] in (["container"], ["compose"]):
        before, words = _options(words[1:])
    if not words:
        return None
    if words[0] == "up":  # its own options come in any order, and only one matters
        return Call("up", [*before, *((word, None) for word in words if word in ("-d", "--detach"))], [])
    return Call(words[0], *_options(words[1:], attach_takes_value=words[0] != "start"))


def _options(args: Sequence[str], attach_takes_value: bool = False) -> tuple[list[tuple[str, str | None]], list[str]]:
    found: list[tuple[str, str | None]] = []
    words = list(args)
    while words and words[0].startswith("-") and (word := words.pop(0)) != "--":
        name, equals, value = word.partition("=")
        if short := re.fullmatch(r"-([ditqP]*)([cefhmpuvw])=?(.*)", word, re.DOTALL):  # as in -dp 80:80, or -eA=b
            found += [(f"-{short[1]}", None)] if short[1] else []
            found.append((f"-{short[2]}", short[3] or (words.pop(0) if words else "")))
        elif equals:
            found.append((name, value))
        elif _SWITCHES.fullmatch(word) and not (attach_takes_value and word in ("-a", "--attach", "-l")):
            found.append((word, None))
        else:
            found.append((word, words.pop(0) if words else ""))
    return found, words


def made(call: Call, facts: Mapping[str, Any]) -> bool:
    """Whether a `run` that gave no name can have made this container."""
    image, *command = call.rest or [""]
    stored = facts["Config"].get("Image") or ""
    same_image = re.search(rf"(^|/){re.escape(image)}(:latest)?$", stored) or image in facts["Image"]
    return bool(image and same_image) and (not command or command == (facts["Config"].get("Cmd") or []))


def composes(call: Call, folder: str | None, facts: Mapping[str, Any]) -> bool:
    """Whether this container is of the project that a `compose up` in that folder runs."""
    labels, prefix = facts["Config"].get("Labels") or {}, "com.docker.compose.project"
    if names := call.values("-p", "--project-name"):
        return bool(labels.get(prefix) == names[-1])
    if given := call.values("-f", "--file"):
        return os.path.normpath(os.path.join(folder or "", given[0])) in labels.get(f"{prefix}.config_files", "").split(
            ","
        )
    given = call.values("--project-directory") or ["."]
    return bool(os.path.normpath(os.path.join(folder or "", given[-1])) == labels.get(f"{prefix}.working_dir"))


def without_terminal(argv: list[str]) -> list[str]:
    """A client's command line for when it has no terminal, which docker would refuse `--tty` for."""
    call = parse(argv[0], argv[1:])
    if call is None or call.verb not in ("run", "exec"):
        return argv
    end = len(argv) - len(call.rest)
    kept = (word.replace("t", "") if re.fullmatch("-[it]+", word) else word for word in argv[:end])
    return [*(word for word in kept if word not in ("-", "--tty")), *call.rest]
