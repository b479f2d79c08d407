#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Check how a playbook was called. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: check_call
short_description: Internal. Check how a playbook was called
version_added: 0.2.0
description:
  - B(Internal.) It is there for this collection's roles and playbooks. Its name keeps working, but do not build on it.
  - Refuses a misspelt variable, a value that the playbook's role does not take, several hosts that were not named, and
    a C(gpulease_result_file) that cannot be written. It runs on the controller.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: It does the same in check mode.
    support: full
  diff_mode:
    description: It changes nothing on the host.
    support: N/A
options:
  playbook:
    description: The playbook's name, such as V(train).
    type: str
    required: true
  changes_hosts:
    description: Whether several hosts must be named.
    type: bool
    default: true
"""

EXAMPLES = r"""
- name: Check the call
  gpulease.core.check_call:
    playbook: clear
"""

RETURN = r"""
reason:
  description: Why the call is refused.
  returned: failure
  type: str
  sample: bad_argument
"""
