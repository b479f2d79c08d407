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
  - It only warns of another word for a real one, such as C(train_gpus), and of a slip that release 0.1.0 let pass.
  - The real ones are those in the argument specs of the playbook and of its role.
author: gpulease contributors (@gpulease)
options:
  _terms:
    description: Playbooks, such as V(train).
    type: list
    elements: str
    required: true
  refuse:
    description: With V(false), the terms are roles in someone's own playbook. It then only warns, and returns nothing.
    type: bool
    default: true
    version_added: 0.2.0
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

from typing import Any

from ansible.plugins.lookup import LookupBase
from ansible.utils.display import Display

from ..plugin_utils._notes import Standing
from ..plugin_utils._variables import check


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[str], variables: dict[str, Any], refuse: bool = True, **_options: Any) -> list[str]:
        refusals = []
        for playbook in terms:
            refused, warnings = check(playbook, variables, only_role=not refuse)
            refusals += refused
            is_said = Standing(variables["inventory_hostname"]).read().get("playbook") == playbook  # by check_call
            for warning in [] if is_said else warnings:
                Display().warning(warning)
        return refusals
