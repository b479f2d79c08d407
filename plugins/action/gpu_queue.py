# SPDX-License-Identifier: GPL-3.0-or-later
"""Show what gpu_queue says at once, and note the run for the words after Ctrl-C."""

from __future__ import annotations

from ..plugin_utils._fleet import outcome_of
from ..plugin_utils._live import LiveAction, Result, lease_of
from ..plugin_utils._notes import Note


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_queue"

    @property
    def fails_at_once(self) -> bool:
        return self.standing.read().get("stage") != "ended" or super().fails_at_once

    def perform(self, args: Result) -> Result:
        if args.get("state") == "checked" or self._task.async_val:
            return self.call_module(args)
        if self.may_wait:
            fetches = bool((args.get("job") or {}).get("fetch"))
            self.standing.update(stage="submitting", is_setup=False, is_queued=True, **lease_of(args))
            self.standing.update(fetches=fetches, stops_after=False)
        result = self.call_module(args)
        if self.may_wait and (not result.get("job_id") or result.get("stopped_by") == "not_started"):
            self.standing.update(stage="early")
        if result.get("job_id"):  # the notices have named it
            Note("chosen", self.host, result["job_id"]).write(True)
        return {**result, "outcome": outcome_of(result)}
