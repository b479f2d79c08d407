# SPDX-License-Identifier: GPL-3.0-or-later
"""Take secrets out of a stream, so that they are neither in its bytes nor in the text that a person is shown."""

from __future__ import annotations

import os
import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator

from .text import ESCAPES, MASK, SHORTEST_SECRET

_ESCAPE = re.compile(ESCAPES.encode())
_UNFINISHED_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*|\][^\x07\x1b\n]*\x1b?|[()])?\Z")
# Output that is nothing but escapes must not pile up behind what may be the start of a secret.
_MOST_HELD_BACK = 1 << 18


class Masker:
    def __init__(self, secrets: Iterable[str]) -> None:
        self._forms = {os.fsencode(form) for secret in secrets for form in _forms(secret)}
        self._held_back = b""

    def feed(self, data: bytes, is_last: bool = False) -> bytes:
        """What can be written now. A secret may arrive in pieces, so the end may be held back."""
        if not self._forms:
            return data
        data = self._held_back + data
        unfinished = _UNFINISHED_ESCAPE.search(data)
        spans, keep = list(self._spans(data)), self._begun(data)
        if b"\x1b" in data:
            shown = _Shown(data[: unfinished.start()] if unfinished else data)
            spans += [(shown.start_of(start), shown.end_of(end)) for start, end in self._spans(shown.text)]
            keep = min(keep, shown.start_of(self._begun(shown.text)))
        if is_last or len(data) - keep > _MOST_HELD_BACK:
            keep = len(data)
        for start, end in sorted(spans, reverse=True):
            keep = start if start < keep < end else keep
        self._held_back = data[keep:]
        parts, done = [], 0
        for start, end in sorted(span for span in spans if span[1] <= keep):
            if start >= done:
                parts += [data[done:start], MASK.encode()]
            done = max(done, end)
        return b"".join([*parts, data[done:keep]])

    def _spans(self, data: bytes) -> Iterator[tuple[int, int]]:
        for form in self._forms:
            at = data.find(form)
            while at >= 0:
                yield at, at + len(form)
                at = data.find(form, at + len(form))

    def _begun(self, data: bytes) -> int:
        """Where the unfinished start of a secret begins; the length of `data` if it ends in none."""
        first = len(data)
        for form in self._forms:
            at = data.find(form[:1], max(0, len(data) - len(form) + 1))
            while at >= 0 and not form.startswith(data[at:]):
                at = data.find(form[:1], at + 1)
            first = at if 0 <= at < first else first
        return first


def masked(text: str, secrets: Iterable[str]) -> str:
    return os.fsdecode(Masker(secrets).feed(os.fsencode(text), is_last=True))


class _Shown:
    """Bytes without their terminal escapes, and the way from a position in those back to one in the original."""

    def __init__(self, data: bytes) -> None:
        self.text = _ESCAPE.sub(b"", data)
        self._positions: list[int] = []  # of each escape, in `text`
        self._removed = [0]  # by the first so many escapes
        for match in _ESCAPE.finditer(data):
            self._positions.append(match.start() - self._removed[-1])
            self._removed.append(self._removed[-1] + len(match[0]))

    def start_of(self, at: int) -> int:
        return at + self._removed[bisect_right(self._positions, at)]

    def end_of(self, at: int) -> int:
        return at + self._removed[bisect_left(self._positions, at)]


def _forms(secret: str) -> set[str]:
    """A program may strip a secret, print it line by line, or have its line ends changed."""
    bare = re.sub(ESCAPES, "", secret)
    forms = {part.strip() for part in (secret, bare, *bare.splitlines())}
    return {form for form in forms if len(form) >= SHORTEST_SECRET} or (
        {secret} if len(secret) >= SHORTEST_SECRET else set()
    )
