#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Report devices, holders, leases and receipts."""

from __future__ import annotations

DOCUMENTATION = r"""
module: gpu_info
short_description: Report accelerators, who holds their memory, leases and receipts
version_added: 0.1.0
description:
  - Reads NVIDIA, AMD, Ascend and Intel devices, and traces each holder to its unit, container or process.
  - What is unknown is null, never zero. A broken driver fails with C(probe_failed); a host with no accelerator is fine.
  - Root also sees other users' leases and receipts.
author: gpulease contributors (@gpulease)
extends_documentation_fragment:
  - gpulease.core._common
attributes:
  check_mode:
    description: It changes nothing.
    support: full
  diff_mode:
    description: It changes nothing.
    support: N/A
"""

EXAMPLES = r"""
- name: Look at the host
  gpulease.core.gpu_info:
  register: gpus

- name: Show it
  ansible.builtin.debug:
    msg: "{{ gpus.summary }}"
"""

RETURN = r"""
devices:
  description:
    - Each has C(index), C(id), C(vendor), C(name), C(unified), C(total_bytes), C(used_bytes) and C(free_bytes),
      and its PCI address, nodes and sensors.
    - On unified memory, C(free_bytes) is what a new job could take, which can be less than total minus used.
  returned: always
  type: list
  elements: dict
holders:
  description:
    - Each has C(pid), C(user), C(name), C(used_bytes), C(used_bytes_by_device), C(devices) and C(owner).
    - The owner's C(kind) is V(system_unit), V(user_unit), V(container), V(kubernetes), V(slurm) or V(process).
    - A lease's job or hold also has C(lease), with its C(name), C(owner), C(kind) and C(expires_at).
  returned: always
  type: list
  elements: dict
leases:
  description:
    - Each has C(id), C(name), C(owner), C(devices), C(state), C(keeper_running), C(job), C(hold) and C(steps).
    - A step that could not be undone has an C(error). A record that cannot be read has the state V(unreadable).
  returned: always
  type: list
  elements: dict
receipts:
  description: Of the last ten leases that have ended, the newest first.
  returned: always
  type: list
  elements: dict
complete:
  description: False if some holders may be missing, as without root.
  returned: always
  type: bool
gaps:
  description: What could not be seen, and why.
  returned: always
  type: list
  elements: str
summary:
  description: A few lines for a person.
  returned: always
  type: str
"""

from ..module_utils._ansible.module import run_module
from ..module_utils._flows import info


def main() -> None:
    run_module(info.run, info.OPTIONS)


if __name__ == "__main__":
    main()
