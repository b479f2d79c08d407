# SPDX-License-Identifier: GPL-3.0-or-later
"""Makes the host's code importable as `.product`, with no Ansible, and in a copy that has lost its links."""

from . import REPO

__path__ = [str(REPO / "plugins/module_utils")]
