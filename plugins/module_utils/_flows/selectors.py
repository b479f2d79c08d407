# SPDX-License-Identifier: GPL-3.0-or-later
"""The items of `servers`, `targets` and `protect`. The roles give one `protect` to pausing and to clearing."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from .._system.errors import bad_argument
from .._system.text import listed
from . import options

# The fields by which an item can name something. Plain text is a `name`.
FIELDS = ("name", "kind", "unit", "container", "process", "pid", "port")


class Selector(NamedTuple):
    field: str
    value: str
    extras: Mapping[str, Any]


def parse(value: object, option: str, extras: Sequence[str] = ()) -> list[Selector]:
    """`extras` are the other fields that an item may have. Errors never repeat their values, which can be secret."""
    return [_selector(item, option, extras) for item in _items(value, option)]


def _items(value: object, option: str) -> list[Any]:
    """No name has a comma, so in text one separates them."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):  # as a survey or `-e` gives a list
        try:
            value = json.loads(value)
        except (ValueError, RecursionError):
            raise bad_argument(option, "the text looks like a list or a mapping, but it is not JSON.") from None
    if isinstance(value, str) and re.search(r"\s[#;]", value):  # as a name, it would quietly match nothing
        raise bad_argument(option, f"{value!r} has a comment. Ansible keeps one after a value in an INI file: move it.")
    return options.items(value.replace(",", "\n") if isinstance(value, str) else value, option)


def _selector(item: object, option: str, extras: Sequence[str]) -> Selector:
    if not isinstance(item, dict):
        return Selector("name", options.text(item, option), {})
    allowed = (*FIELDS, *extras)
    if unknown := [name for name in item if name not in allowed]:
        advice = f"It can have {', '.join(allowed)}. Quote text that ends in ':'."
        raise bad_argument(option, f"an entry has no field {listed(unknown)}. {advice}")
    fields = [name for name in FIELDS if item.get(name) is not None]
    if not fields and item.get("stop") is not None:
        raise bad_argument(option, "an entry with commands also needs a name, or the port that it listens on.")
    if len(fields) != 1:
        raise bad_argument(option, f"each entry needs exactly one of {', '.join(FIELDS)}.")
    return Selector(fields[0], options.text(item[fields[0]], option), {name: item.get(name) for name in extras})
