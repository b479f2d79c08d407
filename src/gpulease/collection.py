# SPDX-License-Identifier: GPL-3.0-or-later
"""The copy of the collection that came with the command."""

from __future__ import annotations

from functools import cache
from pathlib import Path
from typing import Any

import yaml

_INSIDE = "ansible_collections/gpulease/core"
_BESIDE = Path(__file__).resolve().parents[1]
# An editable install runs from the checkout.
SEARCH_PATH = _BESIDE if (_BESIDE / _INSIDE).is_dir() else _BESIDE.parent / "collections"
ROOT = SEARCH_PATH / _INSIDE


@cache
def read(path: str) -> dict[str, Any]:
    """One of its YAML files; empty if it has none such."""
    if not (ROOT / path).exists():
        return {}
    return dict(yaml.load((ROOT / path).read_bytes(), getattr(yaml, "CSafeLoader", yaml.SafeLoader)))


def playbooks() -> dict[str, Any]:
    return dict(read("playbooks/meta/argument_specs.yml")["argument_specs"])


def variables(playbook: str) -> dict[str, dict[str, Any]]:
    """The specs of the playbook's variables, with those of the role of the same name."""
    found = {}
    for entry in read(f"roles/{playbook}/meta/argument_specs.yml").get("argument_specs", {}).values():
        found.update(entry["options"])
    return {**found, **playbooks()[playbook]["options"]}
