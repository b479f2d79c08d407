# SPDX-License-Identifier: GPL-3.0-or-later
"""Show a failure of this collection's own tasks as lines, and once. Private to this collection.

Ansible's default callback prints all of a failed result, and again for each task that passes it on. So where no
playbook and no other callback can read the rest, the task says its lines itself and fails with the first one alone.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ansible import constants

from . import _screen
from ._notes import Note

# Ansible itself acts on the last three.
_KEPT = ("failed", "changed", "reason", "exit_code", "host_fault", "ansible_facts", "deprecations", "warnings")


def lines_of(host: str, failure: Mapping[str, Any]) -> list[str]:
    """All that a failure has to say, less the end of a log that was shown as it was written."""
    msg, summary = str(failure.get("msg", "")), str(failure.get("summary", ""))
    lines = (summary if msg in summary else msg).split("\n")
    if Note("shown", host, str(failure.get("log_path"))).read():
        return [line for line in lines if not line.startswith("| ")]
    return lines


def present(task: Any, variables: Mapping[str, Any], failure: dict[str, Any]) -> dict[str, Any]:
    """The result that the task should fail with."""
    if _screen.setting.brief or task.no_log or failure.get("reason") in (None, "internal_error"):
        return failure
    host = str(variables["inventory_hostname"])
    shortened = _screen.only_prints_results() and not _is_read(task)
    lines = lines_of(host, failure)
    if failure["msg"] == variables.get("ansible_failed_result", {}).get("msg"):  # a rescue passes it on
        lines = str(failure.get("host_state", "")).splitlines() if failure["reason"] == "task_failed" else []
    if len(lines) > 1 and (shortened or _screen.hides_line_breaks()):
        _screen.say(host, lines, constants.COLOR_ERROR)
    if not shortened:
        return failure
    first = str(failure["msg"]).split("\n")[0]
    Note("failure", host).write({"first": first, "msg": whole_message(host, failure)})
    kept = {key: value for key, value in failure.items() if key in _KEPT and value is not None}
    return {**kept, "msg": first}


def whole_message(host: str, failure: Mapping[str, Any]) -> str:
    """Also of a failure that was shortened."""
    msg, last = str(failure.get("msg", "")), Note("failure", host).read()
    return str(last["msg"]) if last and last["first"] == msg else msg


def _is_read(task: Any) -> bool:
    """Whether someone's own tasks could look at the result."""
    if _screen.setting.only_our_plays:
        return False
    if task.register and not str(task.register).startswith("_"):
        return True
    while task := task._parent:
        if (rescue := getattr(task, "rescue", None)) and not _screen.is_ours(rescue[0]):
            return True
    return False
