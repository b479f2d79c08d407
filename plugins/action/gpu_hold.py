# SPDX-License-Identifier: GPL-3.0-or-later
"""Call gpu_hold, and show its failure as lines."""

from __future__ import annotations

from ..plugin_utils._live import LiveAction, Result


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_hold"

    def perform(self, args: Result) -> Result:
        result = self.call_module(args)
        if args.get("after_job") and not result.get("failed"):
            self.standing.update(holds=True)  # for the words after Ctrl-C
        return result
