# SPDX-License-Identifier: GPL-3.0-or-later
"""Patterns as in a .gitignore file."""

from __future__ import annotations

import os
import re
import warnings
from collections.abc import Iterable

from ...module_utils._system.errors import bad_argument

_TOKEN = re.compile(r"(?<![^/])\*\*/|/\*\*$|\*+|\[[!^]?\]?[^\]/]*\]|\\.|.", re.DOTALL)
_MOST_STARS = 8  # matching is slow in their number


class Patterns:
    def __init__(self, lines: Iterable[str]) -> None:
        self._rules = [_rule(line) for line in lines if line.strip() and not line.startswith("#")][::-1]

    def excludes(self, path: bytes, is_folder: bool) -> bool | None:
        """The last pattern that matches decides. None if there is none."""
        if self._rules:
            text = os.fsdecode(path)
            for matcher, only_folders, verdict in self._rules:
                if (is_folder or not only_folders) and matcher.fullmatch(text):
                    return verdict
        return None


def _rule(line: str) -> tuple[re.Pattern[str], bool, bool]:
    pattern = re.sub(r"(?<!\\) +$", "", line.removeprefix("!"))
    body = pattern.rstrip("/")
    anywhere = "" if "/" in body else "(?:.*/)?"
    tokens = _TOKEN.findall(body.removeprefix("./").removeprefix("/"))
    if ".." in body.split("/") or body.startswith("~/"):
        raise bad_argument("exclude", f"{line!r} cannot match: a pattern starts at the uploaded folder.")
    if sum(token.startswith("*") for token in tokens) > _MOST_STARS:
        raise bad_argument("exclude", f"{line!r} has more than {_MOST_STARS} wildcards.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error")  # [[:digit:]] would silently mean something else
            matcher = re.compile(anywhere + "".join(map(_translated, tokens)), re.DOTALL)
    except (re.error, FutureWarning):
        raise bad_argument("exclude", f"{line!r} has a [set] that cannot be read. Write it like [0-9a-f].") from None
    return matcher, pattern.endswith("/"), not line.startswith("!")


def _translated(token: str) -> str:
    if token == "**/":
        return "(?:.*/)?"
    if token == "/**":
        return "/.+"
    if token.startswith("*"):
        return "[^/]*"
    if token == "?":
        return "[^/]"
    if token.startswith("[") and len(token) > 2:
        return "(?!/)" + re.sub(r"^\[!", "[^", token)
    return re.escape(token[1:] if token.startswith("\\") and len(token) == 2 else token)
