# SPDX-License-Identifier: GPL-3.0-or-later
"""llama-swap: a proxy that starts a server for each model on demand."""

from __future__ import annotations

import json
import re

from .api import Api, ServerError, named, quoted, rows
from .model import Model


class Adapter(Api):
    PORT = 8080
    PORT_FROM = HOST_FROM = ("--listen", "-listen")
    KEY_FROM = ()
    TLS_FROM = ("--tls-cert-file", "-tls-cert-file")
    LOADS_IN_CHILDREN = True

    def expected_port(self) -> int | None:
        tls_default = self.setting(*self.TLS_FROM) and not self.setting(*self.PORT_FROM)
        return 8443 if tls_default else super().expected_port()

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return None

    def busy(self) -> bool | None:
        # The count is in the opening burst of an endless stream. Older releases send none.
        try:
            found = _in_flight(self.send("GET", "/api/events", timeout=1, enough=_in_flight).body)
        except ServerError:
            return None
        if not found:
            return None
        data = json.loads(json.loads(found)["data"])
        return bool(data.get("requests") or data.get("total"))

    def models(self) -> list[Model]:
        return [named(row["model"]) for row in rows(self.get("/running")["running"]) if row["state"] != "stopping"]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        for model in models:
            if self.send("POST", f"/api/models/unload/{quoted(model['name'])}", timeout=timeout, also=[404])[0] == 404:
                if len(models) == len(self.names()):  # a release that can only unload everything
                    self.send("GET", "/unload", timeout=timeout)
                break
        self.await_gone(models, timeout)

    def load(self, model: Model, timeout: float) -> None:
        # The status is the model's own, and not every one has a page there.
        self.send("GET", f"/upstream/{quoted(model['name'])}/", timeout=timeout, also=[*range(300, 400), 404, 415])

    def reload(self, models: list[Model], timeout: float) -> None:
        super().reload(models, timeout)
        wanted = {model["name"] for model in models}
        for row in rows(self.get("/running")["running"]):
            if row["state"] != "ready" and row["model"] in wanted:  # a preload or a client got there first
                self.load(named(row["model"]), timeout)


def _in_flight(stream: bytes) -> bytes | None:
    match = re.search(rb'^data: ?(\{"type": ?"inflight".*\})\r?\n', stream, re.MULTILINE)
    return match[1] if match else None
