# SPDX-License-Identifier: GPL-3.0-or-later
"""Show one job's lines until it ends, through lost connections. Private to this collection.

Every module call ships and compiles the code again. So while the job runs, the host is asked through
its follower: a small program that the module offers. The module has the last word, and stands in when that fails.
"""

from __future__ import annotations

import json
import math
import time
from collections.abc import Callable
from typing import Protocol

from ansible.errors import AnsibleConnectionFailure

from ..module_utils._daemons.follower import ANSWER_PREFIX
from ._live import ROUND, Result
from ._notes import Note

# Whoever may be called off by another host looks up this often.
SHORT_ROUND = ROUND / 4
_FOLLOWER_TRIES = 3
_RETRY_AFTER = 1.0


class Link(Protocol):
    """The way to a host. `LiveAction` is one."""

    host: str

    def call_module(self, args: Result) -> Result: ...

    def run_program(self, argv: list[str]) -> str: ...

    def forget_remote_folder(self) -> None: ...

    def say(self, lines: list[str]) -> None: ...

    def answer(self, lines: list[str]) -> None: ...


class Watch:
    def __init__(self, link: Link, args: Result, patience: float) -> None:
        """`args` are the module's, with `job_id`. After `patience` seconds out of reach, the methods raise."""
        self._link = link
        self._args = args
        self._patience = patience
        self._cursor = args.get("log_cursor") or ""
        self._follower_failures = 0
        self._is_waiting = False
        # These two span tasks, since a host that shares its fork is watched in turns.
        self._follower = Note("follower", link.host, str(args["job_id"]))
        self._lost_since = Note("lost", link.host, str(args["job_id"]))

    def take(self, result: Result) -> Result:
        """Show the lines in a module's result, and keep its follower. Returns the rest."""
        if "log_lines" in result:
            self._link.answer(result.pop("log_lines"))
            Note("shown", self._link.host, str(result.get("log_path"))).write(True)
        self._cursor = result.get("log_cursor", self._cursor)
        self._is_waiting = bool(result.get("waiting"))
        self._follower.write(result.pop("follower", None))
        return result

    def follow(self, deadline: float, called_off: Callable[[], object] | None = None) -> Result:
        """The module's result if the job ends in time. Else a result that may say only `running`, and how far it is."""
        longest = SHORT_ROUND if called_off else ROUND

        def poll() -> Result:
            wait = round(max(0.0, min(longest, deadline - time.monotonic())), 2)
            return self._progress() if self._follower_says_running(wait) else self._ask_module(wait)

        while True:
            result = self._persist(poll, deadline)
            if not is_running(result) or time.monotonic() >= deadline or (called_off and called_off()):
                return result

    def look(self, deadline: float) -> Result:
        """The module's result as of now, unless the host stays out of reach until the deadline."""
        return self._persist(lambda: self._ask_module(0), deadline)

    def stop(self, deadline: float) -> Result:
        """Like `look`, after stopping the job. Its last lines are shown too."""

        def stop_and_look() -> Result:
            stopped = self._call({**self._args, "state": "absent"})
            if stopped.get("failed"):
                return stopped
            return {**self._ask_module(0), "changed": stopped["changed"]}

        return self._persist(stop_and_look, deadline)

    def _progress(self) -> Result:
        standing = {"running": False, "waiting": True} if self._is_waiting else {"running": True}
        return {**standing, "job_id": self._args["job_id"], "log_cursor": self._cursor}

    def _follower_says_running(self, wait: float) -> bool:
        argv = self._follower.read()
        if not argv or self._follower_failures >= _FOLLOWER_TRIES:
            return False
        answer = find_answer(self._link.run_program([*argv, self._cursor, str(wait)]))
        if answer is None:
            self._follower_failures += 1
            return False
        self._follower_failures = 0
        self._link.answer(answer["log_lines"])
        self._cursor = answer["log_cursor"]
        if answer.get("waiting", False) != self._is_waiting:  # the module says more about a change
            return False
        return is_running(answer)

    def _ask_module(self, wait: float) -> Result:
        return self.take(self._call({**self._args, "log_cursor": self._cursor, "wait": wait}))

    def _call(self, args: Result) -> Result:
        result = self._link.call_module(args)
        if "rc" in result and "summary" not in result:  # the module was cut off before it could answer
            raise AnsibleConnectionFailure(result.get("module_stderr") or result.get("msg"))
        return result

    def _persist(self, attempt: Callable[[], Result], deadline: float) -> Result:
        """The job does not need the connection, so wait a while for a lost one.

        That wait can span several turns: the other hosts must still be called, or they would think us gone.
        """
        while True:
            try:
                result = attempt()
            except AnsibleConnectionFailure:
                if self._seconds_lost() >= self._patience:
                    raise
            else:
                self._lost_since.erase()
                return result
            if time.monotonic() >= deadline:
                return {**self._progress(), "summary": "The host is out of reach. Its job was running when last seen."}
            time.sleep(_RETRY_AFTER)

    def _seconds_lost(self) -> float:
        self._link.forget_remote_folder()
        if self._lost_since.read() is None:
            self._lost_since.write(time.monotonic())
            self._link.say(["Lost the connection. The host looks after the job; trying again."])
        return time.monotonic() - float(self._lost_since.read())


def is_running(result: Result) -> bool:
    """Or waiting to."""
    return bool(result.get("running") or result.get("waiting")) and not result.get("failed")


def find_answer(output: str) -> Result | None:
    """The follower's line, among whatever a login script or a terminal adds. None if it is missing or damaged."""
    for line in output.splitlines():
        if line.startswith(ANSWER_PREFIX):
            try:
                return dict(json.loads(line.removeprefix(ANSWER_PREFIX)))
            except ValueError:
                return None
    return None


def turn_seconds(hosts: int, forks: int, patience: float) -> float:
    """How long a host may keep its fork, so that every host is called well within its disconnect timeout."""
    shifts = math.ceil(hosts / forks)
    if shifts <= 1:
        return math.inf
    return min(20, patience / 4) / shifts
