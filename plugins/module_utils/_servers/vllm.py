# SPDX-License-Identifier: GPL-3.0-or-later
"""vLLM. If it was started for it, it can sleep: the weights move to system memory, and requests wait."""

from __future__ import annotations

import json

from .._system import clock
from .api import Api, Outcome, ServerError, all_back, named, release
from .model import Model


class Adapter(Api):
    PORT = 8000
    KEY_FROM = ("--api-key", "VLLM_API_KEY")
    TLS_FROM = ("--ssl-certfile",)
    UNLOADING = "put to sleep"

    def unix_socket(self) -> str | None:
        return self.setting("--uds")

    def cannot_unload(self, unified: bool) -> str | None:
        if unified:  # and the level that drops the weights does not bring all of them back
            return "its sleep would park the weights in system memory, which is the memory to be freed"
        if not self._can_sleep():
            return "it can sleep only when started with --enable-sleep-mode and VLLM_SERVER_DEV_MODE=1"
        return None

    def unload_danger(self) -> str | None:
        answer = self.send("GET", "/version", also=[404])
        if answer.status != 404 and release(json.loads(answer.body)["version"]) >= (0, 17):
            return None
        return "it does not say that it is vLLM 0.17 or later, and an earlier one dies of a request while asleep"

    def busy(self) -> bool | None:
        count = self.gauges("vllm:num_requests_running", "vllm:num_requests_waiting")
        # What waits for a sleeping server is not going to finish.
        return None if count is None else count > 0 and self.models() != []

    def models(self) -> list[Model] | None:
        if not self._can_sleep():
            return None
        name = self.setting("--served-model-name", "--model") or self._first_argument()
        return [] if self._asleep() else [named(name)]

    def unload(self, models: list[Model], unified: bool, timeout: float) -> None:
        self.send("POST", "/sleep?level=1&mode=wait", timeout=timeout)

    def resume(self, models: list[Model], unified: bool, timeout: float) -> Outcome:
        if models and self._asleep():
            self.send("POST", "/wake_up", timeout=timeout)
            if not clock.wait_for(lambda: not self._asleep(), timeout):
                raise ServerError("did not wake up")
        return all_back(models)

    def reload(self, models: list[Model], timeout: float) -> Outcome:
        return all_back(models)  # a start loads the model

    def _can_sleep(self) -> bool:
        # Another user's environment is hidden. There the routes tell.
        routes = not self.environment or self.environment.get("VLLM_SERVER_DEV_MODE", "0") != "0"
        return routes and self.setting("--enable-sleep-mode") is not None

    def _asleep(self) -> bool:
        return bool(self.get("/is_sleeping")["is_sleeping"])

    def _first_argument(self) -> str:
        following = self.argv[self.argv.index("serve") + 1 :] if "serve" in self.argv else []
        return following[0] if following and not following[0].startswith("-") else "its model"
