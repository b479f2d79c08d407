# SPDX-License-Identifier: GPL-3.0-or-later
"""Here, beside the playbooks, Ansible loads this callback unasked. In plugins/callback it would have to be enabled."""

from __future__ import annotations

from ansible_collections.gpulease.core.plugins.plugin_utils._observer import Observer


class CallbackModule(Observer):
    pass
