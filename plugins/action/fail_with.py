# SPDX-License-Identifier: GPL-3.0-or-later
"""Fail with a reason."""

from __future__ import annotations

from ..plugin_utils._live import LocalAction, Result


class ActionModule(LocalAction):
    def perform(self, args: Result) -> Result:
        text = {"type": "str", "required": True}
        _validation, args = self.validate_argument_spec(
            {"reason": text, "msg": text, "details": {"type": "dict", "default": {}}}
        )
        return {**args["details"], "failed": True, "changed": False, "reason": args["reason"], "msg": args["msg"]}
