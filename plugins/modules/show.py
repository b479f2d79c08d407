#!/usr/bin/python
# SPDX-License-Identifier: GPL-3.0-or-later
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Show a summary as lines. The action plugin of this name does the work."""

from __future__ import annotations

DOCUMENTATION = r"""
module: show
short_description: Internal. Show a summary as lines
version_added: 0.2.0
description:
  - B(Internal.) It is there for this collection's roles and playbooks. Its name keeps working, but do not build on it.
  - Like M(ansible.builtin.debug), but a text of several lines stays readable where results are printed as JSON.
author: gpulease contributors (@gpulease)
attributes:
  check_mode:
    description: It does the same in check mode.
    support: full
  diff_mode:
    description: It changes nothing on the host.
    support: N/A
options:
  registered_as:
    description: The variable that holds a module's result, whose C(summary) is shown.
    type: str
  msg:
    description: A text to show instead.
    type: str
  answer:
    description: Whether it is what was asked for. P(gpulease.core.brief#callback) prints the rest on standard error.
    type: bool
    default: true
  of_play:
    description: Whether it is about all hosts, and so has no host's name before it.
    type: bool
    default: false
  outcomes:
    description: For the playbook's result file, the C(reason) and C(msg) of hosts that stay in the play when they fail.
    type: dict
    default: {}
"""

EXAMPLES = r"""
- name: Summary
  gpulease.core.show:
    registered_as: clear_result
"""

RETURN = r"""
msg:
  description: The text.
  returned: always
  type: str
  sample: Nothing was paused.
"""
