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
        if args.get("state") == "released":
            return self._release(args)
        result = self._acquire(args)
        if result.get("token"):
            stage = "job" if result.get("job_id") else "leased"
            self.standing.update(stage=stage, name=args.get("lease"), idle_timeout=args.get("idle_timeout"))
        return result

    def _release(self, args: Result) -> Result:
        if self.standing.read().get("stage") != "job":  # which the release may leave running
            self.standing.update(stage="releasing")
        result = self.call_module(args)
        self.standing.update(stage="job" if self.standing.read().get("running") and result.get("lease") else "released")
        return result

    def _acquire(self, args: Result) -> Result:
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
