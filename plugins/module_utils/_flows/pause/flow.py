# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause: find the servers, plan the least disruption that will do, pause, and measure."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ..._lease.account import Account
from ..._probe.model import Snapshot
from ..._probe.snapshot import snapshot
from ..._record import views
from ..._record.lease import Lease, same_step
from ..._record.step_types import PauseStep
from ..._system.text import listed
from .. import leasing, options
from ..call import Call, Options
from . import arguments, protecting, refusals, report, restore, shared, steps
from .arguments import Settings
from .carry_out import CarryOut
from .plan import Move, Verdict
from .situation import Situation
from .target import OWN_WORK, Target

OPTIONS: Options = {
    "state": {"type": "str", "default": "paused", "choices": ["paused", "restored"]},
    "need": {"type": "raw"},
    "servers": {"type": "raw"},
    "protect": {"type": "raw"},
    "method": {"type": "str", "default": "auto", "choices": ["auto", "unload", "stop"]},
    "exclusive": {"type": "bool", "default": False},
    "drain_timeout": {"type": "raw", "default": "2m"},
    "grace": {"type": "raw", "default": "30s"},
    "health_timeout": {"type": "raw", "default": "10m"},
}


def run(call: Call) -> None:
    settings = arguments.parse(call.params)
    call.result.update(paused=[], left=[], restored=[])
    with leasing.enter(call) as account:
        if call.params["state"] == "restored":
            restore.run(call, account, settings)
        else:
            pause(call, account, settings)


def pause(call: Call, account: Account, settings: Settings) -> None:
    _Pausing(call, Situation(account, settings, _look(call, account, settings), call.warnings)).run()


def report_earlier(call: Call, lease: Lease) -> None:
    """For a call that pauses nothing more."""
    call.result["paused"] = [report.entry(step, lease.devices, already=True) for step in lease.pauses]
    call.summary += [views.pause_line(lease, step, "still paused") for step in lease.pauses]


def _look(call: Call, account: Account, settings: Settings) -> Snapshot:
    """The devices, once no server that concerns us is on its way back."""
    account.make_ready()
    lease = account.open_lease
    # A call that died in mid-stop left something neither up nor down. It is put back, and then looked at anew.
    if lease and not call.check_mode and (cut_short := [s for s in lease.pauses if s["state"] == "stopping"]):
        call.changed = True
        account.restore(lease, cut_short)
    while True:
        seen = snapshot(options.devices(call.params, account.lease))
        ids = [device.id for device in seen.devices]
        nearby = [*ids, *(device.id for device in seen.siblings)]
        if not account.make_ready(ids, partial(shared.concerns_us, settings, nearby)):
            return seen


