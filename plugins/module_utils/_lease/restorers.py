# SPDX-License-Identifier: GPL-3.0-or-later
"""Who is bringing a service back right now. They do it without the lock, so others keep out of their way."""

from __future__ import annotations

import os
from collections.abc import Callable

from .._record.lease import Lease
from .._record.step_types import PauseStep
from .._record.store import LOCK_TIMEOUT, Store
from .._system import clock, processes
from .._system.errors import Failure

Matters = Callable[[Lease, PauseStep], bool]


def is_under_way(step: PauseStep) -> bool:
    """Whether another live process is at it."""
    if "restorer" not in step:
        return False
    who = processes.Identity.load(step["restorer"]["identity"])
    return who.pid != os.getpid() and processes.alive(who) and clock.now() < step["restorer"]["until"]


def outwait(store: Store, matters: Matters) -> bool:
    """Under the lock, which it lets go meanwhile: wait for the restores that matter.

    True if there was one, and then every lease must be read again.
    """
    deadline, waited = clock.now() + LOCK_TIMEOUT, False
    while found := _first(store, matters):
        lease, step = found
        if clock.now() >= deadline:  # stuck leases can take turns for ever
            advice = f"Wait for it, or give up on it with restore_forget={step['label']}."
            raise Failure("busy", f"The lease {lease.name!r} is still bringing back {step['label']}. {advice}")
        with store.unlocked():
            _await_end(lease, step)
        waited = True
    return waited


def _first(store: Store, matters: Matters) -> tuple[Lease, PauseStep] | None:
    for lease in store.leases():
        for step in lease.pauses:
            if is_under_way(step) and matters(lease, step):
                return lease, step
    return None


def _await_end(lease: Lease, step: PauseStep) -> None:
    restorer = step["restorer"]

    def over() -> bool:
        lease.reload()
        current = lease.find(step)
        return current is None or current.get("restorer") != restorer or not is_under_way(current)

    clock.wait_for(over, restorer["until"] - clock.now())
