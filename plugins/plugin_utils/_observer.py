# SPDX-License-Identifier: GPL-3.0-or-later
"""The callback that writes gpulease_result_file. Private to this collection.

No task can do that: a host that is unreachable runs no `rescue` or `always`, and after Ctrl-C nothing runs.
"""

from __future__ import annotations

import atexit
from contextlib import suppress
from typing import Any

from ansible.plugins.callback import CallbackBase

from ..module_utils._system.errors import Failure
from . import _controller, _failures, _result_file, _screen
from ._events import event_of
from ._notes import Standing


class Observer(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "aggregate"
    CALLBACK_NAME = "gpulease_result_file"

    def __init__(self) -> None:
        super().__init__()
        self._failures: dict[str, dict[str, Any]] = {}
        self._path: str | None = None
        self._is_written = True
        _screen.setting.observed = True
        _controller.attend()
        atexit.register(self._write, None)

    def v2_playbook_on_start(self, playbook: Any) -> None:
        _screen.setting.only_our_plays = all(_screen.is_ours(play) for play in playbook.get_plays())

    def v2_playbook_on_play_start(self, play: Any) -> None:
        if not _screen.is_ours(play):
            return
        self._is_written = False
        # The first task does this for each host, but there may be no host.
        given = play.get_variable_manager().extra_vars.get(_result_file.OPTION)
        if given and "{" not in str(given):
            with suppress(Failure):
                self._path = _result_file.reserve(given)

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        host, _task, values = event_of(result)
        if not ignore_errors:
            self._failures[host] = {"reason": "task_failed", **values, "msg": _failures.whole_message(host, values)}

    def v2_runner_on_unreachable(self, result: Any) -> None:
        host, task, values = event_of(result)
        if not task.ignore_unreachable:
            self._failures[host] = {"reason": "unreachable", "msg": str(values.get("msg", "")).strip()}

    def v2_playbook_on_stats(self, stats: Any) -> None:
        self._write({host for host in stats.processed if stats.failures.get(host) or stats.dark.get(host)})

    def _write(self, failed: set[str] | None) -> None:
        """`failed` is None for a run that did not reach its end."""
        if self._is_written:
            return
        self._is_written = True
        files: dict[str, dict[str, Any]] = {self._path: {}} if self._path else {}
        standings = {standing.host: standing.read() for standing in Standing.of_all()}
        named = [standing["result_file"] for standing in standings.values() if "result_file" in standing]
        for host in sorted({*standings, *(failed or ())}):
            standing = standings.get(host, {})
            failure = standing.get("left_out") or {}
            if not failure and (failed is None or host in failed):
                failure = self._failures.get(host, _result_file.INTERRUPTED)
            # A host that joined later, or failed before the first task, has named no file.
            if path := standing.get("result_file") or self._path or next(iter(named), None):
                files.setdefault(path, {})[host] = _result_file.entry(standing, failure)
        for path, entries in files.items():
            try:
                _result_file.write(path, entries)
            except OSError as error:
                self._display.error(f"{_result_file.OPTION}: {path} could not be written: {error.strerror}.")
