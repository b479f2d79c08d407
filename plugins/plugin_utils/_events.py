# SPDX-License-Identifier: GPL-3.0-or-later
"""What a callback is told of a task, in one form for every ansible-core. Private to this collection."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

COLLECTION = "gpulease.core."


class Event(NamedTuple):
    host: str
    task: Any
    result: dict[str, Any]

    @property
    def action(self) -> str:
        return str(self.task.resolved_action or self.task.action)


def warnings_of(result: Mapping[str, Any]) -> list[str]:
    # From ansible-core 2.19 a warning is an object.
    return [str(getattr(getattr(one, "event", None), "msg", one)) for one in result.get("warnings") or []]


def event_of(told: Any) -> Event:
    # ansible-core 2.19 made these three public.
    host, task, result = (getattr(told, name if hasattr(told, name) else f"_{name}") for name in Event._fields)
    return Event(str(host.get_name()), task, dict(result))
