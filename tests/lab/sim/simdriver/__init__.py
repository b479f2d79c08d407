# SPDX-License-Identifier: GPL-3.0-or-later
"""The simulated driver: one root daemon per lab host, and what it installs at boot."""
