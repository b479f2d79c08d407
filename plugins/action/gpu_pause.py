# SPDX-License-Identifier: GPL-3.0-or-later
"""Say what gpu_pause waits for."""

from __future__ import annotations

from ..plugin_utils._live import Result
from . import gpu_lease


class ActionModule(gpu_lease.ActionModule):
    module = "gpulease.core.gpu_pause"

    def perform(self, args: Result) -> Result:
        return self._acquire(args) if self.may_wait else self.call_module(args)

    def is_waiting(self, result: Result) -> bool:
        """Once it has had its devices, each further try would open a lease and end it again."""
        return result.get("reason") == "busy" and not result.get("devices")
