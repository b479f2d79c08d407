# SPDX-License-Identifier: GPL-3.0-or-later
"""Fail with a reason."""

from __future__ import annotations

from typing import Any

from ansible.plugins.action import ActionBase


class ActionModule(ActionBase):  # type: ignore[misc]
    _requires_connection = False

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> dict[str, Any]:
        super().run(tmp, task_vars)
        text = {"type": "str", "required": True}
        _validation, args = self.validate_argument_spec(
            {"reason": text, "msg": text, "details": {"type": "dict", "default": {}}}
        )
        return {**args["details"], "failed": True, "changed": False, "reason": args["reason"], "msg": args["msg"]}
