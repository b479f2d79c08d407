# SPDX-License-Identifier: GPL-3.0-or-later
"""The one exception that reaches a user."""

from __future__ import annotations

from typing import Any


class Failure(Exception):
    """A stable `reason` for programs, a `msg` that says what to do, and `details` that join the result."""

    def __init__(self, reason: str, msg: str, **details: Any) -> None:
        super().__init__(msg)
        self.reason = reason
        self.msg = msg
        self.details = details


def bad_argument(option: str, problem: str) -> Failure:
    return Failure("bad_argument", f"{option}: {problem}")


def explain(error: BaseException) -> str:
    return error.msg if isinstance(error, Failure) else f"{type(error).__name__}: {error}"
