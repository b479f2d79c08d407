# SPDX-License-Identifier: GPL-3.0-or-later
"""Say what gpu_lease waits for."""

from __future__ import annotations

import time

from ..plugin_utils._live import ROUND, LiveAction, Result, seconds


class ActionModule(LiveAction):
    MODULE = "gpulease.core.gpu_lease"

    def next_module(self, args: Result) -> str | None:
        return "llm_pause" if args.get("job") else None

    def follow(self, args: Result) -> Result:
        never = str(args.get("wait_timeout")).strip().lower() == "never"
        deadline = time.monotonic() + seconds(args, "wait_timeout", float("inf") if never else 0)
        result, told = self.call({**args, "wait_timeout": 0}), None
        while result.get("reason") == "busy" and (left := deadline - time.monotonic()) > 0:
            if result["msg"] != told:
                told = result["msg"]
                self.say([f"Waiting. {told}"])
            result = self.call({**args, "wait_timeout": round(min(ROUND, left), 2)})
        return result
