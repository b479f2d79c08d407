# SPDX-License-Identifier: GPL-3.0-or-later
"""The variables of a call: the job file's, then the flags', then what the command assumes."""

from __future__ import annotations

import io
import os
import re
from pathlib import Path

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from . import job_file
from .arguments import Call
from .flags import Flag, Kind
from .mistakes import Mistake, utf8

_TAG = "tag:yaml.org,2002:"
_TEMPLATE = re.compile(r"\{[{%#]|^#jinja2:")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.]*")
Variables = dict[str, Node]


def literal(text: str) -> Node:
    """Only what needs it is !unsafe: from ansible-core 2.19 on, that tag would turn "1.10" into a number."""
    return ScalarNode("!unsafe" if _TEMPLATE.search(text) else f"{_TAG}str", text, style='"')


def gather(call: Call) -> Variables:
    found: Variables = {}
    for path in call.texts("file"):
        found.update(job_file.read(path, call.verb.playbook))
    for name in call.given:
        if call.flags[name].variable:
            _apply(call.flags[name], call, found)
    if call.command:
        found["train_command"] = _list([utf8(word, "an argument of the job") for word in call.command])
    if call.verb.playbook == "train":
        _assume_for_run(found)
    if call.verb.playbook == "monitor" and found.setdefault("monitor_state", literal("reported")).value == "reported":
        found.setdefault("monitor_source", literal("any"))
    return found


def as_yaml(found: Variables) -> bytes:
    top = MappingNode(f"{_TAG}map", [(literal(name), node) for name, node in found.items()])
    return bytes(yaml.serialize(top, encoding="utf-8", width=1 << 30))


def _apply(flag: Flag, call: Call, found: Variables) -> None:
    variable, last = str(flag.variable), call.given[flag.name][-1]
    texts = [utf8(text, f"the value of --{flag.name}") for text in call.texts(flag.name)]
    if flag.kind is Kind.BOOLEAN:
        found[variable] = ScalarNode(f"{_TAG}bool", str(last).lower())
    elif last is False:
        found.pop(variable, None)
        if not flag.default and flag.default is not None:  # said outright, it also overrides an inventory
            found[variable] = yaml.SafeDumper(io.StringIO()).represent_data(flag.default)
    elif flag.kind is Kind.LIST:
        found[variable] = _list(texts)
    elif flag.kind in (Kind.MAPPING, Kind.SECRETS):
        earlier = [] if False in call.given[flag.name] else _pairs(found.get(variable), flag)
        pairs = {**dict(earlier), **dict(_setting(flag, text) for text in texts)}
        found[variable] = MappingNode(f"{_TAG}map", [(literal(name), node) for name, node in pairs.items()])
    else:
        if flag.kind is Kind.NAMES and texts[1:] and any(text.lstrip().startswith(("[", "{")) for text in texts):
            raise Mistake(f"with JSON, give --{flag.name} once, with a list of all its items.")
        text = {Kind.NAMES: ",".join(texts), Kind.WORDS: " ".join(texts)}.get(flag.kind, texts[-1])
        found[variable] = literal(text)
        if text.startswith(("[", "{")) or text in ("True", "False"):
            # Before 2.19, Ansible evaluates such text as Python, unless it has come through the filter `string`.
            found[f"_{variable}_text"] = _list([text])
            found[variable] = _template(f"_{variable}_text[0]")


def _list(texts: list[str]) -> Node:
    return SequenceNode(f"{_TAG}seq", [literal(text) for text in texts])


def _template(expression: str) -> Node:
    return ScalarNode(f"{_TAG}str", f"{{{{ {expression} | string }}}}", style='"')


def _setting(flag: Flag, text: str) -> tuple[str, Node]:
    name, equals, value = text.partition("=")
    secret = flag.kind is Kind.SECRETS
    if secret and equals:
        raise Mistake(f"--{flag.name} takes only a name, since others can read a command line. Export the variable.")
    if not _NAME.fullmatch(name):
        raise Mistake(f"--{flag.name} takes {'a variable name' if secret else 'NAME=value'}, such as HF_HOME.")
    if equals:
        return name, literal(value)
    if name not in os.environ:
        # `--secret-env $HF_TOKEN` gives a secret that looks like a name.
        shown = name if name.isupper() and ("_" in name or not any(map(str.isdigit, name))) else "that variable"
        raise Mistake(f"--{flag.name}: {shown} is not in the environment. Export it, and give its name without $.")
    value = utf8(os.environ[name], f"the value of {name}")
    # Ansible reads a secret for itself, so that it is in no file.
    return name, _template(f"lookup('ansible.builtin.env', '{name}')") if secret else literal(value)


def _pairs(node: Node | None, flag: Flag) -> list[tuple[str, Node]]:
    """The job file's settings, to which the flags add. It has a mapping, or NAME=value lines."""
    if node is None or not node.value or node.tag == f"{_TAG}null":
        return []
    if isinstance(node, MappingNode):
        yaml.SafeLoader("").flatten_mapping(node)
        return [(key.value, value) for key, value in node.value]
    if isinstance(node, SequenceNode):
        lines = [(item.tag, item.value) for item in node.value]
    else:
        lines = [(node.tag, line.strip()) for line in node.value.splitlines() if line.strip()]
    pairs = []
    for tag, line in lines:
        name, equals, value = str(line).partition("=")
        if not equals or not _NAME.fullmatch(name):
            raise Mistake(f"--{flag.name} cannot add to the file's {flag.variable}. Write that as a mapping.")
        plain = "!unsafe" in (tag, node.tag)
        pairs.append((name, literal(value) if plain else ScalarNode(f"{_TAG}str", value, style='"')))
    return pairs


def _assume_for_run(found: Variables) -> None:
    upload = found.get("train_upload")
    if upload is None:
        if in_a_project(Path.cwd()):
            found["train_upload"] = literal(".")
    elif upload.tag in (f"{_TAG}bool", f"{_TAG}null"):
        found["train_upload"] = literal("." if upload.value.lower() in ("true", "yes", "on") else "")


def in_a_project(folder: Path) -> bool:
    """A home folder that is a repository holds settings and keys, and all that lies below it is no project."""
    home = Path(os.path.realpath(os.path.expanduser("~")))
    for above in (folder, *folder.parents):
        if above == home:
            return False
        if os.path.isfile(above / ".git") or os.path.exists(above / ".git/HEAD"):
            return True
    return False
