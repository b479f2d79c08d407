# SPDX-License-Identifier: GPL-3.0-or-later
"""What the user can put right, said in one line."""

from __future__ import annotations

import difflib
import os
from collections.abc import Iterable, Mapping


class Mistake(Exception):
    """Its text never repeats a value that could be secret."""


def likely(typed: str, names: Iterable[str], synonyms: Mapping[str, str]) -> str | None:
    """The name that was probably meant."""
    typed, known = typed.lower(), sorted(names)
    if synonyms.get(typed) in known:
        return synonyms[typed]
    close = difflib.get_close_matches(typed, known, n=1, cutoff=0.7)
    swapped = [name for name in known if sorted(name) == sorted(typed)]
    begun = sorted((name for name in known if len(typed) > 1 and name.startswith(typed)), key=len)
    return next(iter(swapped + close + begun), None)


def utf8(word: str, what: str) -> str:
    """The bytes that were typed, whatever the locale made of them. Ansible carries only UTF-8."""
    try:
        return os.fsencode(word).decode("utf-8")
    except UnicodeError:
        raise Mistake(f"{what} is not UTF-8, which is all that Ansible can carry.") from None
