# SPDX-License-Identifier: GPL-3.0-or-later
"""Actions that call their module again and again, to show progress. Private to this collection."""

from __future__ import annotations

import time
from typing import Any

from ansible.errors import AnsibleConnectionFailure
from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import parse_duration
from ..module_utils._system.text import printable

Result = dict[str, Any]
# One call to the host lasts this long at most, so that a module whose controller has died does not linger.
ROUND = 10.0


class LiveAction(ActionBase):  # type: ignore[misc]
    MODULE = ""
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self._vars = task_vars or {}
        try:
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

    def follow(self, args: Result) -> Result:
        return self.call(args)

    def call(self, args: Result) -> Result:
        in_background = bool(self._task.async_val)
        return dict(self._execute_module(self.MODULE, dict(args), task_vars=self._vars, wrap_async=in_background))

    def say(self, lines: list[str]) -> None:
        """Under ansible-runner these lines have no host attached, hence the prefix."""
        if lines and not self._task.no_log:
            Display().display("\n".join(f"[{self._vars['inventory_hostname']}] {printable(line)}" for line in lines))


def seconds(args: Result, option: str, default: float) -> float:
    value = args.get(option)
    return default if value is None or str(value).strip().lower() in ("", "never") else parse_duration(value, option)


class JobAction(LiveAction):
    def follow(self, args: Result) -> Result:
        if args.get("state", "finished") != "finished":
            return self.call(args)
        deadline = time.monotonic() + seconds(args, "wait", float("inf"))
        patience = seconds(args, "disconnect_timeout", 60)

        def next_round() -> float:
            return round(max(0.0, min(ROUND, patience / 2, deadline - time.monotonic())), 2)

        args.update(log_cursor=args.get("log_cursor") or "", wait=next_round() if args.get("job_id") else 0.7)
        # A first call that is cut off may or may not have started the job, so only a watch is tried again.
        result = first = self._persist(args, patience) if args.get("job_id") else self.call(args)
        while True:
            self.say(result.pop("log_lines", []))
            if result.get("failed") or not result.get("running") or time.monotonic() >= deadline:
                return {**first, **result, "changed": first.get("changed", False)}
            watch = {key: args[key] for key in ("lease", "token", "state_dir") if key in args}
            watch.update(job_id=first["job_id"], log_cursor=result["log_cursor"], wait=next_round())
            result = self._persist(watch, patience)

    def _persist(self, args: Result, patience: float) -> Result:
        """The job does not need the connection, so wait a while for a lost one."""
        give_up = None
        while True:
            try:
                result = self.call(args)
                if "summary" in result or "rc" not in result:  # else the module was cut off before it could answer
                    return result
                lost = AnsibleConnectionFailure(result.get("module_stderr") or result.get("msg"))
            except AnsibleConnectionFailure as error:
                lost = error
            if give_up is None:
                give_up = time.monotonic() + patience
                self.say(["Lost the connection. The host looks after the job; trying again."])
            if time.monotonic() >= give_up:
                raise lost
            self._connection._shell.tmpdir = None  # it may be gone, after a reboot
            time.sleep(1)
