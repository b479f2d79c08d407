# SPDX-License-Identifier: GPL-3.0-or-later
"""The options of gpu_vram_clear, checked."""

from __future__ import annotations

import re
from typing import Any

from ..._servers.recognise import SPELLINGS
from ..._system.errors import bad_argument
from .. import options, selectors
from .terms import CONTAINER, Policy


def read_policy(params: dict[str, Any]) -> Policy:
    need, max_used = options.size(params, "need"), options.size(params, "max_used")
    if need is not None and max_used is not None:
        raise bad_argument("need", "give need or max_used, not both.")
    lists = (_patterns(params["targets"], "targets"), _patterns(params["protect"], "protect"))
    if params["scope"] == "targets" and not lists[0]:
        raise bad_argument("targets", "scope is targets, so give at least one.")
    policy = Policy(need, Policy().max_used, params["scope"], *lists, params["count_servers_as_free"])
    return policy if max_used is None else policy._replace(max_used=max_used)


def _patterns(value: object, option: str) -> list[str]:
    items = selectors.parse(value, option, extras=["user"] if option == "protect" else [])
    prefixes = {"port": "port:", "container": CONTAINER if option == "targets" else ""}
    patterns = [prefixes.get(item.field, "") + item.value for item in items]
    for pattern in (pattern.removeprefix(CONTAINER) for pattern in patterns):
        if not pattern.strip():
            raise bad_argument(option, "a pattern is empty, and would match every process.")
        # Taken as plain text, it would protect nothing, and nobody would notice until too late.
        if re.search(r"^\^|\$$|\||^\.\*|\\[.dsw]", pattern):
            raise bad_argument(option, f"{pattern!r} looks like a regular expression. Use a list, with * and ?.")
    kinds = [SPELLINGS.get(pattern.lower(), pattern) for pattern in patterns]
    # `llama.cpp` names a kind of server. It is also part of a path, and when protecting it means both.
    return list(dict.fromkeys([*patterns, *kinds])) if option == "protect" else kinds
