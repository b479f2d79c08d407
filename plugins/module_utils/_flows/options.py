# SPDX-License-Identifier: GPL-3.0-or-later
"""Raw option values into checked ones. YAML rewrites 3.10 and no, so those must be quoted."""

from __future__ import annotations

import json
import re
import shlex
from contextlib import suppress
from typing import Any

from .._probe import selection
from .._record.lease import Lease
from .._record.tokens import LeaseRef
from .._system import paths
from .._system.errors import bad_argument
from .._system.quantities import Size, parse_duration, parse_size

MOST_ITEMS = 4096
LONGEST_TEXT = 128 * 1024 - 1  # the kernel's limit for one argument
# To a shell, only a # that begins a word begins a comment. shlex would also cut `a#b`.
_QUOTED_OR_COMMENT = r"""("(?:\\.|[^"\\])*"|'[^']*'|\\.#*)|(?<!\S)#[^\n]*"""


def text(value: object, option: str) -> str:
    """A string, byte for byte. Whole numbers are safe too."""
    if isinstance(value, (bool, float)):
        raise bad_argument(option, f"YAML read a value as {value!r}, which may not be what you typed: quote it.")
    if not isinstance(value, (str, int)):
        raise bad_argument(option, f"expected text, got {type(value).__name__}. If it holds ': ' or '{{', quote it.")
    if "\0" in str(value) or len(str(value).encode(errors="replace")) > LONGEST_TEXT:
        raise bad_argument(option, "a value holds a NUL byte, or is above the limit of 128 KiB.")
    return str(value)


def items(value: object, option: str) -> list[Any]:
    """A list; or one item, or one for each line, as a survey gives them. Commas are data."""
    value = _decoded(value)
    if isinstance(value, str):
        value = [line.strip() for line in value.splitlines() if line.strip()]
    if value is None:
        return []
    found = list(value) if isinstance(value, (list, tuple)) else [value]
    if len(found) > MOST_ITEMS:
        raise bad_argument(option, f"{len(found)} items are above the limit of {MOST_ITEMS}.")
    return found


def texts(value: object, option: str) -> list[str]:
    return [text(item, option) for item in items(value, option)]


def words(value: object, option: str) -> list[str]:
    """A list of arguments, or a string split as a shell would, with nothing expanded."""
    value = _decoded(value)
    if isinstance(value, str):
        try:
            plain = re.sub(_QUOTED_OR_COMMENT, lambda match: match[1] or "", text(value, option), flags=re.DOTALL)
            value = shlex.split(re.sub(r"(?<=\s)\\\r?\n", "", plain))
        except ValueError as error:
            raise bad_argument(option, f"{error}. Close the quote, or give a list.") from None
    return texts(value, option)


def variables(value: object, option: str) -> dict[str, str]:
    """A mapping, or NAME=value items. Errors never repeat a value, which may be secret."""
    value = _decoded(value)
    if not isinstance(value, dict):
        pairs = [line.partition("=") for line in texts(value, option)]
        if not all(equals for _name, equals, _setting in pairs):
            raise bad_argument(option, "give a mapping, or one NAME=value for each line.")
        value = {name: setting for name, _equals, setting in pairs}
    for name in items(list(value), option):
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_.]*", str(name)):
            raise bad_argument(option, f"{name!r} is not a variable name.")
    return {str(name): text(setting, f"{option}.{name}") for name, setting in value.items()}


def _decoded(value: object) -> object:
    """`-e name=value` and surveys give a list or mapping as its JSON text."""
    if isinstance(value, str) and re.match(r'\s*[\[{]\s*["\]}]', value):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def name(value: object, option: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", text(value, option)):
        raise bad_argument(option, f"{value!r} is not a name: use up to 64 letters, digits, '_', '.' and '-'.")
    return str(value)


def blank(value: object) -> bool:
    """Left out, or left empty in a survey."""
    return value is None or (isinstance(value, str) and not value.strip())


def lease_ref(params: dict[str, Any], check_mode: bool) -> LeaseRef:
    """In check mode nothing is acquired, so the token that a role passes on is empty."""
    if params["token"] == "" and not check_mode:
        raise bad_argument("token", "it is empty. Pass the token that gpu_lease returned, or leave it out.")
    return LeaseRef(name(params["lease"], "lease"), params["token"])


def devices(params: dict[str, Any], lease: Lease | None, default: str = selection.DEFAULT) -> object:
    """What to ask the probe for: the call's devices, else the lease's, else the accelerators that a job would want."""
    if params["devices"] is not None:
        return params["devices"]
    return lease.devices if lease else default


def path(params: dict[str, Any], option: str) -> str | None:
    """An absolute path on the host, which may begin with `~/`."""
    return None if blank(params[option]) else paths.absolute(text(params[option], option), option)


def size(params: dict[str, Any], option: str) -> Size | None:
    return None if blank(params[option]) else parse_size(params[option], option)


def duration(params: dict[str, Any], option: str) -> float:
    return parse_duration(params[option], option)


def limit(params: dict[str, Any], option: str) -> float | None:
    """A duration above zero; None when it is left out or `never`."""
    if blank(params[option]) or str(params[option]).strip().lower() == "never":
        return None
    seconds = duration(params, option)
    if not seconds:
        raise bad_argument(option, "0 would end it at once. Give a longer time, or 'never'.")
    return seconds
