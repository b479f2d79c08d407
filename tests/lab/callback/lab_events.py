# SPDX-License-Identifier: GPL-3.0-or-later
"""An Ansible callback that writes each task's result as a line of JSON, for Play.results."""

import json
import os
from collections.abc import Mapping

from ansible.plugins.callback import CallbackBase

PARTS = ("host", "task", "result")


def _plain(value):
    return dict(value) if isinstance(value, Mapping) else str(value)


def _write(**event):
    with open(os.environ["GPULEASE_LAB_EVENTS"], "a") as file:
        print(json.dumps(event, default=_plain), file=file)


def _finished(result, **outcome):
    # ansible-core 2.19 made these three public.
    host, task, values = (getattr(result, name if hasattr(result, name) else f"_{name}") for name in PARTS)
    values = {key: value for key, value in values.items() if not key.startswith("_ansible")}
    values = {"changed": False, "failed": False, **values, **outcome}
    _write(host=host.get_name(), task=task.get_name(), action=task.action, result=values)


class CallbackModule(CallbackBase):
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "lab_events"

    def v2_runner_on_ok(self, result):
        _finished(result)

    def v2_runner_on_failed(self, result, ignore_errors=False):
        _finished(result, failed=True)

    def v2_runner_on_skipped(self, result):
        _finished(result, skipped=True)

    def v2_runner_on_unreachable(self, result):
        _finished(result, failed=True, unreachable=True)

    def v2_playbook_on_stats(self, stats):
        _write(stats=stats.custom)
