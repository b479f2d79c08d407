# SPDX-License-Identifier: GPL-3.0-or-later
"""koboldcpp. Its reload loses settings, so it is only ever stopped. It imitates other servers; those routes lie."""

from __future__ import annotations

from .api import Api


class Adapter(Api):
    PORT = 5001
    KEY_FROM = ("--password",)
    TLS_FROM = ("--ssl",)
    HEALTH = "/api/extra/version"

    def reloads(self) -> bool:
        return self.setting("--routermode") is not None

    def busy(self) -> bool | None:
        load = self.get("/api/extra/perf")
        return not load["idle"] or load["queue"] > 0
