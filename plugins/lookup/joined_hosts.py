# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Wait for hosts to join a dynamic inventory."""

from __future__ import annotations

DOCUMENTATION = r"""
name: joined_hosts
short_description: Internal. Wait for hosts to join a dynamic inventory
description:
  - B(Internal.) The monitor role uses it to follow a cluster that is growing, and it can change in any release.
  - Reads the play's inventory sources again and again, until a host that is not in O(known) matches the pattern.
    It obeys C(--limit). Follow it with C(meta=refresh_inventory), so that the play sees the new hosts too.
author: gpulease contributors (@gpulease)
options:
  _terms:
    description: Host patterns.
    type: list
    elements: str
    required: true
  known:
    description:
      - The hosts that are not new, each name with its C(ray_node_id), or with an empty string if it has none.
      - A host whose id has changed has been restarted, and is new.
    type: dict
    default: {}
  timeout:
    description: How long to wait, such as V(90) or V(5m). A source that still cannot be read by then is an error.
    type: raw
    default: 60s
"""

EXAMPLES = r"""
- name: Wait up to five minutes for the first GPU node
  ansible.builtin.set_fact:
    joined: "{{ query('gpulease.core.joined_hosts', 'ray_gpu', timeout='5m') }}"
"""

RETURN = r"""
_list:
  description: The names of the new hosts. Empty if none joined in time.
  type: list
  elements: str
"""

import time
from typing import Any

from ansible.errors import AnsibleLookupError
from ansible.inventory.manager import InventoryManager
from ansible.plugins.lookup import LookupBase

from ..module_utils._system.errors import Failure
from ..module_utils._system.quantities import parse_duration

POLL_SECONDS = 2.0


class LookupModule(LookupBase):  # type: ignore[misc]
    def run(self, terms: list[str], variables: dict[str, Any], **options: Any) -> list[str]:
        self.set_options(var_options=variables, direct=options)
        known = self.get_option("known")
        try:
            deadline = time.monotonic() + parse_duration(self.get_option("timeout"), "timeout")
        except Failure as failure:
            raise AnsibleLookupError(failure.msg) from None
        while True:
            hosts = self._read(terms, variables)
            joined = [name for name, node_id in (hosts or {}).items() if known.get(name) != node_id]
            left = deadline - time.monotonic()
            if hosts is None and left <= 0:
                raise AnsibleLookupError("The inventory can no longer be read; see the error above.")
            if joined or left <= 0:
                return joined
            time.sleep(min(POLL_SECONDS, left))

    def _read(self, patterns: list[str], variables: dict[str, Any]) -> dict[str, str] | None:
        try:
            inventory = InventoryManager(self._loader, list(variables["ansible_inventory_sources"]), cache=False)
        except SystemExit:  # the ray plugin's refusal; the dashboard may be back in a moment
            return None
        inventory.subset(variables.get("ansible_limit"))
        return {host.name: host.vars.get("ray_node_id", "") for host in inventory.get_hosts(patterns)}
