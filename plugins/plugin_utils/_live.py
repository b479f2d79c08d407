# SPDX-License-Identifier: GPL-3.0-or-later
"""The base of actions that call their host again and again, to show progress. Private to this collection."""

from __future__ import annotations

import multiprocessing
import os
import shlex
from typing import Any

from ansible.plugins.action import ActionBase
from ansible.utils.display import Display

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import parse_duration
from ..module_utils._system.text import printable

Result = dict[str, Any]
# One call to the host lasts this long at most, so that a call whose controller has died does not linger.
ROUND = 10.0


class LiveAction(ActionBase):  # type: ignore[misc]
    module = ""
    _supports_async = True

    def run(self, tmp: None = None, task_vars: dict[str, Any] | None = None) -> Result:
        super().run(tmp, task_vars)
        self.variables = task_vars or {}
        self.host = str(self.variables["inventory_hostname"])
        try:
            return self.perform(dict(self._task.args))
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

    def perform(self, args: Result) -> Result:
        raise NotImplementedError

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
        """Under ansible-runner these lines have no host attached, hence the prefix."""
        if lines and not self._task.no_log:
            Display().display("\n".join(f"[{self.host}] {printable(line)}" for line in lines))

    def forks(self) -> int:
        """How many hosts can run this task at once."""
        forks = int(self.variables.get("ansible_forks", 5))
        return min(forks, int(self._task.throttle or forks))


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
