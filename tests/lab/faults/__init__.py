# SPDX-License-Identifier: GPL-3.0-or-later
"""Crashes and faults, injected from outside into the real modules and daemons on a lab host."""
