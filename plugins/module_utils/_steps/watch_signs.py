# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a watched server may have taken memory. The keeper asks often, so this asks no driver."""

from __future__ import annotations

from .._record.step_types import ModelsStep, WatchStep
from .._servers.recognise import kind_of
from .._system import clock, processes

# A server that loads into its own process gives no cheap sign of it.
_LOOK_EVERY = 10.0
_ASK_EVERY = 5.0


def suspects(step: WatchStep) -> set[int]:
    """The server's processes, if they could hold more than they did and that has not been noted yet."""
    if step.get("noted"):
        return set()
    top, table = processes.Identity.load(step["identity"]), processes.table()
    tops = [top.pid]
    if not processes.alive(top):  # started anew, perhaps by its socket
        later = [process.pid for process in table.values() if process.started > step["since"]]
        tops = [pid for pid in later if kind_of(pid) == step["server"]]
    family = processes.descendants(tops, table)
    if step["in_children"] and family <= set(step["pids"]):
        return set()
    return family


def worth_a_look(step: WatchStep) -> bool:
    due = step["in_children"] or clock.now() >= step["looked"] + _LOOK_EVERY
    return due and bool(suspects(step))


def worth_asking(step: ModelsStep, asked: float) -> bool:
    """Whether an unloaded server, last asked at that time, may have loaded a model since."""
    stored = step["servers"][0]["identity"]
    if "returned_at" in step:
        return True
    if step.get("in_children") and stored and processes.alive(processes.Identity.load(stored)):
        return len(processes.family([stored[1]])) > 1
    return clock.now() >= asked + _ASK_EVERY
