# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause: find the servers, plan the least disruption that will do, pause, and measure."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial

from ..._lease.account import Account
from ..._probe.model import Snapshot
from ..._probe.snapshot import snapshot
from ..._record.lease import Lease, same_step
from ..._record.marker import marker_of
from ..._record.step_types import PauseStep
from ..._steps import recorder
from ..._system import clock
from ..._system.errors import Failure, explain
from ..._system.text import listed
from .. import leasing, options
from ..call import Call, Options
from . import arguments, contexts, hints, measure, protecting, report, restore, shared, steps, survey, trial
from .act import Actor
from .arguments import Settings
from .examine import examine
from .need import Need
from .plan import Done, Facts, Move, Plan, Verdict, is_stopped, plan
from .target import OWN_WORK, Target

_LAST_CHANCE = 2.0
_WORTH_A_HINT = 512 << 20
_MOST_HINTS = 8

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
            _Pausing(call, account, settings, _look(call, account, settings)).run()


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
        if not account.make_ready(
            ids, partial(shared.concerns_us, settings, [*ids, *(one.id for one in seen.siblings)])
        ):
            return seen


def _suspected(target: Target, hidden: Mapping[str, int]) -> Target:
    """Only of what our own work does not explain."""
    return target._replace(may_hold=target.may_hold.intersection(hidden))


