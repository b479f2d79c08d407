# SPDX-License-Identifier: GPL-3.0-or-later
"""One host's part in a run on several. This gathers the facts from Ansible, and `_fleet` decides."""

from __future__ import annotations

import math
import time
from typing import Any

from ..plugin_utils import _fleet
from ..plugin_utils._live import LiveAction, Result, seconds
from ..plugin_utils._notes import Alarm
from ..plugin_utils._watch import Watch, turn_seconds

OPTIONS = {
    "step": {"type": "str", "required": True, "choices": ["answer", "count", "wait"]},
    "registered_as": {"type": "str"},
    "distributed": {"type": "bool", "default": False},
    "follow": {"type": "bool", "default": True},
    "disconnect_timeout": {"type": "raw", "default": "60s"},
    "lease": {"type": "str"},
    "token": {"type": "str", "no_log": False},
    "state_dir": {"type": "str"},
}
_NEEDS_A_RESULT = [("step", "count", ["registered_as"]), ("step", "wait", ["registered_as"])]


class ActionModule(LiveAction):
    _supports_async = False

    def perform(self, args: Result) -> Result:
        _validation, args = self.validate_argument_spec(OPTIONS, required_if=_NEEDS_A_RESULT)
        if args["step"] == "answer":
            _fleet.require_lockstep(str(self._task.get_play().strategy), len(self.variables["ansible_play_hosts_all"]))
            return {"changed": False, "roll_call": self.task_id}
        own = dict(self.variables[args["registered_as"]])
        if args["step"] == "count":
            _fleet.require_everyone(own["roll_call"], self._of_each_host(args["registered_as"], "roll_call"))
            return {"changed": False}
        news = self._wait(own, args) if own["outcome"] in (_fleet.RUNNING, _fleet.WAITING) and self.may_wait else {}
        return _fleet.after_turn(own, news)

    def _of_each_host(self, variable: str, key: str) -> dict[str, Any]:
        """From the result that each host has registered. None for one that has left the play, or has no such result."""
        values = dict.fromkeys(self.variables["ansible_play_hosts_all"])
        for host in self.variables["ansible_play_batch"]:
            values[host] = self.variables["hostvars"][host].get(variable, {}).get(key)
        return values

    def _wait(self, job: Result, args: Result) -> Result:
        # The module that started the job, which Ansible has packed already.
        self.module = "gpulease.core.gpu_container" if job.get("engine") else "gpulease.core.gpu_process"
        patience = seconds(args, "disconnect_timeout", 60)
        where = {key: args[key] for key in ("lease", "token", "state_dir") if args[key] is not None}
        watch = Watch(self, {**where, "job_id": job["job_id"], "log_cursor": job.get("log_cursor")}, patience)
        turn = turn_seconds(len(self.variables["ansible_play_batch"]), self.forks(), patience)
        deadline = time.monotonic() + (turn if args["follow"] else math.inf)
        if not args["distributed"]:
            return _fleet.take_turn(watch, deadline, None, args["follow"])

        # Registered results tell of earlier tasks, and the alarm of this one.
        lost_before = _fleet.dropped_out(self._of_each_host(args["registered_as"], "outcome"))
        alarm = Alarm(self.task_id)
        news: Result = {}
        try:
            news = _fleet.take_turn(watch, deadline, lambda: sorted({*lost_before, *alarm.hosts()}), args["follow"])
            return news
        finally:
            if _fleet.dropped_out({self.host: news.get("outcome")}):
                alarm.sound(self.host)
