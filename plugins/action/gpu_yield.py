# SPDX-License-Identifier: GPL-3.0-or-later
"""Call gpu_yield, and show its failure as lines."""

from __future__ import annotations

from ..plugin_utils._live import LiveAction


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_yield"
