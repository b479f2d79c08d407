#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Fail with a reason. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: fail_with
short_description: Internal. Fail with a reason that programs can read
version_added: 0.1.0
description:
  - B(Internal.) It is there for this collection's roles and playbooks. Its name keeps working, but do not build on it.
  - Like M(ansible.builtin.fail), but the result has a C(reason), as this collection's other failures do.
  - The roles use it to fail again after they have cleaned up. It runs on the controller.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: It fails in check mode too.
    support: full
  diff_mode:
    description: It changes nothing.
    support: N/A
options:
  reason:
    description: The reason.
    type: str
    required: true
  msg:
    description: What went wrong, and what to do.
    type: str
    required: true
  details:
    description: More keys for the result.
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Pass the failure on
  gpulease.core.fail_with:
    reason: "{{ ansible_failed_result.reason }}"
    msg: "{{ ansible_failed_result.msg }}"
"""

RETURN = r"""
reason:
  description: As given.
  returned: always
  type: str
  sample: job_failed
"""
