# SPDX-License-Identifier: GPL-3.0-or-later
"""Lemonade's lemond: a manager that starts a back end for each model on demand."""

from __future__ import annotations

from typing import Any

from .api import Api, ServerError, named, rows
from .model import Model


class Adapter(Api):
    PORT = 13305
    KEY_FROM = ("LEMONADE_ADMIN_API_KEY", "LEMONADE_API_KEY")
    HEALTH = "/live"
    LOADS_IN_CHILDREN = True

    def reloads(self) -> bool:
        return True

    def cannot_unload(self, unified: bool) -> str | None:
        return None

    def busy(self) -> bool | None:
        said = [row.get("is_busy") for row in self._loaded()]
        return None if None in said else any(said)

    def models(self) -> list[Model]:
        return [
            {**named(row["model_name"]), "settings": {**(row.get("recipe_options") or {}), **_pinned(row)}}
            for row in self._loaded()
        ]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        for model in models:
            self.send("POST", "/api/v1/unload", {"model_name": model["name"]}, timeout=timeout, also=[404])
        self.await_gone(models, timeout)

    def load(self, model: Model, timeout: float) -> None:
        # A load would download one that its owner has deleted.
        if all(row["id"] != model["name"] for row in rows(self.get("/api/v1/models")["data"])):
            raise ServerError("no longer has it")
        self.send("POST", "/api/v1/load", {**model["settings"], "model_name": model["name"]}, timeout=timeout)

    def _loaded(self) -> list[Any]:
        return rows(self.get("/api/v1/health")["all_models_loaded"])


def _pinned(row: dict[str, Any]) -> dict[str, Any]:
    return {"pinned": True} if row.get("pinned") else {}
