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

_ANSIBLE_ACTS_ON = ("failed", "changed", "ansible_facts", "deprecations", "warnings")
_KEPT = (*_ANSIBLE_ACTS_ON, "reason", "exit_code", "host_fault", "pending")
_TOLD_NEXT = "The message follows."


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
    shortened = _screen.only_prints_results(str(variables["playbook_dir"])) and not _is_read(task)
    if shortened and _rescues(task):  # borrow's, which passes it on
        return _shorten(host, failure, _TOLD_NEXT)
    if failure["msg"] == _TOLD_NEXT:
        failure = {**failure, **Note("failure", host).read()["whole"]}
    lines = lines_of(host, failure)
    if failure["msg"] == variables.get("ansible_failed_result", {}).get("msg"):  # its own task has shown it
        lines = str(failure.get("host_state", "")).splitlines() if failure["reason"] == "task_failed" else []
    if len(lines) > 1 and (shortened or _screen.hides_line_breaks()):
        _screen.say(host, lines, constants.COLOR_ERROR)
    return _shorten(host, failure, _first_words(str(failure["msg"]))) if shortened else failure


def whole_message(host: str, failure: Mapping[str, Any]) -> str:
    """Also of a failure that was shortened."""
    msg, last = str(failure.get("msg", "")), Note("failure", host).read()
    return str(last["whole"]["msg"]) if last and last["short"] == msg else msg


def _shorten(host: str, failure: Mapping[str, Any], msg: str) -> dict[str, Any]:
    whole = {key: str(failure[key]) for key in ("msg", "summary", "log_path") if key in failure}
    Note("failure", host).write({"short": msg, "whole": whole})
    return {**{key: value for key, value in failure.items() if key in _KEPT and value is not None}, "msg": msg}


def _first_words(msg: str) -> str:
    """The first line, less a last sentence that only leads into the next ones."""
    line = msg.partition("\n")[0]
    sentences, stop, _last = line.rpartition(". ")
    return f"{sentences}." if stop and line.endswith(":") else line


def _is_read(task: Any) -> bool:
    """Whether someone's own tasks could look at the result."""
    if _screen.setting.only_our_plays:
        return False
    is_public = task.register and not str(task.register).startswith("_")
    return bool(is_public) or not all(map(_screen.is_ours, _rescues(task)))


def _rescues(task: Any) -> list[Any]:
    """The first task of each `rescue` that a failure of this task would come to."""
    found = []
    while parent := task._parent:
        rescue = getattr(parent, "rescue", None)
        if rescue and task._uuid not in [one._uuid for one in [*rescue, *parent.always]]:
            found.append(rescue[0])
        task = parent
    return found
