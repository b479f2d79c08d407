# SPDX-License-Identifier: GPL-3.0-or-later
"""The environment in which Ansible runs."""

from __future__ import annotations

import configparser
import locale
import os
from contextlib import suppress
from pathlib import Path

from . import collection
from .mistakes import Mistake

# What the checkout's ansible.cfg sets, by variable: its keys in such a file, and its value. A user's own setting wins.
DEFAULTS = {
    "ANSIBLE_PYTHON_INTERPRETER": ("interpreter_python", "auto_silent"),
    "ANSIBLE_CALLBACK_RESULT_FORMAT": ("callback_result_format", "yaml"),
    "ANSIBLE_DISPLAY_SKIPPED_HOSTS": ("display_skipped_hosts", "false"),
    "ANSIBLE_PIPELINING": ("pipelining", "true"),
    "ANSIBLE_SSH_ARGS": (
        "ssh_args",
        "-o ControlMaster=auto -o ControlPersist=60s -o ServerAliveInterval=5 -o ServerAliveCountMax=3",
    ),
}
# The one setting that Ansible reads only from a file.
OWN_FILE = "[defaults]\ninternal_poll_interval = 0.005\n"
_REQUIRED = {
    "ANSIBLE_STDOUT_CALLBACK": "gpulease.core.brief",
    "ANSIBLE_HOST_PATTERN_MISMATCH": "error",
    "ANSIBLE_INVENTORY_ANY_UNPARSED_IS_FAILED": "true",
    "ANSIBLE_RETRY_FILES_ENABLED": "false",
    "ANSIBLE_RUN_TAGS": "all",
}


def environment(scratch: Path, *, with_inventory: bool) -> dict[str, str]:
    """Without an inventory, only the user's environment counts: a file nearby was written for something else."""
    env = {**os.environ, **_REQUIRED, **_locale()}
    # With it, a module that runs locally is read a byte at a time. The callback keeps the output live without it.
    env.pop("PYTHONUNBUFFERED", None)
    path = _users_file(with_inventory)
    theirs = _read(path) if path else {}
    if not path:
        path = scratch / "ansible.cfg"
        path.write_text(OWN_FILE, encoding="utf-8")
    env["ANSIBLE_CONFIG"] = str(path)
    for name, (key, value) in DEFAULTS.items():
        if key not in theirs:
            env.setdefault(name, value)
    # What Ansible packs there has the job's secrets in it, and it leaves that behind when it is ended.
    env["ANSIBLE_LOCAL_TEMP"] = str(scratch)
    env["ANSIBLE_COLLECTIONS_PATH"] = os.pathsep.join([str(collection.SEARCH_PATH), *_collections(path, theirs)])
    if not with_inventory:
        env["ANSIBLE_INVENTORY_ENABLED"] = "yaml"
    if ansible_version() < (2, 19):
        env["ANSIBLE_JINJA2_NATIVE"] = "false"  # it would turn the text "1.10" into a number
    return env


def ansible_version() -> tuple[int, ...]:
    try:
        from ansible.release import __version__
    except ImportError:
        raise Mistake("ansible-core is missing from this Python. Install gpulease again.") from None
    return tuple(int(part) for part in __version__.split(".")[:2])


def _users_file(with_inventory: bool) -> Path | None:
    """Where Ansible would look, in its order."""
    places = []
    if named := os.path.expanduser(os.environ.get("ANSIBLE_CONFIG", "")):
        places.append(os.path.join(named, "ansible.cfg") if os.path.isdir(named) else named)
    if with_inventory:
        places += [] if os.stat(".").st_mode & 0o002 else ["ansible.cfg"]
        places += [os.path.expanduser("~/.ansible.cfg"), "/etc/ansible/ansible.cfg"]
    return next((Path(place).absolute() for place in places if os.access(place, os.R_OK)), None)


def _read(path: Path) -> dict[str, str]:
    parser = configparser.ConfigParser(inline_comment_prefixes=(";",), interpolation=None)
    try:
        parser.read(path, encoding="utf-8")
    except (configparser.Error, UnicodeError) as error:
        raise Mistake(f"{path} cannot be read: {str(error).splitlines()[0]}") from None
    sections = [name for name in ("defaults", "connection", "ssh_connection") if name in parser]
    return {key: value for name in sections for key, value in parser[name].items()}


def _collections(path: Path, theirs: dict[str, str]) -> list[str]:
    """The user's folders come after ours, for their inventory and connection plugins."""
    if named := os.environ.get("ANSIBLE_COLLECTIONS_PATH"):
        return [named]
    if named := theirs.get("collections_path"):
        folders = (os.path.expanduser(os.path.expandvars(folder)) for folder in named.split(os.pathsep))
        return [str(path.parent / folder) for folder in folders]
    home = os.environ.get("ANSIBLE_HOME") or theirs.get("home", "~/.ansible")
    return [f"{home}/collections", "/usr/share/ansible/collections"]


def _locale() -> dict[str, str]:
    """Ansible refuses a locale that is not UTF-8, or not installed."""
    for name in ("", "C.UTF-8", "en_US.UTF-8"):
        with suppress(locale.Error, ValueError):
            locale.setlocale(locale.LC_ALL, name)
            if (locale.getlocale()[1] or "").lower() in ("utf-8", "utf8"):
                return {"LC_ALL": name} if name else {}
    raise Mistake("Ansible needs a UTF-8 locale. Set LC_ALL to one of those that `locale -a` lists.")
