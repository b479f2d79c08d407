# SPDX-License-Identifier: GPL-3.0-or-later
"""Servers that are asked only for their health. They are stopped, and return with what their start loads."""

from __future__ import annotations

from .api import Api, ServerError


class _OnRequest(Api):
    def reloads(self) -> bool:
        return True


class LlamaCppPython(Api):
    PORT = 8000
    PORT_FROM = ("PORT", "--port")
    HOST_FROM = ("HOST", "--host")
    KEY_FROM = ()
    TLS_FROM = ("--ssl-certfile", "SSL_CERTFILE")
    # It listens only once its model is loaded. /v1/models takes the model's lock, which cuts off a streamed answer.
    HEALTH = "/openapi.json"


class Llamafile(Api):
    PORT = 8080


class LocalAi(_OnRequest):
    PORT = 8080
    PORT_FROM = HOST_FROM = ("--address", "LOCALAI_ADDRESS", "ADDRESS")
    KEY_FROM = ()
    HEALTH = "/readyz"
    LOADS_IN_CHILDREN = True


class Ramalama(Api):
    """Its daemon starts servers on request. `ramalama serve` has one, which answers for it."""

    PORT = 8080
    PORT_FROM = ("--port", "-p")
    KEY_FROM = ()
    LOADS_IN_CHILDREN = True
    FORWARDS = True

    def reloads(self) -> bool:
        return "daemon" in self.argv

    def check_health(self) -> None:
        self.send("GET", "/api/ps" if self.reloads() else "/health")


class SglangRouter(Api):
    PORT = 30000
    TLS_FROM = ("--router-tls-cert-path",)

    def check_health(self) -> None:
        # /health does not wait for its workers. The body tells this port from that of its metrics.
        if self.get("/readiness")["status"] != "ready":
            raise ServerError("is not ready")


class TabbyApi(Api):
    PORT = 5000
    KEY_FROM = ()


class Transformers(_OnRequest):
    PORT = 8000
    KEY_FROM = ()
