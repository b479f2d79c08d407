# SPDX-License-Identifier: GPL-3.0-or-later
"""Lines for people, in the form that suits the stdout callback. Private to this collection."""

from __future__ import annotations

import signal
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ansible import constants
from ansible.errors import AnsibleError
from ansible.utils.display import Display

from ..module_utils._system.text import printable

ROOT = Path(__file__).resolve().parents[2]
_LONGEST_LINE = 2000
_DEFAULT = ("default", "ansible.builtin.default", "ansible.legacy.default")


@dataclass
class Setting:
    """What our callbacks know. They set it in the controller's own process, and each worker is a fork of that."""

    brief: bool = False
    one_host: bool = False
    observed: bool = False
    only_our_plays: bool = False


setting = Setting()


def say(host: str, lines: Iterable[str], color: str | None = None) -> None:
    """A remark of our own. Where it shares a stream with a job's lines, its prefix tells it from them."""
    _show(host, "[{}] " if setting.brief else "{}: ", lines, color, stderr=setting.brief)


def answer(host: str, lines: Iterable[str]) -> None:
    """What was asked for: a job's lines, a log, a status."""
    _show(host, "[{}] ", lines, None, stderr=False)


def _show(host: str, form: str, lines: Iterable[str], color: str | None, stderr: bool) -> None:
    # Under ansible-runner these lines have no host attached, and Ansible's banners do not name one.
    prefix = form.format(host) if host and not (setting.brief and setting.one_host) else ""
    if text := "".join(f"{prefix}{printable(str(line), _LONGEST_LINE)}\n" for line in lines):
        # A worker shows text through a queue with a lock. If Ctrl-C ended it in there, Ansible would never exit.
        before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
        try:
            Display().display(text, color=color, stderr=stderr)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


def hides_line_breaks() -> bool:
    """Whether the callback would print a text of several lines as one line of JSON."""
    callback = constants.DEFAULT_STDOUT_CALLBACK
    if callback not in (*_DEFAULT, "awx_display"):
        return False
    for name in ("default", "ansible.builtin.default", callback):  # which one is known depends on Ansible's version
        try:
            return bool(
                constants.config.get_config_value("result_format", plugin_type="callback", plugin_name=name) == "json"
            )
        except (AnsibleError, KeyError):
            continue
    return True


def only_prints_results(playbook_dir: str) -> bool:
    """Whether results go to the screen and nowhere else, and nobody has asked to see all of them."""
    if constants.DEFAULT_STDOUT_CALLBACK not in _DEFAULT or constants.CALLBACKS_ENABLED or Display().verbosity:
        return False
    # A callback in one of these folders, such as ARA's, needs no enabling.
    folders = (
        Path(folder) for folder in (*constants.DEFAULT_CALLBACK_PLUGIN_PATH, Path(playbook_dir, "callback_plugins"))
    )
    return not any(
        any(folder.glob("*.py")) for folder in folders if not folder.resolve().is_relative_to(ROOT / "playbooks")
    )


def is_ours(part: Any, *folders: str) -> bool:
    """Whether a task, block or play was written in this collection's playbooks or roles."""
    path = Path(str(part.get_path()).rpartition(":")[0]).resolve()
    return any(path.is_relative_to(ROOT / folder) for folder in folders or ("playbooks", "roles"))
