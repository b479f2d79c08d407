# SPDX-License-Identifier: GPL-3.0-or-later
"""llama-swap: a proxy that starts a server for each model on demand."""

from __future__ import annotations

import json
import re
from typing import Any
from urllib.parse import urlsplit

from .api import Api, ServerError, named, quoted, rows
from .model import Model


class Adapter(Api):
    PORT = 8080
    PORT_FROM = HOST_FROM = ("--listen", "-listen")
    KEY_FROM = ()
    TLS_FROM = ("--tls-cert-file", "-tls-cert-file")
    LOADS_IN_CHILDREN = True
    FORWARDS = True  # it counts nothing under /comfyui, and under /upstream only the usual routes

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
        return [named(row["model"]) for row in self._running() if row["state"] != "stopping"]

    def ready(self) -> list[str]:
        return [row["model"] for row in self._running() if row["state"] == "ready"]

    def back_end_ports(self) -> list[int]:
        return [port for row in self._running() if (port := urlsplit(row.get("proxy") or "").port)]

    def settings(self) -> dict[str, Any]:
        known = self._profiles()
        return {"profile": known["active"]} if known.get("profiles") else {}

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        for model in models:
            if self.send("POST", f"/api/models/unload/{quoted(model['name'])}", timeout=timeout, also=[404])[0] == 404:
                if len(models) == len(self.names()):  # a release that can only unload everything
                    self.send("GET", "/unload", timeout=timeout)
                break
        self.await_gone(models, timeout)

    def load(self, model: Model, timeout: float) -> None:
        if self._pins().get(model["name"], model["name"]) != model["name"]:
            raise ServerError("has a profile that gives this name to another model")
        # The status is the model's own: it may have no page there, or want a key of its own.
        self.send("GET", f"/upstream/{quoted(model['name'])}/", timeout=timeout, also=range(300, 500))

    def apply(self, settings: dict[str, Any], just_started: bool) -> None:
        wanted, active = settings.get("profile"), self._profiles().get("active")
        if wanted == active or (active and not just_started):
            return
        if self.send("PUT", "/api/profiles/active", {"name": wanted}, also=[404]).status == 404:
            raise ServerError(f"no longer has the profile {wanted}", 404)

    def _running(self) -> list[Any]:
        return rows(self.get("/running")["running"])

    def _profiles(self) -> dict[str, Any]:
        answer = self.send("GET", "/api/profiles", also=[404])  # an older release has none
        return {} if answer.status == 404 else dict(json.loads(answer.body))

    def _pins(self) -> dict[str, Any]:
        known = self._profiles()
        return next((row["pins"] or {} for row in rows(known.get("profiles")) if row["id"] == known["active"]), {})


def _in_flight(stream: bytes) -> bytes | None:
    match = re.search(rb'^data: ?(\{"type": ?"inflight".*\})\r?\n', stream, re.MULTILINE)
    return match[1] if match else None