class _Pausing:
    def __init__(self, call: Call, now: Situation) -> None:
        self.call, self.now, self.account, self.settings = call, now, now.account, now.settings

    def run(self) -> None:
        now = self.now
        call, first = self.call, now.plan()
        if first.moves is None:  # pages that lingered before are counted on only where nothing else will do
            now.need.doubted.clear()
            first = now.plan()
        for key, verdict in first.verdicts.items():
            if verdict != Verdict():
                call.warnings += report.problems(now.targets[key], verdict)
        refusals.require_contexts(call, now, first, refusals.NOTHING_DONE)
        if first.moves is None:
            raise refusals.too_little(call, now, first, refusals.NOTHING_DONE)
        refusals.require_share(now, first.moves)
        if first.moves:
            call.warnings += protecting.unmatched(self.settings.protect, now.seen)
        if call.check_mode:
            self._predict(first.moves)
            return
        if first.moves or now.copies:
            CarryOut(call, now).run(first.moves)
        elif self.account.open_lease:
            self.account.acquire(now.ids)
        lease = self.account.lease
        if lease and self.settings.exclusive and not all(step.get("exclusive") for step in lease.pauses):
            for step in lease.pauses:  # those of earlier calls
                step["exclusive"] = True
            lease.save()
        self._report(lease.pauses if lease else [], now.need.room(now.devices), predicted=False, unsure={})

    def _predict(self, moves: list[Move]) -> None:
        now = self.now
        self.call.changed |= bool(moves or now.copies)
        moved = {move.target.key for move in moves}
        pauses = [*(step for step in now.earlier if step["target"] not in moved), *now.copies]
        room = now.need.room(now.devices)
        for move in moves:
            pauses += steps.Steps(self.settings, now.devices).rehearse(move)
            room = {key: size + move.target.memory.get(key, 0) for key, size in room.items()}
        if blind := [move.target.label for move in moves if move.target.blind]:
            self.call.warnings.append(f"What {listed(blind)} frees shows only once it is stopped.")
        unsure = {key: size for key, size in now.hidden.items() if any(key in move.target.may_hold for move in moves)}
        self._report(pauses, room, predicted=bool(moves), unsure=unsure)
        self.call.summary += report.trial_lines(now.devices, unsure, moves, self.settings.exclusive)

    def _report(
        self, pauses: list[PauseStep], room: dict[str, int], predicted: bool, unsure: Mapping[str, int]
    ) -> None:
        now = self.now
        call, verdicts = self.call, now.plan().verdicts
        for step in pauses:
            item = report.entry(step, now.ids, already=self._is_earlier(step))
            call.result["paused"].append(item)
            call.summary.append(report.paused_line(item, step, call.check_mode))
            if step["kind"] == "process" and not item["already"]:
                call.warnings += [f"{item['name']}: {note}." for note in step["launch"]["notes"]]
        put_back = now.put_back - {step["target"] for step in pauses}  # but for those that would not come back
        for key in sorted(put_back):
            freed = sum(now.tried.get(key, {}).get(device_id, 0) for device_id in now.ids)
            call.summary.append(report.put_back_line(now.targets[key].label, freed))
        if not pauses:
            call.summary.append("Nothing needs to be paused.")
        # One that runs although an earlier call stopped it is left too.
        paused = {step["target"] for step in pauses if step["kind"] == "models" or not self._is_earlier(step)}
        paused |= {key for key, done in now.done.items() if done.way == "stop" and not now.targets[key].commands}
        left = [target for target in now.targets.values() if target.key not in paused | put_back]
        for target in left:
            verdict = verdicts[target.key]
            item = report.left_entry(target, verdict, now.ids, is_next=not target.may_hold.isdisjoint(unsure))
            call.result["left"].append(item)
            call.summary.append(report.left_line(item))
            is_theirs = self.settings.exclusive and target.key in now.others_have
            if is_theirs or (verdict.why and not verdict.way and not verdict.emptied):
                call.warnings.append(report.left_line(item))
        hinted = {} if self.settings.need or self.settings.restricted else refusals.listening_holders(now)
        for holder in now.seen.holders:
            if item_for_it := hinted.get(holder.pid):
                call.summary.append(f"Left {holder.describe(now.ids)}: {report.unknown_server(item_for_it)}.")
        if line := report.room_line(now.devices, room, now.need.by_device, predicted, unsure):
            call.summary.append(line)
        call.summary += report.room_notes(now.seen, now.need)
        for target in left:
            is_tended = target.excluded == OWN_WORK or target.key in now.others_have
            if target.servers and target.could_use and not is_tended:
                self._watch(target)

    def _is_earlier(self, step: PauseStep) -> bool:
        return any(same_step(step, old) for old in self.now.earlier)

    def _watch(self, target: Target) -> None:
        """For a server that is up and loads on demand: warn if it is idle, and have the receipt say if it loads."""
        server = next(one for one in target.servers if one.api.reloads())
        idle = len(server.pids) == 1 if server.api.LOADS_IN_CHILDREN else not (target.memory or target.may_hold)
        if idle and not target.excluded and not self.settings.exclusive:
            risk = "A client can make it load a model at any time. Set exclusive to keep it down."
            self.call.warnings.append(f"{target.label} is idle and was left up. {risk}")
        lease = None if self.call.check_mode else self.account.open_lease
        if lease and all(step["watched"] != target.key for step in lease.watches):
            lease.add(steps.watch(target, server, lease.devices))
