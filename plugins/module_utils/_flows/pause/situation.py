# SPDX-License-Identifier: GPL-3.0-or-later
"""How things stand in one call: the devices, the targets, and what has been done to them so far."""

from __future__ import annotations

from functools import partial

from ..._lease.account import Account
from ..._probe.model import Snapshot
from ..._probe.snapshot import snapshot
from ..._servers.recognise import top_of
from .. import sharing
from . import contexts, measure, shared, survey, trial
from .arguments import Entry, Settings
from .examine import examine
from .need import Need, newcomers
from .plan import Done, Facts, Plan, is_stopped, plan
from .target import Target


class Situation:
    def __init__(self, account: Account, settings: Settings, seen: Snapshot, warnings: list[str]) -> None:
        """Gathers the facts."""
        self.account, self.settings, self.seen = account, settings, seen
        self.devices, self.ids = measure.obtainable(seen), [device.id for device in seen.devices]
        lease = account.open_lease
        if not lease or lease.record["exclusive"]:
            account.require_unclaimed(self.ids)
        sharing.admit(account, self.devices, settings.need)
        by_hand = newcomers(lease, seen)[0] if lease and settings.by_hand else []
        if servers := {top[0] for holder in by_hand if (top := top_of(holder.pid))}:
            protect = [*settings.protect, *(Entry("pid", str(pid)) for pid in servers)]
            settings = self.settings = settings._replace(protect=protect)
        self.need = Need(settings.need, seen, lease, by_hand)
        self.hidden = self.need.hidden(seen)
        self.earlier = lease.pauses if lease else []
        self.others_have: set[str] = set()  # the keys of those that another account has paused
        names = [step["names"] for one in account.leases for step in one.pauses]
        targets = trial.with_guesses(survey.find(settings, seen, self.hidden, names, warnings), seen)
        spare = None
        if self.need.met(self.devices) and not settings.exclusive and not contexts.single(seen):
            spare = self.need.spare(self.devices)
        else:
            targets = self._examined(targets)
        theirs = {other.name: other.pauses for other in account.others if other.same_boot}
        fold = partial(measure.folded, seen=seen)
        self.copies = shared.needed(theirs, self.earlier, targets, self.ids, spare, settings.exclusive, fold)
        self.targets = {target.key: target for target in targets}
        self.done: dict[str, Done] = {}
        self.tried: dict[str, dict[str, int]] = {}  # by key, what came free where the driver did not say
        self.put_back: set[str] = set()

    def facts(self) -> Facts:
        unloaded = {step["target"] for step in (*self.earlier, *self.copies) if step["kind"] == "models"}
        attainable = all(self.need.by_device.get(one.id, 0) <= (one.total_bytes or 0) for one in self.devices)
        short = self.need.short(self.devices)
        return Facts(list(self.targets.values()), self.ids, short, unloaded, self.done, attainable, self.hidden)

    def plan(self) -> Plan:
        return plan(self.facts(), self.settings)

    def look_again(self) -> None:
        self.seen = snapshot(self.ids)
        self.devices = measure.obtainable(self.seen)

    def suspect_again(self, anew: bool) -> None:
        """After a look. Unless `anew`, the suspects only get fewer: what we have freed can still be draining."""
        self.hidden, facts, targets = self.need.hidden(self.seen), self.facts(), []
        for target in self.targets.values():
            if not is_stopped(target, facts) and (target.may_hold or anew):
                target = measure.measured(
                    target, self.seen, self.hidden if anew else target.may_hold & set(self.hidden)
                )
            targets.append(target)
        if anew:
            targets = self._examined(trial.with_guesses(targets, self.seen))
        self.targets = {target.key: target for target in targets}

    def _examined(self, targets: list[Target]) -> list[Target]:
        targets = examine(targets, self.settings, self.devices)
        whys = sharing.paused_by_others(self.account, {one.key: one.pids for one in targets if one.answers is not None})
        self.others_have.update(whys)
        return [one._replace(excluded=whys[one.key], answers=None) if one.key in whys else one for one in targets]
