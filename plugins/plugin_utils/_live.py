# SPDX-License-Identifier: GPL-3.0-or-later
"""Actions that call their module again and again, to show progress. Private to this collection."""

from __future__ import annotations

import gc
import math
import multiprocessing
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from urllib.parse import quote

from ansible import constants as C
from ansible.errors import AnsibleConnectionFailure
from ansible.module_utils.parsing.convert_bool import boolean
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import parse_duration
from ..module_utils._system.text import printable
from . import _packing

Result = dict[str, Any]
# One call to the host lasts this long at most, so that a module whose controller has died does not linger.
ROUND = 10.0


class LiveAction(ActionBase):  # type: ignore[misc]
    MODULE = ""
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self._vars = task_vars or {}
        gc.disable()  # packing a module makes a great many objects, and no cycles worth collecting
        try:
            with _packing.meanwhile(self.next_module(self._task.args), self._templar, self._vars):
                if self._task.async_val or self._task.check_mode:
                    return self.call(self._task.args)
                return self.follow(dict(self._task.args))
        except Failure as failure:
            return {
                "failed": True,
                "changed": False,
                "reason": failure.reason,
                "msg": failure.msg,
                "summary": failure.msg,
            }
        finally:
            if not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)

    def next_module(self, args: Result) -> str | None:
        """The one that the roles call after a task like this."""
        return None

    def follow(self, args: Result) -> Result:
        return self.call(args)

    def call(self, args: Result) -> Result:
        # From ansible-core 2.19 a worker outlives a killed controller, and would go on as if someone were waiting.
        controller = multiprocessing.parent_process()
        if controller and os.getppid() != controller.pid:
            os._exit(1)
        in_background = bool(self._task.async_val)
        result = self._execute_module(self.MODULE, dict(args), task_vars=self._vars, wrap_async=in_background)
        if not gc.isenabled():
            gc.freeze()  # or the collection that was put off comes now
            gc.enable()
        return dict(result)

    def say(self, lines: list[str]) -> None:
        """Under ansible-runner these lines have no host attached, hence the prefix."""
        if lines and not self._task.no_log:
            Display().display("\n".join(f"[{self._vars['inventory_hostname']}] {printable(line)}" for line in lines))


def seconds(args: Result, option: str, default: float) -> float:
    value = args.get(option)
    return default if value is None or str(value).strip().lower() in ("", "never") else parse_duration(value, option)


def _flag(name: str) -> Path:
    """Each task has a worker process for each host. All that they share is the run's temporary folder."""
    return Path(C.DEFAULT_LOCAL_TMP, f"gpulease-{quote(name, safe='')}")


class JobAction(LiveAction):
    def next_module(self, args: Result) -> str | None:
        return "gpu_lease" if args.get("state") == "prepared" else None

    def follow(self, args: Result) -> Result:
        if args.get("state", "finished") != "finished":
            return self.call(args)
        if not boolean(args.get("together", False), strict=False):
            return self._stream(args, ROUND, lambda: False)
        alarm = _flag(f"failed-{self._task._uuid}")
        result: Result = {"failed": True}
        try:
            result = self._stream(args, ROUND / 4, alarm.exists)
            return result
        finally:
            if result.get("failed"):
                alarm.touch()

    def _stream(self, args: Result, longest_call: float, called_off: Callable[[], bool]) -> Result:
        patience = seconds(args, "disconnect_timeout", 60)
        wait = self._turn(patience) if args.get("wait") == "turn" else seconds(args, "wait", math.inf)
        deadline = time.monotonic() + wait

        def next_call() -> float:
            return round(max(0.0, min(longest_call, deadline - time.monotonic())), 2)

        args["log_cursor"] = args.get("log_cursor") or ""
        if args.get("job_id"):
            first = self._persist({**args, "wait": next_call()}, patience, deadline)
        else:  # a start that is cut off may or may not have happened, so it is not tried again
            first = self.call({**args, "wait": min(1.0, wait)})
        result = first
        while True:
            self.say(result.pop("log_lines", []))
            result.pop("follower", None)
            if result.get("failed") or not result.get("running") or time.monotonic() >= deadline or called_off():
                return {**first, **result, "changed": first.get("changed", False)}
            watch: Result = {key: args[key] for key in ("lease", "token", "state_dir") if key in args}
            watch.update(job_id=first["job_id"], log_cursor=result["log_cursor"], wait=next_call())
            result = self._persist(watch, patience, deadline)

    def _turn(self, patience: float) -> float:
        """Short enough that every host is called well within its disconnect timeout."""
        shifts = math.ceil(len(self._vars["ansible_play_batch"]) / self._vars.get("ansible_forks", 5))
        return math.inf if shifts <= 1 else min(20, patience / 4) / shifts

    def _persist(self, args: Result, patience: float, deadline: float) -> Result:
        """The job does not need the connection, so wait a while for a lost one.

        That wait can span several turns: the other hosts must still be called, or they would think us gone.
        """
        lost_since = _flag(f"lost-{args['job_id']}")
        while True:
            try:
                result = self.call(args)
                if "summary" in result or "rc" not in result:  # else the module was cut off before it could answer
                    lost_since.unlink(missing_ok=True)
                    return result
                lost = AnsibleConnectionFailure(result.get("module_stderr") or result.get("msg"))
            except AnsibleConnectionFailure as error:
                lost = error
            self._connection._shell.tmpdir = None  # it may be gone, after a reboot
            if not lost_since.exists():
                lost_since.write_text(str(time.monotonic()))
                self.say(["Lost the connection. The host looks after the job; trying again."])
            if time.monotonic() >= float(lost_since.read_text()) + patience:
                raise lost
            if time.monotonic() >= deadline:
                summary = "The host is out of reach. Its job was running when last seen."
                return {"running": True, "summary": summary, **{key: args[key] for key in ("job_id", "log_cursor")}}
            time.sleep(1)
