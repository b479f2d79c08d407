# SPDX-License-Identifier: GPL-3.0-or-later
"""Text from processes, logs and users, made safe to show."""

from __future__ import annotations

import re
from collections.abc import Iterable

MASK = "********"
# Masking anything shorter would blank ordinary words and numbers, and hide nothing.
SHORTEST_SECRET = 4

ESCAPES = r"\x1b\[[0-?]*[ -/]*[@-~]|\x1b\][^\x07\x1b\n]*(?:\x07|\x1b\\)|\x1b[()][0-~]|\x1b[78=>]"
_CONTROLS = "[\x00-\x08\x0a-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"


def printable(text: str, limit: int = 500) -> str:
    """One line with no terminal escapes, control characters or undecodable bytes."""
    clean = re.sub(_CONTROLS, "?", re.sub(ESCAPES, "", text[: limit * 8]))
    return clean if len(clean) <= limit else clean[: limit - 3] + "..."


def last_words(output: str) -> str:
    """The end of a command's output, where its complaint usually is."""
    return printable(" ".join(line.strip() for line in output.strip().splitlines()[-3:]))


def fields(text: str, separator: str) -> dict[str, str]:
    """From lines that each have a name, the separator and a value."""
    found = {}
    for line in text.split("\n"):
        name, _separator, value = line.partition(separator)
        if name:
            found[name] = value
    return found


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def listed(names: Iterable[object], most: int = 8) -> str:
    items = [str(name) for name in names]
    return ", ".join(items[:most]) + (f" and {len(items) - most} more" if len(items) > most else "")
