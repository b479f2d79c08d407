# SPDX-License-Identifier: GPL-3.0-or-later
"""ComfyUI. It keeps the last job's models, and the next job loads what it needs: there is nothing to reload."""

from __future__ import annotations

from .._probe import devices
from .._probe.snapshot import by_process
from .._system.errors import Failure
from .._system.quantities import GIB
from .api import Api, Outcome, named, rows
from .model import Model


class Adapter(Api):
    PORT = 8188
    HOST_FROM = ("--listen",)
    KEY_FROM = ()
    TLS_FROM = ("--tls-certfile",)
    HEALTH = "/system_stats"
    QUEUES = True

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return None

    def busy(self) -> bool | None:
        return self.queued() > 0

    def queued(self) -> int:
        queue = self.get("/queue")
        return len(rows(queue["queue_running"])) + len(rows(queue["queue_pending"]))

    def models(self) -> list[Model]:
        # It has no list, so memory is the sign. PyTorch's figure leaves out what dynamic VRAM has mapped.
        reserved = [device.get("torch_vram_total") for device in rows(self.get("/system_stats")["devices"])]
        holds = any(size is None or size > 256 << 20 for size in reserved) or self._holds_more_than_a_context()
        return [named("its cached models")] if holds else []

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        self.send("POST", "/free", {"unload_models": True, "free_memory": True})

    def reload(self, models: list[Model], timeout: float) -> Outcome:
        return {}  # the next job does

    def _holds_more_than_a_context(self) -> bool:
        if self.holds_unlisted:
            return True
        try:
            uses = by_process(devices.survey("all", with_uses=True).reading.uses)
        except Failure:
            return False
        return any(use.pid == self.pid and (use.used_bytes or 0) > GIB for use in uses)
