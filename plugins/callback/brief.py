# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
# ruff: noqa: E402
"""Print what happened, without Ansible's banners."""

from __future__ import annotations

DOCUMENTATION = r"""
name: brief
type: stdout
short_description: Print a job's lines and what happened, without banners or JSON
version_added: 0.2.0
description:
  - Prints a job's lines, what was uploaded, paused and waited for, the summary, warnings and failures. Of your own
    tasks it prints debug messages, diffs and failures.
  - A job's lines and a playbook's answer go to standard output, and everything else to standard error.
  - Lines begin with the host's name only if the play has several hosts.
  - With C(-v) it also names each task as it ends, and with C(-vv) it prints each result.
author: gpulease contributors (@gpulease)
requirements:
  - Set as the stdout callback.
"""

EXAMPLES = r"""
# ANSIBLE_STDOUT_CALLBACK=gpulease.core.brief ansible-playbook gpulease.core.status
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from ansible import constants
from ansible.plugins.callback import CallbackBase

from ..plugin_utils import _controller, _failures, _screen
from ..plugin_utils._events import COLLECTION, Event, event_of, warnings_of

# What these did for a role is in its summary, but for a job in check mode.
_WITHOUT_NEWS = ("gpu_lease", "gpu_monitor")
_JOBS = ("gpu_process", "gpu_container")
_META = ("changed", "failed", "skipped", "item", "ansible_loop_var", "warnings", "deprecations")


class CallbackModule(CallbackBase):  # type: ignore[misc]
    CALLBACK_VERSION = 2.0
    CALLBACK_TYPE = "stdout"
    CALLBACK_NAME = "gpulease.core.brief"

    def __init__(self) -> None:
        super().__init__()
        self._said: defaultdict[str, set[str]] = defaultdict(set)
        self._pattern = ""
        _screen.setting.brief = True
        _controller.attend()

    def v2_playbook_on_play_start(self, play: Any) -> None:
        self._pattern = play.hosts
        inventory = play.get_variable_manager()._inventory
        _screen.setting.one_host = len(inventory.get_hosts(play.hosts, ignore_restrictions=True)) == 1
        self._said.clear()

    def v2_playbook_on_no_hosts_matched(self) -> None:
        pattern = self._pattern if isinstance(self._pattern, str) else ",".join(self._pattern)
        if pattern != "localhost":  # the monitor playbook's second play, under --limit
            _screen.say("", [f"No host matches {pattern}."], constants.COLOR_WARN)

    def v2_runner_on_ok(self, result: Any) -> None:
        event = self._begin(result, "changed" if result.is_changed() else "ok")
        if not _sums_up_a_loop(event):
            self._succeeded(event)

    def v2_runner_item_on_ok(self, result: Any) -> None:
        self._succeeded(event_of(result))

    def v2_runner_on_failed(self, result: Any, ignore_errors: bool = False) -> None:
        event = self._begin(result, "failed")
        if not _sums_up_a_loop(event):
            self._failed(event, bool(ignore_errors))

    def v2_runner_item_on_failed(self, result: Any) -> None:
        event = event_of(result)
        self._failed(event, bool(event.task.ignore_errors))

    def v2_runner_on_unreachable(self, result: Any) -> None:
        host, task, values = self._begin(result, "unreachable")
        if not (task.ignore_unreachable and _screen.is_ours(task)):
            why = " ".join(str(values.get("msg", "")).split()).rpartition("connect to the host via ssh: ")[2]
            _screen.say("", [f"{host} is unreachable: {why}".removesuffix(": ")], constants.COLOR_UNREACHABLE)

    def v2_on_file_diff(self, result: Any) -> None:
        event = event_of(result)
        if event.action.startswith(COLLECTION):  # their diff is their summary
            return
        for values in event.result.get("results", []) if _loops(event.task) else [event.result]:
            if values.get("diff") and values.get("changed"):
                _screen.answer(event.host, self._get_diff(values["diff"]).rstrip("\n").splitlines())

    def _begin(self, result: Any, status: str) -> Event:
        event = event_of(result)
        if self._display.verbosity:
            _screen.say(event.host, [f"{status}: {event.task.get_name()}"], constants.COLOR_VERBOSE)
        if self._display.verbosity > 1:
            _screen.say(event.host, self._dump_results(event.result, indent=2).splitlines(), constants.COLOR_VERBOSE)
        about = "" if event.action == f"{COLLECTION}check_call" else event.host
        self._say_once(about, (f"Warning: {text}" for text in warnings_of(event.result)), constants.COLOR_WARN)
        return event

    def _succeeded(self, event: Event) -> None:
        host, task, values = event
        if "censored" in values:
            return
        if event.action == f"{COLLECTION}show":
            lines = values["msg"].splitlines()
            if values["answer"]:
                _screen.answer("" if values["of_play"] else host, lines)
            else:
                self._say_once(host, lines)
        elif event.action.rpartition(".")[2] == "debug":
            self._clean_results(values, task.action)
            shown = {key: value for key, value in values.items() if not key.startswith("_ansible") and key not in _META}
            _screen.answer(host, _text(shown.get("msg", shown)).splitlines())
        elif _is_news(event):
            self._say_once(host, str(values.get("summary", "")).splitlines())

    def _failed(self, event: Event, ignored: bool) -> None:
        host, task, values = event
        ours = _screen.is_ours(task)
        passed_on = event.action == f"{COLLECTION}fail_with" and "host_state" in values  # by borrow's rescue
        if (ignored and ours and "reason" not in values) or passed_on:
            return
        if "reason" in values and "censored" not in values:
            lines = _failures.lines_of(host, values)
            unsaid = self._unsaid(host, lines)
            lines = unsaid if ours else lines  # one's own task may fail twice in the same way
        else:
            item = f" for {_text(self._get_item_label(values))}" if "ansible_loop_var" in values else ""
            lines = f"The task '{task.name or task.action}' failed{item}: {_complaint(values)}".splitlines()
        color = constants.COLOR_SKIP if ignored else constants.COLOR_ERROR
        _screen.say(host, [*lines, "That failure is ignored."] if ignored and not ours else lines, color)

    def _unsaid(self, host: str, lines: Iterable[str]) -> list[str]:
        """A summary repeats what its steps have said. A row of a table or a log is never left out."""
        said, lines = self._said[host], list(lines)
        new = [line for line in lines if line not in said]
        said.update(line for line in lines if line[:1].isalnum())
        return new

    def _say_once(self, host: str, lines: Iterable[str], color: str | None = None) -> None:
        _screen.say(host, self._unsaid(host, lines), color)


def _is_news(event: Event) -> bool:
    """Whether a module's summary is worth a line now. Our playbooks show their own, and an upload says its own."""
    module = event.action.removeprefix(COLLECTION)
    if module in (event.action, "gpu_upload") or "reason" in event.result or _screen.is_ours(event.task, "playbooks"):
        return False
    in_the_summary = _WITHOUT_NEWS if event.task.check_mode else (*_WITHOUT_NEWS, *_JOBS)
    if _screen.is_ours(event.task) and module in in_the_summary:
        return False
    return bool(event.result.get("changed"))


def _sums_up_a_loop(event: Event) -> bool:
    """Each of its items has been told of already."""
    return _loops(event.task) and ("results" in event.result or "censored" in event.result)


def _loops(task: Any) -> bool:
    return bool(task.loop or task.loop_with)


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False, default=str)


def _complaint(values: dict[str, Any]) -> str:
    """Of a module that is not ours, or that broke off."""
    if "censored" in values:
        return "its output is hidden by no_log."
    parts = [values.get(key) for key in ("msg", "stdout", "stderr", "module_stdout", "module_stderr")]
    return "\n".join(_text(part).rstrip() for part in parts if part) or "it gave no message."
