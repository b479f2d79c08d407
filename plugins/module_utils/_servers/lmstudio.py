# SPDX-License-Identifier: GPL-3.0-or-later
"""LM Studio. Its load call cannot give back every setting, so it is stopped and never unloaded."""

from __future__ import annotations

from .api import Api, named, rows
from .model import Model

_SETTINGS = ("context_length", "eval_batch_size", "flash_attention", "num_experts", "offload_kv_cache_to_gpu")


class Adapter(Api):
    PORT = 1234
    KEY_FROM = ()
    HEALTH = "/v1/models"

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return "LM Studio cannot reload a model with all its settings, so it is only ever stopped"

    def models(self) -> list[Model]:
        loaded: list[Model] = []
        for row in rows(self.get("/api/v1/models")["models"]):
            if instances := rows(row["loaded_instances"]):
                config = instances[0]["config"]
                loaded.append(
                    {**named(row["key"]), "settings": {key: config[key] for key in _SETTINGS if key in config}}
                )
        return loaded

    def load(self, model: Model, timeout: float) -> None:
        self.send("POST", "/api/v1/models/load", {"model": model["name"], **model["settings"]}, timeout=timeout)
