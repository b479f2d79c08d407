# SPDX-License-Identifier: GPL-3.0-or-later
"""SGLang. If it was started for it, it can release its memory, and requests wait."""

from __future__ import annotations

import json

from .api import Api, Outcome, ServerError, all_back, named, release
from .model import Model


class Adapter(Api):
    PORT = 30000
    TLS_FROM = ("--ssl-certfile",)
    UNLOADING = "released"
    SAYS_IF_UNLOADED = False

    def cannot_unload(self, unified: bool) -> str | None:
        saver = self.setting("--enable-memory-saver") is not None
        return None if saver else "it can release memory only when started with --enable-memory-saver"

    def unloads_all(self, unified: bool) -> bool:
        # Weights with no backup would be lost, and a backup in unified memory frees nothing.
        return not unified and self.setting("--enable-weights-cpu-backup") is not None

    def check_health(self) -> None:
        # /health would generate a token.
        if self.send("GET", "/model_info", also=[404]).status == 404:
            self.send("GET", "/get_model_info")

    def unload_danger(self) -> str | None:
        answer = self.send("GET", "/server_info", also=[404])
        if answer.status != 404 and release(json.loads(answer.body).get("version")) >= (1, 0):
            return None
        return "it does not say that it is SGLang 1.0 or later, and an earlier one dies of a request while released"

    def busy(self) -> bool | None:
        try:
            return any(row["num_running_reqs"] + row["num_waiting_reqs"] for row in self.get("/v1/loads")["loads"])
        except (ServerError, LookupError, TypeError) as error:
            if isinstance(error, ServerError) and error.status != 404:
                raise
        count = self.gauges("sglang:num_running_reqs", "sglang:num_queue_reqs")
        return None if count is None else count > 0

    def models(self) -> list[Model] | None:
        return None if self.cannot_unload(False) else [named(self.setting("--model-path", "--model") or "its model")]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        self._occupation("release", unified, timeout)

    def resume(self, models: list[Model], unified: bool, timeout: float) -> Outcome:
        self._occupation("resume", unified, timeout)
        return all_back(models)

    def reload(self, models: list[Model], timeout: float) -> Outcome:
        return all_back(models)  # a start loads the model

    def _occupation(self, verb: str, unified: bool, timeout: float) -> None:
        body = {} if self.unloads_all(unified) else {"tags": ["kv_cache"]}
        admin_key = self.setting("--admin-api-key", "SGLANG_ADMIN_API_KEY") if self.ours else None
        self.send("POST", f"/{verb}_memory_occupation", body, timeout=timeout, key=admin_key)
