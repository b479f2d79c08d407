# SPDX-License-Identifier: GPL-3.0-or-later
"""Bring back the files that gpu_fetch lists."""

from __future__ import annotations

from ..module_utils._system.quantities import GIB
from ..plugin_utils._fetch.courier import Courier
from ..plugin_utils._fetch.results import Results
from ..plugin_utils._live import LiveAction, Result


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_fetch"
    _supports_async = False

    def perform(self, args: Result) -> Result:
        self.standing.update(fetches=True)
        courier = Courier(self)
        results = Results(args.get("dest"), self.host, courier, self.say)
        listing = self.call_module({**args, "request": None})
        if listing.get("failed"):
            return listing
        try:
            result = results.fetch(listing, self._task.check_mode)
        finally:
            courier.tidy()
        if result["bytes"] >= GIB and "-C" in (self.get_connection_option("ssh_args") or "").split():
            self.say(["SSH's compression slows large files down. Set Ansible's ssh_args without -C."])
        kept = {key: value for key, value in listing.items() if key not in ("name", "closed", "listing")}
        warnings = [*kept.pop("warnings", []), *result.pop("warnings")]
        return {**kept, **result, **({"warnings": warnings} if warnings else {})}
