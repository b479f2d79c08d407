# SPDX-License-Identifier: GPL-3.0-or-later
"""How a process shows that it is a lease's work."""

from __future__ import annotations

from .._system import processes

# In the environment of all our work: the id of its job or hold. It finds what a job left, and has clearing spare it.
MARKER = "GPULEASE_ID"


def marker_of(pid: int) -> str | None:
    """The id of the job or hold that a process says it belongs to."""
    return (processes.environment(pid) or {}).get(MARKER)
