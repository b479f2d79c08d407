# SPDX-License-Identifier: GPL-3.0-or-later
"""The command `gpulease`. It turns arguments into a playbook and its variables, and the result into an exit status."""
