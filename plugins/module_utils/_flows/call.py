# SPDX-License-Identifier: GPL-3.0-or-later
"""One call of a flow, by a module or by a daemon. Each flow has `OPTIONS` and `run(call)`."""

from __future__ import annotations

from typing import Any

from .._system.errors import bad_argument

# In the form of Ansible's argument specs.
Options = dict[str, dict[str, Any]]

COMMON_OPTIONS: Options = {
    "devices": {"type": "raw"},
    "lease": {"type": "str", "default": "default"},
    "token": {"type": "str", "no_log": False},
    "state_dir": {"type": "str"},
}


class Call:
    """What a flow reads and fills in. All of it reaches the user on failure too, so keep it true as you go."""

    def __init__(self, params: dict[str, Any], check_mode: bool = False) -> None:
        self.params = params
        self.check_mode = check_mode
        self.is_successor = False  # see Account
        self.changed = False
        self.result: dict[str, Any] = {}
        self.summary: list[str] = []  # a few lines for a person; with --diff they are printed
        self.warnings: list[str] = []

    def notice(self, *lines: str) -> None:
        """For the action plugin to show at once, ahead of a job's lines."""
        if lines:
            self.result.setdefault("notices", []).extend(lines)

    @classmethod
    def with_defaults(cls, options: Options, given: dict[str, Any], check_mode: bool = False) -> Call:
        """For a caller without Ansible, which gives values of the right types."""
        defaults = {name: option.get("default") for name, option in {**COMMON_OPTIONS, **options}.items()}
        for name in given:
            if name not in defaults:
                raise bad_argument(name, "there is no such option.")
        return cls({**defaults, **given}, check_mode)
