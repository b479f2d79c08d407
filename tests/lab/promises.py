# SPDX-License-Identifier: GPL-3.0-or-later
"""What a checkout promises its users, as a set of short sentences. A later one must have them all."""

import ast
import json
import os
import re
import sys
from pathlib import Path

import yaml
from ansible.constants import DOCUMENTABLE_PLUGINS

from .common import call

PRIVATE_FOLDERS = ("module_utils", "plugin_utils")


def load(path):
    return yaml.safe_load(path.read_text()) if path.exists() else None


def plugins(root):
    """The names of the public plugins, by type."""
    found = {}
    for path in sorted(root.glob("plugins/*/[a-z]*.py")):
        if path.parent.name not in PRIVATE_FOLDERS:
            kind = "module" if path.parent.name == "modules" else path.parent.name
            found.setdefault(kind, []).append(path.stem)
    return found


def pages(root, kind, names):
    """What ansible-doc shows, by short name. The checkout's own ansible.cfg makes it the collection."""
    env = {name: value for name, value in os.environ.items() if not name.startswith(("ANSIBLE_", "PYTHONPATH"))}
    env.update(ANSIBLE_CONFIG=str(root / "ansible.cfg"), ANSIBLE_COLLECTIONS_PATH=str(root / "collections"))
    full_names = [f"gpulease.core.{name}" for name in names]
    shown = call(Path(sys.executable).with_name("ansible-doc"), "--json", "--type", kind, *full_names, env=env)
    return {name.removeprefix("gpulease.core."): page for name, page in json.loads(shown).items()}


def of_options(owner, options):
    """For documented options, and for a module's or a role's argument spec."""
    required = sorted(name for name, option in options.items() if option.get("required"))
    found = {f"{owner} requires exactly {required}"}
    for name, option in options.items():
        subject = f"{owner} option {name}"
        found.add(f"{subject} has type {option.get('type', 'str')}")
        if option.get("elements"):
            found.add(f"{subject} has elements {option['elements']}")
        if option.get("default") is not None:
            found.add(f"{subject} defaults to {json.dumps(option['default'])}")
        found.update(f"{subject} takes {choice}" for choice in option.get("choices", ()))
        found.update(f"{subject} is also called {alias}" for alias in option.get("aliases", ()))
        found.update(f"{subject} reads ${variable['name']}" for variable in option.get("env", ()))
        if nested := option.get("suboptions") or option.get("options"):
            found |= of_options(subject, nested)
    return found


def of_results(owner, results, prefix=""):
    found = set()
    for name, result in results.items():
        subject = f"{owner} result {prefix}{name}"
        found.add(f"{subject} has type {result['type']}")
        if result.get("elements"):
            found.add(f"{subject} has elements {result['elements']}")
        found |= of_results(owner, result.get("contains", {}), f"{prefix}{name}.")
    return found


def of_plugins(root):
    found = set()
    for kind, names in plugins(root).items():
        found.update(f"{kind} {name} exists" for name in names)
        if kind in DOCUMENTABLE_PLUGINS:
            for name, page in pages(root, kind, names).items():
                found |= of_options(f"{kind} {name}", page["doc"].get("options") or {})
                found |= of_results(f"{kind} {name}", page["return"] or {})
    for group, members in load(root / "meta/runtime.yml")["action_groups"].items():
        found.update(f"action group {group} has {member}" for member in members)
    return found


def variables_in(paths, prefix):
    """The public variables that these files read or set. The YAML is parsed, so a comment does not count."""
    text = "\n".join(yaml.safe_dump(load(path), width=sys.maxsize) for path in paths)
    return set(re.findall(rf"(?<![\w./])(?:{prefix}|gpulease)_[a-z_]+", text))


def of_roles(root):
    found = set()
    for folder in root.glob("roles/*"):
        role = f"role {folder.name}"
        for entry, spec in load(folder / "meta/argument_specs.yml")["argument_specs"].items():
            if (folder / f"tasks/{entry}.yml").exists():
                found.add(f"{role} has the entry point {entry}")
            found |= of_options(f"{role} ({entry})", spec.get("options", {}))
        for name, value in (load(folder / "defaults/main.yml") or {}).items():
            found.add(f"{role} sets {name} to {json.dumps(value)}")
        code = [*folder.glob("tasks/**/*.yml"), *folder.glob("vars/*.yml")]
        found.update(f"{role} uses {name}" for name in variables_in(code, folder.name))
    return found


def of_playbooks(root):
    found = {f"playbook {path.name} exists at the top" for path in root.glob("train.yml")}
    for path in root.glob("playbooks/*.yml"):
        found.add(f"playbook {path.stem} exists")
        # A playbook may leave a variable to the role of its name.
        code = [path, *root.glob(f"roles/{path.stem}/tasks/**/*.yml"), *root.glob(f"roles/{path.stem}/vars/*.yml")]
        found.update(f"playbook {path.stem} uses {name}" for name in variables_in(code, path.stem))
    return found


def _reason_expressions(node):
    """What this node gives as a reason: Failure(reason, msg), reason=..., {"reason": ...} or reason = ...."""
    if isinstance(node, ast.Call) and len(node.args) > 1 and getattr(node.func, "attr", "") not in ("get", "pop"):
        return node.args[:1]
    if isinstance(node, ast.keyword) and node.arg == "reason":
        return [node.value]
    if isinstance(node, ast.Dict):
        return [value for key, value in zip(node.keys, node.values) if getattr(key, "value", None) == "reason"]
    if isinstance(node, ast.Assign) and getattr(node.targets[0], "id", None) == "reason":
        return [node.value]
    return []


def _constants(node):
    if isinstance(node, ast.IfExp):
        return _constants(node.body) + _constants(node.orelse)
    return [node.value] if isinstance(node, ast.Constant) else []


def of_reasons(root):
    documented = re.findall(r"^\| `(\w+)` \|", (root / "docs/reasons.md").read_text(), re.MULTILINE)
    raised = set()
    for path in root.glob("plugins/**/*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            for expression in _reason_expressions(node):
                raised.update(_constants(expression))
    for path in [*root.glob("roles/**/*.yml"), *root.glob("playbooks/**/*.yml")]:
        raised.update(re.findall(r"\breason(?:: |': '| \| default\(')(\w+)", path.read_text()))
    found = {f"reason {reason} is documented" for reason in documented}
    return found | {f"reason {reason} is raised" for reason in documented if reason in raised}


def of_checkout(root):
    return of_plugins(root) | of_roles(root) | of_playbooks(root) | of_reasons(root)


def key_paths(value, prefix=""):
    """Every key of a real result, nested ones as `receipt.paused.name`. The items of a list count as one."""
    found = set()
    if isinstance(value, dict):
        for key, item in value.items():
            found |= {f"{prefix}{key}", *key_paths(item, f"{prefix}{key}.")}
    elif isinstance(value, list):
        for item in value:
            found |= key_paths(item, prefix)
    return found
