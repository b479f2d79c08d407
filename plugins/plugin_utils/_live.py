# SPDX-License-Identifier: GPL-3.0-or-later
"""The base of the modules' actions, which show progress and failures as lines. Private to this collection."""

from __future__ import annotations

import multiprocessing
import os
import shlex
from typing import Any

from ansible.plugins.action import ActionBase

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import parse_duration
from . import _controller, _failures, _screen
from ._notes import Standing

Result = dict[str, Any]
# One call to the host lasts this long at most, so that a call whose controller has died does not linger.
ROUND = 10.0

# Ansible imports an action in its own process before it forks a worker, also for a playbook that is not ours.
_controller.attend()


class LiveAction(ActionBase):  # type: ignore[misc]
    module = ""
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        self.standing = Standing(self.host)
        if self._requires_connection and _screen.is_ours(self._task, "playbooks"):
            self.standing.update(**{key: value for key, value in lease_of(self._task.args).items() if value})
        try:
            result = self.perform(dict(self._task.args))
        except Failure as failure:
            result = {"failed": True, "changed": False, "reason": failure.reason, "msg": failure.msg}
            result.update(failure.details, summary=failure.msg)
        finally:
            if self._requires_connection and not self._task.async_val:
                self._remove_tmp_path(self._connection._shell.tmpdir)
        if not _screen.is_ours(self._task):
            return result
        if result.get("failed") and self.fails_at_once:
            return _failures.present(self._task, self.variables, result)
        if (later := result.get("failure", result)).get("reason") in ("job_failed", "setup_failed"):
            self.standing.update(put_off=str(later["msg"]).partition("\n")[0])
        return result

    def perform(self, args: Result) -> Result:
        return self.call_module(args)

    @property
    def fails_at_once(self) -> bool:
        """Else the role that has this task goes on, and fails later."""
        return not self._task.failed_when

    @property
    def may_wait(self) -> bool:
        """Under `async` and in check mode, the module is called once."""
        return not self._task.async_val and not self._task.check_mode

    @property
    def task_id(self) -> str:
        """The same on every host that runs this task, and new each time that its file is included."""
        return str(self._task._uuid)

    def call_module(self, args: Result) -> Result:
        _exit_if_orphaned()
        in_background = bool(self._task.async_val)
        result = self._execute_module(self.module, dict(args), task_vars=self.variables, wrap_async=in_background)
        self.say(result.pop("notices", []))
        if not self._task.no_log:
            self.standing.take(result)
        return dict(result)

    def run_program(self, argv: list[str]) -> str:
        """What a program prints on the host, run as the module's user. Login scripts may add to it."""
        _exit_if_orphaned()
        # Given any input, SSH opens no terminal, which the host would record as a login.
        stdin = b"\n" if self._needs_no_terminal() else None
        done = self._low_level_execute_command(shlex.join(argv), in_data=stdin)
        return str(done["stdout"])

    def _needs_no_terminal(self) -> bool:
        """With `pipelining` the user has said so. But `su` and its like always need one."""
        become = self._connection.become
        if become and become.name != "sudo":
            return False
        return bool(self.get_connection_option("pipelining", False))

    def forget_remote_folder(self) -> None:
        self._connection._shell.tmpdir = None  # it may be gone, after a reboot

    def say(self, lines: list[str]) -> None:
        """A remark of our own."""
        if not self._task.no_log:
            _screen.say(self.host, lines)

    def answer(self, lines: list[str]) -> None:
        """What was asked for, such as a job's lines."""
        _controller.leave_if_unread()
        if not self._task.no_log:
            _screen.answer(self.host, lines)

    def forks(self) -> int:
        """How many hosts can run this task at once."""
        forks = int(self.variables.get("ansible_forks", 5))
        return min(forks, int(self._task.throttle or forks))


class LocalAction(LiveAction):
    """One that never calls the host."""

    _requires_connection = False
    _supports_async = False


def lease_of(args: Result) -> Result:
    """What a later call needs to find the same lease."""
    if args.get("token") and not args.get("lease"):  # as when it was acquired
        return {}
    return {"name": args.get("lease"), "state_dir": args.get("state_dir")}


def seconds(args: Result, option: str, default: float) -> float:
    value = args.get(option)
    if value is None or str(value).strip().lower() in ("", "never"):
        return default
    return parse_duration(value, option)


def _exit_if_orphaned() -> None:
    """From ansible-core 2.19 a worker outlives a killed controller, and would go on as if someone were waiting."""
    controller = multiprocessing.parent_process()
    if controller and os.getppid() != controller.pid:
        os._exit(1)
