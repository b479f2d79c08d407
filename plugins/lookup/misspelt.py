# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Find variables that were meant for one of the playbooks."""

from __future__ import annotations

DOCUMENTATION = r"""
name: misspelt
short_description: Internal. Find misspelt variables of this collection's playbooks
description:
  - B(Internal.) The playbooks use it, and it can change in any release.
  - Ansible ignores a variable that nothing reads, so C(train_device) would quietly mean every device.
  - Finds those that differ from a real one by case, by a hyphen, by one letter more or less, or by the order of their
    letters. One is left alone when the real variable is set too.
  - The real ones are those in the argument specs of the playbook and of its role.
author: gpulease contributors (@gpulease)
options:
  _terms:
    description: Playbooks, such as V(train).
    type: list
    elements: str
    required: true
"""

EXAMPLES = r"""
- name: Refuse a misspelt variable
  ansible.builtin.assert:
    that: query('gpulease.core.misspelt', 'train') == []
"""

RETURN = r"""
_list:
  description: A message for each.
  type: list
  elements: str
"""

from pathlib import Path
from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.module_utils.common.yaml import yaml_load
from ansible.plugins.lookup import LookupBase

ROOT = Path(__file__).parents[2]


def entry_points(folder: Path) -> dict[str, Any]:
    path = folder / "meta/argument_specs.yml"
    if not path.exists():
        return {}
    return dict(yaml_load(path.read_text(encoding="utf-8"))["argument_specs"])


def real_names(playbook: str) -> set[str]:
    """The playbook's own variables, and those of the role of the same name."""
    playbooks = entry_points(ROOT / "playbooks")
    if playbook not in playbooks:
        raise AnsibleLookupError(f"gpulease.core has no playbook {playbook!r}.")
    names = set(playbooks[playbook]["options"])
    for entry in entry_points(ROOT / "roles" / playbook).values():
        names.update(entry["options"])
    return names


def alike(typed: str, real: str) -> bool:
    """One other letter does not count: train_seed is no slip for train_need."""
    short, long = sorted((typed.lower().replace("-", "_"), real), key=len)
    if len(short) == len(long):
        return sorted(short) == sorted(long)
    return len(long) == len(short) + 1 and any(long[:at] + long[at + 1 :] == short for at in range(len(long)))


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[str], variables: dict[str, Any], **_options: Any) -> list[str]:
        known = {name for playbook in terms for name in real_names(playbook)}
        candidates = sorted(name for name in set(variables) - known if not name.startswith(("_", "ansible_")))
        return [
            f"{typed} is not a variable of this playbook. Did you mean {real}? If it is your own, set {real} too."
            for typed in candidates
            for real in known
            # hostvars has what the user set, without the roles' defaults.
            if alike(typed, real) and real not in variables["hostvars"][variables["inventory_hostname"]]
        ]
