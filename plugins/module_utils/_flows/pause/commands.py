# SPDX-License-Identifier: GPL-3.0-or-later
"""The items of `servers` that have their own `stop` and `start`: what they stand for, and whether they can be run."""

from __future__ import annotations

import hashlib
import json
import os
import re
import shlex
from collections.abc import Sequence

from ..._probe.owners import PROCESS
from ..._record.step_types import CommandStop
from ..._servers import sockets
from ..._servers.api import Api, ServerError
from ..._servers.model import ServerMemo
from ..._steps import launch_facts, serving
from ..._system import commands, processes
from ..._system.errors import Failure, bad_argument
from ..._system.text import printable
from .arguments import Entry
from .target import Target

_IN_HOME = ["/bin/sh", "-c", 'cd 2>/dev/null; exec "$@"', "sh"]
_LOOKUP = """
case $1 in "~/"*) set -- "$HOME/${1#??}";; esac
found=$(command -v -- "$1") && case $found in */*) [ -x "$found" ];; esac
"""


def name(entry: Entry) -> str:
    """The same in every call, and in every lease."""
    return "command:" + hashlib.sha256(json.dumps([entry.stop, entry.start, _uid(entry)]).encode()).hexdigest()[:16]


def check(entry: Entry) -> None:
    """A start that cannot work must show before the stop."""
    if os.geteuid() not in (0, _uid(entry)):
        raise bad_argument("servers.user", "only root can run another user's commands (use become).")
    for field, argv in (("stop", entry.stop), ("start", entry.start)):
        is_text = argv[:2] == ("/bin/sh", "-c") and len(argv) == 3
        if is_text and not commands.run(["/bin/sh", "-n", "-c", argv[2]]).ok:
            raise bad_argument(f"servers.{field}", "sh cannot read this command. Check its quotes and brackets.")
        program = _first_word(argv[2]) if is_text else argv[0]
        if program and not commands.run([*_IN_HOME, "/bin/sh", "-c", _LOOKUP, "sh", program], uid=_uid(entry)).ok:
            advice = (
                f"It runs as {processes.user_name(_uid(entry))}, in their home, with no login. Give its whole path."
            )
            raise bad_argument(
                f"servers.{field}", f"{printable(program, 80)!r} is not found, or not executable. {advice}"
            )


def covering(entry: Entry, found: Sequence[Target], label: str) -> Target:
    """One target for all that the item matches, which can be nothing that we see."""
    first = found[0] if found else Target("command", "", label, PROCESS)
    return first._replace(
        kind="command",
        key=name(entry),
        label=first.label if len(found) == 1 and entry.field != "name" else label,
        servers=tuple(server for target in found for server in target.servers),
        pids=frozenset(pid for target in found for pid in target.pids),
        names=frozenset({name(entry), f"label:{label}", *(one for target in found for one in target.names)}),
        launcher=next((target.launcher for target in found if target.launcher), None),
        others=(),
        commands=entry,
        named=any(target.named for target in found) or not found,
        excluded=next((target.excluded for target in found if target.excluded), None),
        no_stop=None,
        reloads=any(target.reloads for target in found),
        could_use=any(target.could_use for target in found),
    )


def stop_of(target: Target, entry: Entry) -> CommandStop:
    """Raises a Failure that says why, if it is seen to be off: its start would then not give back what was there."""
    open_ports = {one.port for one in sockets.listeners(os.getpid())}
    ports = [int(entry.value)] if entry.field == "port" else []
    if not target.servers and entry.health_url:
        try:
            serving.check_health(Api(0), memo(entry))
        except ServerError as error:
            raise Failure("blocked", f"it is taken to be off, since it {error}") from None
    ports += [
        one.api.address.port for one in target.servers if not one.kind and one.api.address and one.api.address.port
    ]
    launch = launch_facts.of_command(list(entry.start), _uid(entry), {})
    launch["reports_exit"] = True
    return {
        "stop": [*_IN_HOME, *entry.stop],
        "launch": launch,
        "ports": sorted({port for port in ports if port in open_ports}),
    }


def memo(entry: Entry) -> ServerMemo:
    """Of a server whose process we cannot see."""
    return {
        "kind": None,
        "identity": None,
        "place": ["", None],
        "listened": False,
        "key": entry.key,
        "health_url": entry.health_url,
        "answered": bool(entry.health_url),
        "models": None,
    }


def _first_word(text: str) -> str | None:
    """The program that a shell would look for first; None if that takes a shell to tell."""
    try:
        words = shlex.split(text, comments=True)
    except ValueError:
        return None
    word = next((word for word in words if not re.match(r"\w+=", word)), "")
    return word if re.fullmatch(r"(~/)?[\w./ +@-]+", word) and not re.search(r"\bPATH=|=[$`(]", text) else None


def _uid(entry: Entry) -> int:
    return os.geteuid() if entry.uid is None else entry.uid
