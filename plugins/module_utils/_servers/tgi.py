# SPDX-License-Identifier: GPL-3.0-or-later
"""Hugging Face's text-generation-inference. It can only be stopped."""

from __future__ import annotations

from .api import Api


class Adapter(Api):
    PORT = 3000
    PORT_FROM = ("--port", "-p", "PORT")
    HOST_FROM = ("--hostname",)
    KEY_FROM = ("--api-key", "API_KEY")

    def busy(self) -> bool | None:
        count = self.gauges("tgi_queue_size", "tgi_batch_current_size")
        return None if count is None else count > 0
