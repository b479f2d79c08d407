# SPDX-License-Identifier: GPL-3.0-or-later
"""Rows as aligned text."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from .text import printable

WIDTH = 100
_LEAST_FOR_THE_LAST = 20


def lines(rows: Sequence[Mapping[str, object]]) -> list[str]:
    """A heading and a line for each row. A column with nothing in it is left out, and the last is cut to fit."""
    headings = [name for name in rows[0] if any(row[name] is not None for row in rows)] if rows else []
    if not headings:
        return []
    cells = [
        headings,
        *(["-" if row[name] is None else printable(str(row[name])) for name in headings] for row in rows),
    ]
    widths = [max(len(row[column]) for row in cells) + 2 for column in range(len(headings) - 1)]
    room = max(WIDTH - sum(widths), _LEAST_FOR_THE_LAST)
    return [("".join(map(str.ljust, row, widths)) + printable(row[-1], room)).rstrip() for row in cells]
