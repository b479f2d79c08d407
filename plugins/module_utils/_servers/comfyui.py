# SPDX-License-Identifier: GPL-3.0-or-later
"""ComfyUI. It keeps the last job's models, and the next job loads what it needs: there is nothing to reload."""

from __future__ import annotations

from .api import Api, named, rows
from .model import Model


class Adapter(Api):
    PORT = 8188
    HOST_FROM = ("--listen",)
    KEY_FROM = ()
    TLS_FROM = ("--tls-certfile",)
    HEALTH = "/system_stats"

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return None

    def busy(self) -> bool | None:
        queue = self.get("/queue")
        return bool(rows(queue["queue_running"]) or rows(queue["queue_pending"]))

    def models(self) -> list[Model]:
        # It has no list. What PyTorch has reserved is the sign, where it says.
        reserved = [device.get("torch_vram_total") for device in rows(self.get("/system_stats")["devices"])]
        return [named("its cached models")] if any(size is None or size > 256 << 20 for size in reserved) else []

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        self.send("POST", "/free", {"unload_models": True, "free_memory": True})

    def reload(self, models: list[Model], timeout: float) -> None:
        """The next job does."""
