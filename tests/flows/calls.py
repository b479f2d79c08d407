# SPDX-License-Identifier: GPL-3.0-or-later
"""One call of a flow, in a process of its own, as a module makes it."""

import functools
import importlib
import json
import os
import runpy
import signal
import sys
import tempfile
import traceback
import types

from lab import REPO, bytecode, wait_until

from . import driver, namespaces

# Under a name of its own, so that nothing that unit tests left in the product's caches reaches a call.
sys.modules["gpulease"] = types.ModuleType("gpulease")
sys.modules["gpulease"].__path__ = [str(REPO / "plugins/module_utils")]

Call = importlib.import_module("gpulease._flows.call").Call
Failure = importlib.import_module("gpulease._system.errors").Failure
FLOWS = {
    name: importlib.import_module(f"gpulease._flows.{module}")
    for name, module in {
        "lease": "lease",
        "info": "info",
        "run": "run_info",
        "fetch": "fetch.flow",
        "monitor": "monitor",
        "usage": "usage",
        "pause": "pause.flow",
        "by_hand": "pause.by_hand",
        "hold": "hold.flow",
        "clear": "clear.flow",
        "process": "job.process",
        "container": "job.container",
        "queue": "queue.submit",
        "yield": "yielding",
    }.items()
}


@functools.cache
def share_bytecode():
    """Call it first outside the namespaces. Returns the audit hook that precompiles the daemons' code."""
    return runpy.run_path(bytecode.for_this_machine() / bytecode.HOOK)["link_code_copy"]


class RunningCall:
    def __init__(self, flow, options, check_mode):
        self._what = f"{flow} {options}"
        self._answer = tempfile.TemporaryFile("w+", dir="/run")  # noqa: SIM115 (it goes with the test's process)
        self._ended = False
        self.pid = namespaces.fork(lambda: self._run(FLOWS[flow], options, check_mode))

    def _run(self, flow, options, check_mode):
        os.setsid()
        driver.load_libraries()
        sys.addaudithook(share_bytecode())
        try:
            answer = json.dumps(_result(flow, options, check_mode))
        except Exception:
            answer = json.dumps({"crashed": traceback.format_exc()})
        self._answer.write(answer)
        self._answer.flush()

    def ended(self):
        self._ended = self._ended or os.waitpid(self.pid, os.WNOHANG)[0] != 0
        return self._ended

    def kill(self):
        assert not self.ended(), f"{self._what} has ended already: {self.result()}"
        os.kill(self.pid, signal.SIGKILL)
        wait_until(self.ended, interval=0.002)

    def result(self):
        """Wait for it. It may have failed; an exception that is no Failure fails the test."""
        wait_until(self.ended, what=self._what, interval=0.002)
        self._answer.seek(0)
        result = json.loads(self._answer.read() or '{"crashed": "its process died"}')
        assert "crashed" not in result, f"{self._what} crashed:\n{result['crashed']}"
        return result


def _result(flow, options, check_mode):
    """With the keys of a module's result."""
    call = Call.with_defaults(flow.OPTIONS, options, check_mode)
    outcome = {"failed": False}
    try:
        flow.run(call)
    except Failure as failure:
        outcome = {**failure.details, "failed": True, "reason": failure.reason, "msg": failure.msg}
    told = {"changed": call.changed, "summary": "\n".join(call.summary), "warnings": call.warnings}
    return {**call.result, **told, **outcome}
