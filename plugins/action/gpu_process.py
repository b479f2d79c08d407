# SPDX-License-Identifier: GPL-3.0-or-later
"""Print the job's log while gpu_process waits."""

from __future__ import annotations

from ..plugin_utils._job_action import JobAction


class ActionModule(JobAction):
    module = "gpulease.core.gpu_process"
