# SPDX-License-Identifier: GPL-3.0-or-later
"""Call gpu_info, and show its failure as lines."""

from __future__ import annotations

from ..plugin_utils._live import LiveAction, Result

_ANSIBLES_OWN = ("ansible_facts", "changed", "deprecations", "exception", "failed", "invocation", "warnings")


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_info"

    def perform(self, args: Result) -> Result:
        result = self.call_module(args)
        # For the result file. With a broken driver it fails, and still knows the leases and runs.
        if self.standing.read().get("playbook") == "status" and "summary" in result:
            own = {key: value for key, value in result.items() if key not in _ANSIBLES_OWN and key[0] != "_"}
            self.standing.update(status=own)
        return result
