# SPDX-License-Identifier: GPL-3.0-or-later
"""The variables of `-f job.yml`.

They stay YAML nodes, so that Ansible reads them as it would with `-e @job.yml`: templates, !unsafe and !vault work.
"""

from __future__ import annotations

import re
from pathlib import Path

import yaml
from yaml.nodes import MappingNode, Node, ScalarNode

from . import collection, flags
from .mistakes import Mistake, likely

# These say which run is meant, so the file of a run also serves the verbs that come back to it.
_WHICH_RUN = {"train_name": "name", "train_state_dir": "state_dir"}
_DESTINATIONS = {"attach": "fetch_dest", "fetch": "dest"}
_COMING_BACK = ("attach", "logs", "fetch", "restore", "status")
_UNSEEN = {"\t": "Indent with spaces, not tabs.", "\xa0": "It has a no-break space, which is no space to YAML."}


def read(path: str, playbook: str) -> dict[str, Node]:
    """By their full names."""
    entries, templates = _entries(path)
    own = collection.variables(playbook)
    every = {name for other in collection.playbooks() for name in collection.variables(other)}
    short = {name.partition("_")[2]: name for name in (*collection.variables("train"), *own)}
    if playbook in _COMING_BACK:  # `fetch: [out]` is the run's, and no switch of attach
        short.update({name.partition("_")[2]: name for name in collection.variables("train")})
    prefixed = any(name.startswith("train_") for name, _line, _node in entries)

    found: dict[str, Node] = {}
    for typed, line, node in entries:
        name = typed.replace("-", "_")
        if name in short and name in every and prefixed:  # such as clear_grace, beside train_clear_grace
            if short[name] in own and all(other != short[name] for other, _line, _node in entries):
                raise Mistake(f"{path}, line {line}: {typed} is another playbook's. For this one, write {short[name]}.")
        elif name in short and name not in own:
            name = short[name]
        elif not (name in every or name.startswith("ansible_") or re.search(rf"\b{re.escape(name)}\b", templates)):
            raise Mistake(f"{path}, line {line}: there is no variable {typed!r}. {_advice(name, playbook)}")
        if name in found:
            raise Mistake(f"{path}, line {line}: {typed} is set a second time.")
        if name == "train_name" and (not node.value or node.tag.endswith(":null")):
            raise Mistake(f"{path}, line {line}: the name is empty. Give one, or leave the line out.")
        found[name] = node

    if playbook in _COMING_BACK:
        carried = {**_WHICH_RUN, "train_fetch_dest": _DESTINATIONS.get(playbook)}
        # Without a name, `stop` would end every run, and not the file's.
        if playbook == "restore" and "train_name" not in found and any(name.startswith("train_") for name in found):
            default = collection.variables("train")["train_name"]["default"]
            found["train_name"] = ScalarNode("tag:yaml.org,2002:str", default)
        for name, mine in carried.items():
            if name in found and f"{playbook}_{mine}" in own:
                found.setdefault(f"{playbook}_{mine}", found[name])
    return found


def _entries(path: str) -> tuple[list[tuple[str, int, Node]], str]:
    """Each name with its line and value, and all the text that is inside a template."""
    try:
        data = Path(path).expanduser().read_bytes()
        top = yaml.compose(data, yaml.SafeLoader)
        if isinstance(top, MappingNode):
            yaml.SafeLoader("").flatten_mapping(top)
    except OSError as error:
        raise Mistake(f"{path} cannot be read: {error.strerror}.") from None
    except yaml.MarkedYAMLError as error:
        # Its own text would quote the line, which may hold a secret.
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        advice = next((f" {text}" for sign, text in _UNSEEN.items() if sign.encode() in data), "")
        raise Mistake(f"{path}{line}: this is not YAML: {error.problem}.{advice}") from None
    except (yaml.YAMLError, RecursionError):
        raise Mistake(f"{path} is not YAML text. Save it as UTF-8.") from None
    if top is None or top.value == "":
        return [], ""
    if data.startswith(b"$ANSIBLE_VAULT"):
        raise Mistake(f"{path} is encrypted as a whole. Encrypt single values, with `ansible-vault encrypt_string`.")
    if not isinstance(top, MappingNode) or not all(isinstance(key.value, str) for key, _node in top.value):
        raise Mistake(f"{path} must hold lines like `need: 60GiB`.")
    for key, node in top.value:
        _check(node, f"{path}, line {key.start_mark.line + 1}", ())
    text = yaml.serialize(top, width=1 << 30)
    templates = " ".join(re.findall(r"\{[{%](.*?)[%}]\}", text, re.DOTALL))
    return [(key.value, key.start_mark.line + 1, node) for key, node in top.value], templates


def _check(node: Node, where: str, above: tuple[Node, ...]) -> None:
    """Refuse what composes but would not load: Ansible's error would name a file that the user has never seen."""
    if node in above:
        raise Mistake(f"{where}: a value contains itself.")
    if node.tag not in (*yaml.SafeLoader.yaml_constructors, "!unsafe", "!vault", "tag:yaml.org,2002:merge"):
        raise Mistake(f"{where}: quote a value that begins with ! or is a lone =.")
    if isinstance(node, MappingNode) and not all(isinstance(key.value, str) for key, _value in node.value):
        raise Mistake(f"{where}: quote a value that begins with {{{{.")
    for child in node.value if isinstance(node.value, list) else ():
        _check(child[1] if isinstance(node, MappingNode) else child, where, (*above, node))


def _advice(name: str, playbook: str) -> str:
    prefix = next((f"{word}_" for word in (playbook, "train") if name.lower().startswith(f"{word}_")), "")
    known = flags.of_playbook(prefix[:-1] or playbook)
    if playbook in _COMING_BACK and not prefix:
        known.update(flags.of_playbook("train"))
    if name == "detach":
        return "Write `wait: false`."
    if name in ("host", "inventory"):
        return "Give it on the command line."
    meant = likely(name[len(prefix) :].replace("_", "-"), known, flags.SYNONYMS)
    return f"Did you mean {prefix}{meant.replace('-', '_')}?" if meant else "--help lists them, as flags."
