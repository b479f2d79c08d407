# SPDX-License-Identifier: GPL-3.0-or-later
"""The help pages."""

from __future__ import annotations

import re
import shutil
import textwrap
from collections.abc import Iterable

from . import collection, flags
from .flags import Flag, Kind
from .verbs import VERBS, Verb

_HOST = (
    "HOST is what you would give to ssh (gpu1, me@gpu1, an alias in ~/.ssh/config, ssh://me@gpu1:2222), or several "
    "with commas between; or localhost; or, with -i, a pattern in an Ansible inventory."
)
_EXIT = (
    "The exit status is the job's own; else 123 for a fault of the host, 124 for --max-time, 125 for another refusal, "
    "and 127 for a missing program."
)
_NOTES = {
    Kind.MAPPING: "A name alone takes its value from your environment. Repeatable.",
    Kind.SECRETS: "The value comes from your environment. Repeatable.",
    **dict.fromkeys((Kind.LIST, Kind.NAMES, Kind.WORDS), "Repeatable."),
}
_COLUMN = 30


def version() -> str:
    from ansible.release import __version__

    return f"gpulease {collection.read('galaxy.yml')['version']} (ansible-core {__version__})\n{collection.ROOT}"


def overview() -> str:
    return _page(
        "Borrow a GPU host for a job, and give it back as it was.",
        "Usage: gpulease VERB HOST [FLAGS]",
        _table(((verb.name, verb.does) for verb in VERBS.values()), 10),
        f"Example:\n  {VERBS['run'].examples[0]}",
        _wrap(_HOST),
        _wrap(_EXIT),
        "`gpulease VERB --help` shows a verb's flags, and `gpulease --version` the version.",
    )


def of_verb(verb: Verb) -> str:
    rest = flags.of_verb(verb)
    common = [rest.pop(name) for name in (*verb.common.split(), "file", "check")]
    reaching = [rest.pop(flag.name) for flag in flags.REACHING]
    groups = {"Common flags": common, "More flags": list(rest.values()), "Reaching the host": reaching}
    return _page(
        f"Usage: {verb.usage}",
        _wrap(f"{verb.does}. {verb.more}"),
        "\n  ".join(["Examples:" if verb.examples[1:] else "Example:", *verb.examples]),
        *(f"{title}:\n{_table((_row(flag) for flag in group), _COLUMN)}" for title, group in groups.items()),
        _wrap(_HOST),
        _wrap(f"This runs the playbook gpulease.core.{verb.playbook}. {_EXIT if verb.ends_with_job else ''}"),
    )


def _row(flag: Flag) -> tuple[str, str]:
    letter = next((f"-{letter}, " for letter, name in flags.LETTERS.items() if name == flag.name), "")
    if flag.kind is Kind.BOOLEAN:
        left = f"--[no-]{flag.name}"
        default = "on" if flag.default else "off"
    else:
        left = f"{letter}--{flag.name}" + ("" if flag.kind is Kind.SWITCH else f" {flag.value or 'VALUE'}")
        default = str(flag.default or "")
    if flag.variable in ("monitor_state", "monitor_source"):  # the command has its own
        default = ""
    text = re.sub(r"O\((\w+)=?([^)]*)\)", lambda match: _as_flag(match[1], match[2]), flag.help)
    text = re.sub(r"\b[BCEMV]\(([^)]*)\)", r"\1", text)
    for other in VERBS.values():
        text = text.replace(f"the {other.playbook} playbook", f"`gpulease {other.name}`")
    return left, " ".join(filter(None, [text, _NOTES.get(flag.kind), default and f"Default: {default}."]))


def _as_flag(variable: str, value: str) -> str:
    name = flags.short_name(variable)
    return {"false": f"--no-{name}", "true": f"--{name}"}.get(value, f"--{name} {value}".strip())


def _table(rows: Iterable[tuple[str, str]], column: int) -> str:
    lines = []
    for left, text in rows:
        head = f"  {left}  "
        if len(head) > column:
            lines.append(head.rstrip())
            head = ""
        lines.append(_wrap(text, head.ljust(column), " " * column))
    return "\n".join(lines)


def _wrap(text: str, first: str = "", others: str = "") -> str:
    width = max(60, min(shutil.get_terminal_size((100, 0)).columns, 120) - 1)
    return textwrap.fill(text, width, initial_indent=first, subsequent_indent=others, break_on_hyphens=False)


def _page(*paragraphs: str) -> str:
    return "\n\n".join(paragraphs)
