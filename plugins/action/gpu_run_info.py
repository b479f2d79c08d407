# SPDX-License-Identifier: GPL-3.0-or-later
"""Say which run gpu_run_info chose, wait for its host's restore, and show or save its log."""

from __future__ import annotations

import tempfile
from typing import IO

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import show_size
from ..plugin_utils import _log
from ..plugin_utils._live import LiveAction, Result
from ..plugin_utils._notes import Note

_MOST_STARTS = 3


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_run_info"
    _supports_async = False

    def perform(self, args: Result) -> Result:
        result = self.call_module(args)
        if not result.get("job_id"):
            return result
        args = {**args, "run": result["job_id"]}
        self.standing.update(name=result["name"])
        if not (told := Note("chosen", self.host, result["job_id"])).read():
            self.say(result["chosen"].split("\n"))
            told.write(True)
        if "log_piece" in result:
            return self._bring_log(args, result)
        if "restoring" in result:
            return self._await_restore(args, result)
        return result

    def _await_restore(self, args: Result, result: Result) -> Result:
        if not (shown := Note("shown", self.host, result["log_path"])).read():
            self.answer(result["log_tail"])
            shown.write(True)
        told = None
        while result.pop("restoring", False):
            if result["summary"] != told:
                told = result["summary"]
                self.say([told])
            result = self.call_module(args)
        return result

    def _bring_log(self, args: Result, result: Result) -> Result:
        # All of it arrives before any is used, so a transfer that is cut off spoils no earlier copy.
        with tempfile.TemporaryFile() as copy:
            dropped = self._receive(args, result.pop("log_piece"), copy)
            result.update(log_bytes=copy.tell(), dropped_bytes=dropped)
            copy.seek(0)
            if dropped != 0:
                lost = (
                    "may have dropped the beginning" if dropped is None else f"dropped the first {show_size(dropped)}"
                )
                self.say([f"The host {lost} of this log. It keeps the last 32 to 64 MiB."])
            if str(args.get("dest") or "").strip():
                return {**result, **self._save(str(args["dest"]), result, copy)}
            if not self._task.no_log:
                _log.show(self.host, copy)
        if result["running"] or not result["log_bytes"]:
            self.say(
                ["The job is still running: this is its log so far." if result["running"] else "The log is empty."]
            )
        return result

    def _receive(self, args: Result, piece: Result, copy: IO[bytes]) -> int | None:
        """Returns how much of the log's beginning the host has dropped."""
        starts, dropped = 0, None
        while True:
            if piece["is_first"]:
                starts, dropped = starts + 1, piece["dropped_bytes"]
                if starts > _MOST_STARTS:
                    raise Failure("busy", "The job writes its log faster than it can be read. Ask for its last lines.")
                copy.seek(0)
                copy.truncate()
            _log.unpack(piece["data"], copy)
            if not piece["rest"]:
                return dropped
            result = self.call_module({**args, "log_rest": piece["rest"]})
            if result.get("failed"):
                raise Failure(result.get("reason", "internal_error"), result["msg"])
            piece = result["log_piece"]

    def _save(self, dest: str, run: Result, copy: IO[bytes]) -> Result:
        several = len(self.variables["ansible_play_hosts_all"]) > 1
        path = _log.destination(dest, self.host, run["name"], run["job_id"], several)
        changed = _log.save(copy, path, self._task.check_mode)
        what = f"the log{' so far' if run['running'] else ''} of run {run['job_id']} ({show_size(run['log_bytes'])})"
        summary = f"{'Would save' if self._task.check_mode else 'Saved'} {what} as {path}"
        return {"changed": changed, "dest": path, "summary": summary}
