# SPDX-License-Identifier: GPL-3.0-or-later
"""The action of gpu_process and gpu_container. Private to this collection."""

from __future__ import annotations

import math
import time
from collections.abc import Callable

from ansible.module_utils.parsing.convert_bool import boolean

from ._fleet import outcome_of
from ._live import LiveAction, Result, lease_of, seconds
from ._notes import Alarm
from ._watch import Watch, is_running, turn_seconds

# A job that ends within this time needs only the call that starts it.
_FIRST_WAIT = 1.0


class JobAction(LiveAction):
    @property
    def fails_at_once(self) -> bool:
        return self._task.args.get("state") in ("prepared", "set_up") or super().fails_at_once

    def perform(self, args: Result) -> Result:
        state = args.get("state", "finished")
        stage_before = self.standing.read().get("stage")
        if state in ("started", "finished", "set_up") and self.may_wait:
            self._note_the_start(args, state)
        if state not in ("finished", "set_up") or not self.may_wait:
            result = self.call_module(args)
            result.pop("follower", None)
        elif boolean(args.get("together", False), strict=False):
            result = self._finish_together(args)
        else:
            result = self._finish(args, None)
        if state in ("started", "finished") and not self._task.async_val:
            result["outcome"] = outcome_of(result)
        if not result.get("job_id") and self.standing.read().get("stage") in ("starting", "setup"):
            self.standing.update(stage=stage_before)
        return result

    def _note_the_start(self, args: Result, state: str) -> None:
        self.standing.update(is_setup=state == "set_up", **lease_of(args))
        if not args.get("job_id"):
            self.standing.update(fetches=bool(args.get("fetch")))
            stops_after = args.get("on_disconnect") == "stop" and (args.get("disconnect_timeout") or "60s")
            self.standing.update(stage="setup" if state == "set_up" else "starting", stops_after=stops_after)

    def _finish_together(self, args: Result) -> Result:
        alarm = Alarm(self.task_id)
        result: Result = {"failed": True}
        try:
            result = self._finish(args, alarm.hosts)
            return result
        finally:
            if result.get("failed"):
                alarm.sound(self.host)

    def _finish(self, args: Result, called_off: Callable[[], object] | None) -> Result:
        patience = seconds(args, "disconnect_timeout", 60)
        if args.get("wait") == "turn":
            wait = turn_seconds(len(self.variables["ansible_play_batch"]), self.forks(), patience)
        else:
            wait = seconds(args, "wait", math.inf)
        deadline = time.monotonic() + wait

        if args.get("job_id"):
            watch = Watch(self, args, patience)
            first = watch.look(deadline)
        else:
            # A start that is cut off may or may not have happened, so it is not tried again.
            cursor = args.get("log_cursor") or ""
            first = self.call_module({**args, "log_cursor": cursor, "wait": min(_FIRST_WAIT, wait)})
            if not first.get("job_id"):
                return first
            where: Result = {key: args[key] for key in ("lease", "token", "state_dir") if key in args}
            watch = Watch(self, {**where, "job_id": first["job_id"]}, patience)
            first = watch.take(first)
        if not is_running(first) or time.monotonic() >= deadline:
            return first

        last = watch.follow(deadline, called_off)
        if is_running(last) and "summary" not in last:  # the follower knows less than a result must say
            last = watch.look(deadline)
        return {**first, **last, "changed": first.get("changed", False)}
