# SPDX-License-Identifier: GPL-3.0-or-later
"""A verb's flags: one for each variable of its playbook, a few of the command's own, and some of Ansible's."""

from __future__ import annotations

import re
from enum import Enum, auto
from typing import Any, NamedTuple

from . import collection
from .verbs import Verb


class Kind(Enum):
    SWITCH = auto()  # takes no value
    BOOLEAN = auto()  # --name, or --no-name
    TEXT = auto()  # the last one counts
    LIST = auto()  # each one is an item
    NAMES = auto()  # each one is some items, with commas between
    WORDS = auto()  # each one is some words, as a shell would split them
    MAPPING = auto()  # NAME=value, or NAME from the environment
    SECRETS = auto()  # NAME from the environment


class Flag(NamedTuple):
    name: str
    kind: Kind
    help: str
    variable: str | None = None
    value: str = ""  # what the help page calls it
    default: object = None


# The specs say `raw` for all of these, so that a survey can give them as text. Any other list or mapping is known by
# its default in the role.
_KINDS = {
    **dict.fromkeys(("devices", "servers", "protect", "targets", "clear-targets", "forget"), Kind.NAMES),
    "paths": Kind.LIST,
    "extra-args": Kind.WORDS,
    "secret-env": Kind.SECRETS,
}
_KINDS_BY_DEFAULT = {bool: Kind.BOOLEAN, list: Kind.LIST, dict: Kind.MAPPING}
# What a value is called, by how its flag ends.
_VALUES = {
    "SIZE": "need|size|free|used|lend",
    "TIME": "time|timeout|ttl|grace|after|interval|^at|^for",
    "HOURS": "window",
    "URL": "notify",
    "PATH": "dir|dest|upload|output|file|fetch|paths",
    "N": "pick|lines|files|runs|hosts|port",
    "COMMAND": "command|setup",
    "NAME": "name|lease|secret-env",
    "NAME=VALUE": "env",
    "IMAGE": "image",
    "ID": "run",
    "PATTERN": "exclude",
}

_OWN = (
    Flag("file", Kind.LIST, "Read variables from a YAML file, with or without their prefix. Flags win.", value="FILE"),
    Flag("check", Kind.SWITCH, "Change nothing, and say what would be done."),
    Flag("verbose", Kind.SWITCH, "Show more of what Ansible does. Up to -vvvv."),
    Flag("help", Kind.SWITCH, "Show this page."),
)
_JSON = Flag("json", Kind.SWITCH, "Print only JSON: all that is known, by host.")
# These say how to reach a host, so a hint repeats them. ansible-playbook has the same, but for `python`.
REACHING = (
    Flag("inventory", Kind.LIST, "An Ansible inventory, in which HOST is a pattern.", value="PATH"),
    Flag("limit", Kind.TEXT, "Only those of the hosts that also match this.", value="PATTERN"),
    Flag("forks", Kind.TEXT, "How many hosts to work on at once.", value="N"),
    Flag("user", Kind.TEXT, "The account to log in as, unless the inventory names one.", value="NAME"),
    Flag("private-key", Kind.TEXT, "The SSH key to log in with.", value="FILE"),
    Flag("ask-pass", Kind.SWITCH, "Ask once for the SSH password."),
    Flag("ssh-common-args", Kind.TEXT, "More options for ssh, such as '-J gate.example.org'.", value="OPTIONS"),
    Flag(
        "python", Kind.TEXT, "The host's Python, 3.9 or newer, if Ansible finds another.", "ansible_python_interpreter"
    ),
    Flag("become", Kind.SWITCH, "Act as root, through sudo."),
    Flag("become-user", Kind.TEXT, "Act as this account.", value="NAME"),
    Flag("become-method", Kind.TEXT, "Use this in place of sudo, such as su or doas.", value="NAME"),
    Flag("ask-become-pass", Kind.SWITCH, "Ask for sudo's password."),
    Flag("become-password-file", Kind.TEXT, "Read sudo's password from a file.", value="FILE"),
    Flag("ask-vault-pass", Kind.SWITCH, "Ask for the password of Ansible Vault."),
    Flag("vault-password-file", Kind.LIST, "Read that password from a file.", value="FILE"),
    Flag("vault-id", Kind.LIST, "A vault identity.", value="ID"),
)
LETTERS = {
    "f": "file",
    "d": "detach",
    "v": "verbose",
    "h": "help",
    "C": "check",
    "i": "inventory",
    "l": "limit",
    "u": "user",
    "k": "ask-pass",
    "b": "become",
    "K": "ask-become-pass",
}
# What other tools call them.
SYNONYMS = {
    **dict.fromkeys(("gpu", "gpus", "device"), "devices"),
    **dict.fromkeys(("timeout", "time", "time-limit"), "max-time"),
    **dict.fromkeys(("cwd", "workdir", "working-dir"), "chdir"),
    **dict.fromkeys(("mem", "memory", "vram"), "need"),
    **dict.fromkeys(("tail", "n"), "lines"),
    **dict.fromkeys(("e", "environment"), "env"),
    **dict.fromkeys(("begin", "start-at", "delay"), "at"),
    "requeue": "resumable",
    "exclude": "upload-exclude",
    "dry-run": "check",
    "sudo": "become",
    "extra-vars": "file",
}


def short_name(variable: str) -> str:
    return variable.partition("_")[2].replace("_", "-")


def of_playbook(playbook: str) -> dict[str, Flag]:
    defaults = collection.read(f"roles/{playbook}/defaults/main.yml")
    specs = collection.variables(playbook)
    found = (_flag(name, spec, defaults.get(name)) for name, spec in specs.items() if name != "gpulease_hosts")
    return {flag.name: flag for flag in found}


def of_verb(verb: Verb) -> dict[str, Flag]:
    shortcuts = [Flag(shortcut.name, Kind.SWITCH, shortcut.help) for shortcut in verb.shortcuts]
    json = [_JSON] if verb.playbook == "status" else []
    return {**of_playbook(verb.playbook), **{flag.name: flag for flag in (*shortcuts, *json, *_OWN, *REACHING)}}


def _flag(variable: str, spec: dict[str, Any], role_default: object) -> Flag:
    name, default, text = short_name(variable), spec.get("default", role_default), spec["description"]
    example = {"bool": False, "list": [], "dict": {}}.get(spec["type"], default)
    kind = _KINDS.get(name) or _KINDS_BY_DEFAULT.get(type(example), Kind.TEXT)
    value = next((word for word, ends in _VALUES.items() if re.search(f"({ends})$", name)), "")
    return Flag(name, kind, text if isinstance(text, str) else " ".join(text), variable, value, default)
