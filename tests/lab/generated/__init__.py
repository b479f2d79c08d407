# SPDX-License-Identifier: GPL-3.0-or-later
"""Borrows on hosts that are composed at random from parts. See README.md."""
