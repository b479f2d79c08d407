# SPDX-License-Identifier: GPL-3.0-or-later
"""Call llm_pause, and show its failure as lines."""

from __future__ import annotations

from ..plugin_utils._live import LiveAction


class ActionModule(LiveAction):
    module = "gpulease.core.llm_pause"
