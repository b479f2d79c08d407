# SPDX-License-Identifier: GPL-3.0-or-later
"""Say what gpu_lease waits for."""

from __future__ import annotations

import math
import time

from ..plugin_utils._live import ROUND, LiveAction, Result, seconds


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_lease"

    def perform(self, args: Result) -> Result:
        if not self.may_wait:
            return self.call_module(args)
        never = str(args.get("wait_timeout")).strip().lower() == "never"
        deadline = time.monotonic() + seconds(args, "wait_timeout", math.inf if never else 0)
        told = None
        result = self.call_module({**args, "wait_timeout": 0})
        while result.get("reason") == "busy" and (left := deadline - time.monotonic()) > 0:
            if result["msg"] != told:
                told = result["msg"]
                self.say([f"Waiting. {told}"])
            result = self.call_module({**args, "wait_timeout": round(min(ROUND, left), 2)})
        return result
