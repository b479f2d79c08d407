# SPDX-License-Identifier: GPL-3.0-or-later
"""The options of gpu_vram_clear, checked."""

from __future__ import annotations

import re
from typing import Any

from ..._record.lease import GUEST, Lease
from ..._record.store import Store
from ..._servers.recognise import SPELLINGS
from ..._system.errors import Failure, bad_argument
from .. import options
from .terms import Policy


def read_policy(params: dict[str, Any]) -> Policy:
    need, max_used = options.size(params, "need"), options.size(params, "max_used")
    if need is not None and max_used is not None:
        raise bad_argument("need", "give need or max_used, not both.")
    lists = (_patterns(params["targets"], "targets"), _patterns(params["protect"], "protect"))
    policy = Policy(need, Policy().max_used, params["scope"], *lists, params["count_servers_as_free"])
    return policy if max_used is None else policy._replace(max_used=max_used)


def _patterns(value: object, option: str) -> list[str]:
    patterns = [_pattern(item, option) for item in options.selectors(value, option)]
    for pattern in patterns:
        if not pattern.strip():
            raise bad_argument(option, "a pattern is empty, and would match every process.")
        # Taken as plain text, it would protect nothing, and nobody would notice until too late.
        if re.search(r"^\^|\$$|\||^\.\*|\\[.dsw]", pattern):
            raise bad_argument(option, f"{pattern!r} looks like a regular expression. Use a list, with * and ?.")
    kinds = [SPELLINGS.get(pattern.lower(), pattern) for pattern in patterns]
    # `llama.cpp` names a kind of server. It is also part of a path, and when protecting it means both.
    return list(dict.fromkeys([*patterns, *kinds])) if option == "protect" else kinds


def _pattern(item: object, option: str) -> str:
    """The roles give llm_pause and this module the same `protect`, so its entries are understood too."""
    if not isinstance(item, dict):
        return options.text(item, option)
    fields = [name for name in item if name != "user" or option != "protect"]
    if len(fields) != 1 or fields[0] not in options.SELECTORS:
        known = ", ".join(options.SELECTORS)
        raise bad_argument(option, f"an entry is text, or has one of {known}. Quote text that ends in ':'.")
    return ("port:" if fields[0] == "port" else "") + options.text(item[fields[0]], option)


def own_lease(params: dict[str, Any], store: Store, check_mode: bool) -> Lease | None:
    name, token = options.name(params["lease"], "lease"), options.token(params, check_mode)
    leases = [lease for lease in store.leases() if not lease.closing]
    if not token:
        return next((lease for lease in leases if lease.name == name), None)
    for lease in leases:
        if lease.id == token.removesuffix(GUEST):
            return lease
    raise Failure("lease_lost", "The lease of this token has ended. Run the playbook again to get a new one.")
