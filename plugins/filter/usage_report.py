# SPDX-License-Identifier: GPL-3.0-or-later
"""Recorded usage as one HTML page."""

from __future__ import annotations

DOCUMENTATION = r"""
name: usage_report
short_description: Recorded usage as one HTML page
version_added: 0.1.0
description:
  - Makes a page with a fleet table and charts for each device. It needs no network, and follows the reader's light or
    dark theme. A run that several hosts return is shown once.
author: gpulease contributors (@gpulease)
options:
  _input:
    description:
      - The results of M(gpulease.core.gpu_usage_info), by host name.
      - A result with no runs is listed as missing, with its C(msg).
    type: dict
    required: true
  title:
    description: The page's heading.
    type: str
    default: GPU usage
"""

EXAMPLES = r"""
- name: Read the last run
  gpulease.core.gpu_usage_info:
  register: usage

- name: Write this host's report
  ansible.builtin.copy:
    content: "{{ {inventory_hostname: usage} | gpulease.core.usage_report(title='Last night') }}"
    dest: "/srv/reports/{{ inventory_hostname }}.html"
    mode: "0644"
  delegate_to: localhost
"""

RETURN = r"""
_value:
  description: The page.
  type: str
"""

from collections.abc import Callable, Mapping
from typing import Any

from ansible.errors import AnsibleFilterError

from ..plugin_utils._report import render


def usage_report(results: Any, title: str = "GPU usage") -> str:
    if not isinstance(results, Mapping) or not all(isinstance(result, Mapping) for result in results.values()):
        raise AnsibleFilterError("usage_report takes the results of gpu_usage_info, by host name.")
    return render(results, str(title))


class FilterModule:
    def filters(self) -> dict[str, Callable[..., str]]:
        return {"usage_report": usage_report}
