# SPDX-License-Identifier: GPL-3.0-or-later
"""Say what gpu_lease waits for, and take over from a run that was interrupted."""

from __future__ import annotations

import math
import time

from ..plugin_utils import _callers
from ..plugin_utils._live import ROUND, LiveAction, Result, lease_of, seconds


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_lease"

    def perform(self, args: Result) -> Result:
        if not self.may_wait:
            return self.call_module(args)
        if args.get("state") == "released":
            return self._release(args)
        result = self._acquire(args)
        if result.get("token"):
            self.standing.update(leased=True, idle_timeout=args.get("idle_timeout"), **lease_of(args))
            self.standing.update(stage="job" if result.get("job_id") else "early")
        return result

    def is_waiting(self, result: Result) -> bool:
        return result.get("reason") == "busy"

    def _release(self, args: Result) -> Result:
        has_job = self.standing.read().get("stage") == "job"  # which the release may leave running
        self.standing.update(stage="job" if has_job else "releasing", **lease_of(args))
        result = self.call_module(args)
        if not (has_job and result.get("lease")):
            self.standing.update(stage="released", leased=False)
            for job in (result.get("receipt") or {}).get("jobs", []):
                if job["job_id"] == self.standing.read().get("run"):
                    self.standing.update(running=False, exit_code=job["exit_code"], stopped_by=job["stopped_by"])
        return result

    def _acquire(self, args: Result) -> Result:
        never = str(args.get("wait_timeout")).strip().lower() == "never"
        deadline = time.monotonic() + seconds(args, "wait_timeout", math.inf if never else 0)
        told = None
        result = self._ask(args, 0)
        while self.is_waiting(result) and (left := deadline - time.monotonic()) > 0:
            if result["msg"] != told:
                told = result["msg"]
                self.say([f"Waiting. {told}"])
            result = self._ask(args, round(min(ROUND, left), 2))
        return result

    def _ask(self, args: Result, wait: float) -> Result:
        """Only the controller can see that a run which was interrupted before its job will not come back."""
        if args.get("caller") != "controller":
            return self.call_module({**args, "wait_timeout": wait})
        args = {**args, "wait_timeout": wait, "caller": _callers.this()}
        result = self.call_module(args)
        if _callers.has_exited(earlier := result.pop("held_by", None)):
            result = self.call_module({**args, "succeeds": earlier})
            result.pop("held_by", None)
        return result