class _Pausing:
    def __init__(self, call: Call, account: Account, settings: Settings, seen: Snapshot) -> None:
        """Gathers the facts."""
        self.call, self.account, self.settings, self.seen = call, account, settings, seen
        self.devices, self.ids = measure.obtainable(seen), [device.id for device in seen.devices]
        lease = account.open_lease
        if not lease or lease.record["exclusive"]:
            account.require_unclaimed(self.ids)
        self.need = Need(settings.need, seen, lease)
        self.earlier = lease.pauses if lease else []
        names = [step["names"] for one in account.leases for step in one.pauses]
        self.hidden = self.need.hidden(seen)
        found = survey.find(settings, seen, names, call.warnings)
        targets = [_suspected(target, self.hidden) for target in trial.with_guesses(found, seen)]
        spare = None
        if self.need.met(self.devices) and not settings.exclusive and not contexts.single(seen):
            spare = self.need.spare(self.devices)
        else:
            targets = examine(targets, settings, self.devices)
        theirs = {other.name: other.pauses for other in account.others if other.same_boot}
        fold = partial(measure.folded, seen=seen)
        self.copies = shared.needed(theirs, self.earlier, targets, self.ids, spare, settings.exclusive, fold)
        self.targets = {target.key: target for target in targets}
        self.done: dict[str, Done] = {}
        self.tried: dict[str, dict[str, int]] = {}  # by key, what came free where the driver did not say
        self.put_back: set[str] = set()

    def run(self) -> None:
        call, first = self.call, self._plan()
        if first.moves is None:  # pages that lingered before are counted on only where nothing else will do
            self.need.doubted.clear()
            first = self._plan()
        for key, verdict in first.verdicts.items():
            if verdict != Verdict():
                call.warnings += report.problems(self.targets[key], verdict)
        self._require_contexts(first, "Nothing was stopped.")
        if first.moves is None:
            raise self._too_little(first, "Nothing was stopped.")
        if first.moves:
            call.warnings += protecting.unmatched(self.settings.protect, self.seen)
        if call.check_mode:
            self._predict(first.moves)
            return
        if first.moves or self.copies:
            self._apply(first.moves)
        elif self.account.open_lease:
            self.account.acquire(self.ids)
        lease = self.account.lease
        if lease and self.settings.exclusive and not all(step.get("exclusive") for step in lease.pauses):
            for step in lease.pauses:  # those of earlier calls
                step["exclusive"] = True
            lease.save()
        self._report(lease.pauses if lease else [], self.need.room(self.devices), predicted=False, unsure={})

    def _facts(self) -> Facts:
        unloaded = {step["target"] for step in (*self.earlier, *self.copies) if step["kind"] == "models"}
        attainable = all(self.need.by_device.get(one.id, 0) <= (one.total_bytes or 0) for one in self.devices)
        short = self.need.short(self.devices)
        return Facts(list(self.targets.values()), self.ids, short, unloaded, self.done, attainable, self.hidden)

    def _plan(self) -> Plan:
        return plan(self._facts(), self.settings)

    def _predict(self, moves: list[Move]) -> None:
        self.call.changed |= bool(moves or self.copies)
        moved = {move.target.key for move in moves}
        pauses = [*(step for step in self.earlier if step["target"] not in moved), *self.copies]
        room = self.need.room(self.devices)
        for move in moves:
            pauses += steps.Steps(self.settings, self.devices).rehearse(move)
            room = {key: size + move.target.memory.get(key, 0) for key, size in room.items()}
        if blind := [move.target.label for move in moves if move.target.blind]:
            self.call.warnings.append(f"What {listed(blind)} frees shows only once it is stopped.")
        unsure = {key: size for key, size in self.hidden.items() if any(key in move.target.may_hold for move in moves)}
        self._report(pauses, room, predicted=bool(moves), unsure=unsure)
        self.call.summary += report.trial_lines(self.devices, unsure, moves, self.settings.exclusive)

    # Act and verify.

    def _apply(self, moves: list[Move]) -> None:
        lease = self.account.acquire(self.ids)
        actor = Actor(lease, self.account.others, steps.Steps(self.settings, self.devices), self.call.warnings)
        try:
            lease.mark("paused")
            for step in self.copies:
                actor.write(step)
                actor.changed = True
            while moves:
                self._make(actor, moves[0])
                moves = self._plan_again(expected=moves[1:])
            if any(device.keeps_freed for device in self.devices):
                self._look_again()
            self._await_contexts()
            self._put_back_futile(lease, actor.taken)
        except Exception as error:
            self._roll_back(lease, actor.taken, error)
            raise
        finally:
            self.call.changed |= actor.changed
        recorder.sample_now(lease)

    def _make(self, actor: Actor, move: Move) -> None:
        """One move, and a measurement."""
        if move.target.may_hold:
            self._try(actor, move)
        else:
            (self._stop if move.way == "stop" else self._unload)(actor, move)

    def _try(self, actor: Actor, move: Move) -> None:
        target, before = move.target, trial.within_reach(move.target, self.devices)
        spare, problem = self.need.spare(measure.now(self.devices)), None

        def enough(freed: dict[str, int]) -> bool:
            all_came = all(self.hidden[key] - freed.get(key, 0) < trial.NOTABLE_BYTES for key in target.may_hold)
            return all_came or all(freed.get(key, 0) + room >= 0 for key, room in spare.items())

        step = actor.stop(move) if move.way == "stop" else None
        if move.way == "unload" and (problem := actor.unload(target)):
            self.call.warnings.append(f"{target.label} could not be unloaded: it {problem}.")
        acted = step or (move.way == "unload" and not problem)
        freed = trial.await_freed(before, actor.patience if acted else 0, enough)
        if move.way == "unload" and freed:
            actor.keep_unloaded(target)
            problem = None
        elif move.way == "unload":
            problem = problem or "freed nothing when it was unloaded"
        self.done[target.key] = Done(move.way, problem)
        if acted or (freed and move.way == "unload"):
            # A stop takes over from an unload, and its step stands for both.
            total, known = self.tried.get(target.key, {}), step["held_bytes"] if step else {}
            total = {key: max(total.get(key, 0) + freed.get(key, 0), known.get(key, 0)) for key in {*freed, *known}}
            self.tried[target.key] = total
            actor.count_measured(target, total)
        self._look_again()
        if step and step["kind"] == "command":
            actor.check_command(step, before, before, drained=True)
        self._suspect_again(anew=False)

    def _suspect_again(self, anew: bool) -> None:
        """After a look. Unless `anew`, the suspects only get fewer: what we have freed can still be draining."""
        self.hidden, facts, targets = self.need.hidden(self.seen), self._facts(), []
        for old in self.targets.values():
            if not is_stopped(old, facts) and (old.may_hold or anew):
                new = _suspected(measure.measured(old, self.seen), self.hidden)
                old = new if anew else new._replace(may_hold=new.may_hold & old.may_hold)
            targets.append(old)
        self.targets = {one.key: one for one in (examine(targets, self.settings, self.devices) if anew else targets)}

    def _was_mistaken_for_another(self, target: Target) -> bool:
        """After its stop: the driver still lists the memory, so that was a host's pid which it had by chance."""
        is_foreign = self.seen.contained or any(holder.identity is None for holder in self.seen.holders)
        self._look_again()
        listed_still = sum(holder.bytes_on(self.ids) for holder in self.seen.holders if not holder.identity)
        return is_foreign and listed_still >= target.bytes_on(self.ids) / 2 > 0

    def _stop(self, actor: Actor, move: Move) -> None:
        step, before = actor.stop(move), self.devices
        self.done[move.target.key] = Done("stop")
        if step is None:
            self._look_again()
            return
        drained, self.devices = actor.settle(move, before, self.need.met)
        if step["kind"] == "command":
            actor.check_command(step, before, self.devices, drained)
        if not drained and self._was_mistaken_for_another(move.target):
            self.tried[move.target.key] = trial.notably_freed(before, self.devices)
            actor.count_measured(move.target, self.tried[move.target.key])
            self._suspect_again(anew=True)
        elif not drained and step["how"] == "stopped":
            self.call.warnings.append(f"{move.target.label} has stopped, but most of its memory is still in use.")

    def _unload(self, actor: Actor, move: Move) -> None:
        target = move.target
        problem = actor.unload(target)
        if not problem and not actor.settle(move, self.devices, self.need.met)[0]:
            problem = "kept its memory when it was unloaded"
        self._look_again()
        self.targets[target.key] = measure.measured(target, self.seen)._replace(may_hold=frozenset())
        if problem and target.bytes_on(self.ids) and not self.targets[target.key].bytes_on(self.ids):
            self.call.warnings.append(f"{target.label} {problem} while it was unloaded, but its memory is free.")
            actor.keep_unloaded(target)
            problem = None
        self.done[target.key] = Done("unload", problem)
        if problem:
            self.call.warnings.append(f"{target.label} could not be unloaded: it {problem}.")
        else:
            actor.count_freed(self.targets[target.key])

    def _plan_again(self, expected: list[Move]) -> list[Move]:
        rest = self._plan()
        foreseen = {move.target.key for move in expected}
        if self.settings.need and (rest.moves is None or any(move.target.key not in foreseen for move in rest.moves)):
            # It fell short. The last of the memory may be a moment away, and is cheaper than another step.
            measure.until(self.devices, self.need.met, _LAST_CHANCE)
            self._look_again()
            rest = self._plan()
        if rest.moves is None:
            raise self._too_little(rest, "Everything was put back.")
        return rest.moves

    def _look_again(self) -> None:
        self.seen = snapshot(self.ids)
        self.devices = measure.obtainable(self.seen)

    def _await_contexts(self) -> None:
        def are_gone() -> bool:
            self._look_again()
            return not contexts.others(self.seen, self.need.own_pids)

        if contexts.single(self.seen) and not clock.wait_for(are_gone, _LAST_CHANCE):
            self._require_contexts(self._plan(), "Everything was put back.", may_pause=False)

    def _require_contexts(self, planned: Plan, outcome: str, may_pause: bool = True) -> None:
        targets = [one for one in self.targets.values() if may_pause and planned.verdicts[one.key].way]
        going = {holder.pid for holder in self.seen.holders if any(measure.belongs(holder, one) for one in targets)}
        if left := contexts.others(self.seen, going | self.need.own_pids):
            hinted = {pid: report.unknown_server(item) for pid, item in self._listening_holders().items()}
            raise contexts.refusal(left, self.seen, {**hinted, **self._list_left(planned)}, outcome)

    def _put_back_futile(self, lease: Lease, taken: list[PauseStep]) -> None:
        """What freed nothing, now that the need is met without it. That is an act too, so measure again after it."""
        failed = {key for key, done in self.done.items() if done.problem}
        futile: list[PauseStep] = [step for step in taken if step["kind"] == "models" and step["target"] in failed]
        if self.settings.need and not self.settings.exclusive:
            futile += [step for step in taken if step["kind"] == "command" and not any(step["held_bytes"].values())]
        if self.tried and not self.settings.exclusive:
            older = {step["target"] for step in (*self.earlier, *self.copies)}
            paused = [self.targets[key] for key in self.done if key not in older]
            tried = {key: freed for key, freed in self.tried.items() if key not in older}
            self.put_back = trial.needless(paused, tried, self.ids, self.need.spare(self.devices))
            futile = [step for step in taken if step in futile or step["target"] in self.put_back]
        if not futile:
            return
        try:
            self.call.result["restored"] = self.account.restore(lease, futile)
        except Failure as failure:
            self.call.warnings.append(failure.msg)
        self._look_again()
        if self.need.short(self.devices):
            raise self._too_little(self._plan(), "Everything was put back.")

    def _roll_back(self, lease: Lease, taken: list[PauseStep], cause: Exception) -> None:
        try:
            self.call.result["restored"] = self.account.restore(lease, taken)
        except Failure as failure:
            cause_text = explain(cause).replace("Everything was put back. ", "")
            raise Failure(failure.reason, f"{cause_text}\n{failure.msg}", **failure.details) from cause

    # Report.

    def _too_little(self, failed: Plan, outcome: str) -> Failure:
        room, going = (
            self.need.room(self.devices),
            [one for one in self.targets.values() if failed.verdicts[one.key].way],
        )
        hoped = {key: size for key, size in self.hidden.items() if any(key in one.may_hold for one in going)}
        most = {key: room.get(key, 0) + sum(one.memory.get(key, 0) for one in going) for key in self.need.by_device}
        counted, whys = {pid for target in going for pid in target.pids}, self._list_left(failed)
        listening = self._listening_holders()
        return report.too_little(self.seen, self.need.by_device, most, hoped, counted, whys, listening, outcome)

    def _list_left(self, failed: Plan) -> dict[int, str]:
        """Into the result of a call that fails. Returns the reasons, by pid."""
        facts, whys = self._facts(), {}
        for target in facts.targets:
            if not failed.verdicts[target.key].way and not is_stopped(target, facts):
                item = report.left_entry(target, failed.verdicts[target.key], self.ids)
                self.call.result["left"].append(item)
                whys.update(dict.fromkeys(target.pids, item["why"]))
        return whys

    def _listening_holders(self) -> dict[int, str]:
        """By pid, the item of `servers` for each large holder that is no target, and serves a port."""
        known = {pid for target in self.targets.values() for pid in target.pids}
        large: list[int] = []
        for device in self.seen.devices:
            large += [
                one.pid for one in self.seen.holders if self.seen.held([one], device) >= _WORTH_A_HINT and one.identity
            ]
            large += [one.pid for one in self.seen.may_hold(device)]
        others = [pid for pid in dict.fromkeys(large) if pid not in known and marker_of(pid) is None]
        return {pid: item for pid in others[:_MOST_HINTS] if (item := hints.listener(pid))}

    def _report(
        self, pauses: list[PauseStep], room: dict[str, int], predicted: bool, unsure: Mapping[str, int]
    ) -> None:
        call, verdicts = self.call, self._plan().verdicts
        for step in pauses:
            item = report.entry(step, self.ids, already=self._is_earlier(step))
            call.result["paused"].append(item)
            call.summary.append(report.paused_line(item, step, call.check_mode))
            if step["kind"] == "process" and not item["already"]:
                call.warnings += [f"{item['name']}: {note}." for note in step["launch"]["notes"]]
        put_back = self.put_back - {step["target"] for step in pauses}  # but for those that would not come back
        for key in sorted(put_back):
            freed = sum(self.tried.get(key, {}).get(device_id, 0) for device_id in self.ids)
            call.summary.append(report.put_back_line(self.targets[key].label, freed))
        if not pauses:
            call.summary.append("Nothing needs to be paused.")
        # One that runs although an earlier call stopped it is left too.
        paused = {step["target"] for step in pauses if step["kind"] == "models" or not self._is_earlier(step)}
        paused |= {key for key, done in self.done.items() if done.way == "stop" and not self.targets[key].commands}
        left = [target for target in self.targets.values() if target.key not in paused | put_back]
        for target in left:
            verdict = verdicts[target.key]
            item = report.left_entry(target, verdict, self.ids, is_next=not target.may_hold.isdisjoint(unsure))
            call.result["left"].append(item)
            call.summary.append(report.left_line(item))
            if verdict.why and not verdict.way and not verdict.emptied:
                call.warnings.append(report.left_line(item))
        hinted = {} if self.settings.need or self.settings.restricted else self._listening_holders()
        for holder in self.seen.holders:
            if item_for_it := hinted.get(holder.pid):
                call.summary.append(f"Left {holder.describe(self.ids)}: {report.unknown_server(item_for_it)}.")
        if line := report.room_line(self.devices, room, self.need.by_device, predicted, unsure):
            call.summary.append(line)
        call.summary += report.room_notes(self.seen, self.need)
        for target in left:
            if target.servers and target.could_use and target.excluded != OWN_WORK:
                self._watch(target)

    def _is_earlier(self, step: PauseStep) -> bool:
        return any(same_step(step, old) for old in self.earlier)

    def _watch(self, target: Target) -> None:
        """For a server that is up and loads on demand: warn if it is idle, and have the receipt say if it loads."""
        server = next(one for one in target.servers if one.api.reloads())
        idle = len(server.pids) == 1 if server.api.LOADS_IN_CHILDREN else not target.memory
        if idle and not target.excluded and not self.settings.exclusive:
            risk = "A client can make it load a model at any time. Set exclusive to keep it down."
            self.call.warnings.append(f"{target.label} is idle and was left up. {risk}")
        lease = None if self.call.check_mode else self.account.open_lease
        if lease and all(step["watched"] != target.key for step in lease.watches):
            lease.add(steps.watch(target, server, lease.devices))
