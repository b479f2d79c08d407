# SPDX-License-Identifier: GPL-3.0-or-later
"""Print the job's log while gpu_container waits."""

from __future__ import annotations

from ..plugin_utils._live import JobAction


class ActionModule(JobAction):
    MODULE = "gpulease.core.gpu_container"
