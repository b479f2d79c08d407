# SPDX-License-Identifier: GPL-3.0-or-later
"""Ollama. It does not count its requests, but an unload waits for them."""

from __future__ import annotations

import re
import time
from datetime import datetime

from .api import NOT_KEPT, Api, Outcome, named, rows
from .model import Model

_CENTURY = 100 * 365 * 86400


class Adapter(Api):
    PORT = 11434
    PORT_FROM = HOST_FROM = ("OLLAMA_HOST",)
    KEY_FROM = ()
    HEALTH = "/api/version"
    UNLOAD_WAITS = True
    LOADS_IN_CHILDREN = True
    LOADS_ANYWAY = True

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return None

    def models(self) -> list[Model]:
        return [
            {
                **named(row["name"]),
                "context": int(row.get("context_length") or 0),
                "keep_alive": seconds_left(row["expires_at"], time.time()),
                "device_bytes": int(row.get("size_vram") or 0),
            }
            for row in rows(self.get("/api/ps")["models"])
        ]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        for model in models:
            self.send("POST", "/api/generate", {"model": model["name"], "keep_alive": 0}, also=[404])
        self.await_gone(models, timeout)

    def load(self, model: Model, timeout: float) -> None:
        body: dict[str, object] = {
            "model": model["name"],
            "options": {"num_ctx": model["context"]} if model["context"] else {},
        }
        if model["keep_alive"] is not None:
            body["keep_alive"] = model["keep_alive"]
        if self.send("POST", "/api/generate", {**body, "stream": False}, timeout=timeout, also=[400]).status == 400:
            self.send("POST", "/api/embed", body, timeout=timeout)

    def reload(self, models: list[Model], timeout: float) -> Outcome:
        outcome = super().reload(models, timeout)
        # One that had only seconds left may have expired again, which is no loss.
        brief = {model["name"] for model in models if 0 < (model["keep_alive"] or 0) < 60}
        return {name: why for name, why in outcome.items() if not (name in brief and why == NOT_KEPT)}


def seconds_left(expires_at: str, now: float) -> int | None:
    """As a keep_alive: -1 is for ever. None, the server's default, if a running request has outlasted it."""
    left = datetime.fromisoformat(re.sub(r"\.\d+", "", expires_at).replace("Z", "+00:00")).timestamp() - now
    return -1 if left > _CENTURY else int(left) + 1 if left > 0 else None
