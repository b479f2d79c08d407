# SPDX-License-Identifier: GPL-3.0-or-later
"""A run that follows another takes over those of its pauses that it needs, and would have been allowed to make."""

from __future__ import annotations

from functools import partial

from ..._lease import restore
from ..._lease.account import Account
from ..._probe.snapshot import snapshot
from ..._record import returns
from ..._record.lease import Lease
from ..._record.step_types import PauseStep
from . import contexts, measure, shared, steps
from .act import Actor
from .arguments import Settings
from .need import Need


def take_over(account: Account, lease: Lease, settings: Settings) -> None:
    """Under the lock. Each step is written to `lease` before the other lets go of it, so one of them always owes it."""
    for giver in (one for one in account.offered if one.reload() and one.is_offered):
        if fit := [step for step in giver.pauses if _may_have(giver, step, settings)]:
            seen = snapshot(lease.devices)
            devices, need = measure.obtainable(seen), Need(settings.need, seen, lease)
            has_room = need.met(devices) and not settings.exclusive and not contexts.single(seen)
            spare, fold = need.spare(devices) if has_room else None, partial(measure.folded, seen=seen)
            actor = Actor(lease, account.others, steps.Steps(settings, devices), account.warnings)
            needed = shared.needed({giver.name: fit}, lease.pauses, [], lease.devices, spare, settings.exclusive, fold)
            if needed:
                lease.mark("paused")
            for step in needed:
                actor.write(step)
            lease.save()
            restore.leave_to_heirs(account.store, giver, giver.pauses)


def _may_have(giver: Lease, step: PauseStep, settings: Settings) -> bool:
    if step["state"] != "paused" or returns.is_up(returns.of(giver, step)):
        return False
    is_named = not settings.restricted or any(entry.matches(step["names"]) for entry in settings.servers)
    is_stop_refused = settings.method == "unload" and step["kind"] != "models"
    return is_named and not is_stop_refused and not any(entry.matches(step["names"]) for entry in settings.protect)
