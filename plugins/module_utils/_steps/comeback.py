# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether systemd or an engine is about to start a server that we did not stop."""

from __future__ import annotations

import re

from .._record.step_types import ModelsStep
from .._system.systemd import Manager
from . import inside


def is_expected(step: ModelsStep, rebooted: bool) -> bool:
    """Raises a Failure if its manager cannot be asked."""
    if unit := re.fullmatch(r"unit:(None|\d+):(.+)", step["target"]):
        manager = Manager(None if unit[1] == "None" else int(unit[1]))
        facts = manager.show(unit[2], "ActiveState", "SubState", "Job")
        # One that runs with no server in it yet has a script that is on its way there.
        under_way = facts.get("ActiveState") in ("activating", "deactivating") or facts.get("SubState") == "running"
        return under_way or facts.get("Job", "") not in ("", "0")
    inspected = inside.current(step["container"]) if step["container"] else None
    if inspected is None:
        return False
    policy = ((inspected.get("HostConfig") or {}).get("RestartPolicy") or {}).get("Name")
    state = inspected["State"]
    return bool(state["Running"] or state.get("Restarting") or (rebooted and policy in ("always", "unless-stopped")))
