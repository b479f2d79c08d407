# SPDX-License-Identifier: GPL-3.0-or-later
"""A failed clear's diagnostics, in a few lines for a person."""

from __future__ import annotations

from typing import Any

from ..._system import tables
from ..._system.quantities import show_size
from ..._system.text import counted, listed, printable

_MOST_ROWS = 10


def lines(diagnostics: dict[str, Any], already_said: str) -> list[str]:
    devices = diagnostics["devices"]
    numbers = {one["id"]: one["id"] if one["index"] is None else str(one["index"]) for one in devices}
    rows = [
        {
            "DEVICE": numbers[one["id"]],
            "NAME": one["name"],
            **{key.upper(): _size(one[f"{key}_bytes"]) for key in ("used", "free", "total")},
        }
        for one in devices
    ]
    found = tables.lines(rows)
    holders = sorted(diagnostics["holders"], key=lambda one: -(one["used_bytes"] or 0))
    found += tables.lines([_row(one, numbers) for one in holders[:_MOST_ROWS]]) if holders else []
    if rest := holders[_MOST_ROWS:]:
        size = sum(one["used_bytes"] or 0 for one in rest)
        found.append(f"And {counted(len(rest), 'smaller holder')}" + (f", with {show_size(size)}." if size else "."))
    if containers := diagnostics["containers"]:
        found.append(f"Containers with these devices: {listed(one['name'] for one in containers)}.")
    pids = {one["pid"] for one in holders}
    if zombies := ["{name} (pid {pid})".format(**one) for one in diagnostics["zombies"] if one["pid"] not in pids]:
        found.append(f"Zombies: {listed(zombies, most=3)}.")
    return found + [gap for gap in diagnostics["gaps"] if gap not in already_said]


def _row(holder: dict[str, Any], numbers: dict[str, str]) -> dict[str, object]:
    return {
        "PID": holder["pid"],
        "USER": holder["user"],
        "STATE": holder.get("state"),
        "MEMORY": _size(holder["used_bytes"]),
        "DEVICES": ",".join(numbers[key] for key in holder["devices"] if key in numbers),
        "IN": printable(holder["container"] or holder["owner"]["name"] or "", 24) or None,
        "VERDICT": holder["reason"],
        "COMMAND": " ".join((holder.get("command") or holder["name"] or "").split()) or None,
    }


def _size(count: int | None) -> str | None:
    return None if count is None else show_size(count)
