# SPDX-License-Identifier: GPL-3.0-or-later
"""llama.cpp's llama-server, with one model or as a router."""

from __future__ import annotations

from .._system import clock
from .api import Api, ServerError, named, quoted, rows
from .model import Model

_MODEL_FROM = (
    *("-m", "--model", "-hf", "-hfr", "--hf-repo", "-mu", "--model-url", "-dr", "--docker-repo"),
    *("LLAMA_ARG_MODEL", "LLAMA_ARG_HF_REPO", "LLAMA_ARG_MODEL_URL", "LLAMA_ARG_DOCKER_REPO"),
)


class Adapter(Api):
    PORT = 8080
    PORT_FROM = ("--port", "LLAMA_ARG_PORT")
    HOST_FROM = ("--host", "LLAMA_ARG_HOST")
    KEY_FROM = ("--api-key", "LLAMA_API_KEY")
    TLS_FROM = ("--ssl-cert-file", "LLAMA_ARG_SSL_CERT_FILE")
    ASK_ONLY_WITH_CLIENTS = True  # /slots wakes a server that sleeps, and keeps one awake

    def __init__(self, pid: int, key: str | None = None) -> None:
        super().__init__(pid, key)
        self.prefix = quoted(self.setting("--api-prefix", "LLAMA_ARG_API_PREFIX") or "")
        self.HEALTH = f"{self.prefix}/health"
        preset = any(word.startswith("--") and word.endswith("-default") for word in self.argv)
        self.router = self.LOADS_IN_CHILDREN = not (preset or self.setting(*_MODEL_FROM))

    def unix_socket(self) -> str | None:
        host = self.setting(*self.HOST_FROM) or ""
        return host if host.endswith(".sock") else None

    def key(self) -> str | None:
        if self.given_key or not self.ours:
            return self.given_key
        path = self.setting("--api-key-file", "LLAMA_ARG_API_KEY_FILE")
        keys = (self.setting(*self.KEY_FROM) or "").split(",") + (self.read_file(path).split("\n") if path else [])
        return next((key.strip() for key in keys if key.strip() and not key.startswith("#")), None)

    def reloads(self) -> bool:
        # Even with --no-models-autoload, a request can ask for a load.
        return self.router or (self.setting("--sleep-idle-seconds") or "-1") != "-1"

    def cannot_unload(self, unified: bool) -> str | None:
        return None if self.router else "a llama-server with one model has no call to unload it"

    def busy(self) -> bool | None:
        if not self.router:
            return not self.get(f"{self.prefix}/props").get("is_sleeping") and self._processing("")
        states = self._states()
        asked = (f"?model={quoted(name)}&autoload=false" for name, state in states.items() if state == "loaded")
        return "loading" in states.values() or any(map(self._processing, asked))

    def models(self) -> list[Model] | None:
        if not self.router:
            return None
        return [named(name) for name, state in self._states().items() if state in ("loading", "loaded", "sleeping")]

    def ready(self) -> list[str]:
        return [name for name, state in self._states().items() if state in ("loaded", "sleeping")]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        for model in models:  # 400: it is not running
            self.send("POST", f"{self.prefix}/models/unload", {"model": model["name"]}, timeout=timeout, also=[400])
        self.await_gone(models, timeout)

    def load(self, model: Model, timeout: float) -> None:
        self.send("POST", f"{self.prefix}/models/load", {"model": model["name"]}, timeout=timeout, also=[400])
        if not clock.wait_for(lambda: self._states().get(model["name"]) != "loading", timeout):
            raise ServerError(f"was still loading after {timeout:.0f}s")

    def _states(self) -> dict[str, str]:
        return {row["id"]: row["status"]["value"] for row in rows(self.get(f"{self.prefix}/models")["data"])}

    def _processing(self, query: str) -> bool:
        slots = rows(self.get(f"{self.prefix}/slots{query}"))
        # Old builds, and forks made from them, have a state that is 0 when idle.
        return any(slot["is_processing" if "is_processing" in slot else "state"] for slot in slots)
