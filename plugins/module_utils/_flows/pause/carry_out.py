# SPDX-License-Identifier: GPL-3.0-or-later
"""Make the plan's moves, measuring and planning anew after each. Put back what did not help, or all on a failure."""

from __future__ import annotations

from ..._record.lease import Lease
from ..._record.step_types import PauseStep
from ..._steps import recorder
from ..._system import clock
from ..._system.errors import Failure, explain
from ..call import Call
from . import contexts, measure, refusals, steps, trial
from .act import Actor
from .plan import Done, Move
from .refusals import ALL_UNDONE
from .situation import Situation
from .target import Target

_LAST_CHANCE = 2.0


class CarryOut:
    def __init__(self, call: Call, now: Situation) -> None:
        self.call, self.now, self.account, self.settings = call, now, now.account, now.settings

    def run(self, moves: list[Move]) -> None:
        now = self.now
        lease = self.account.acquire(now.ids)
        actor = Actor(lease, self.account.others, steps.Steps(self.settings, now.devices), self.call.warnings)
        try:
            lease.mark("paused")
            for step in now.copies:
                actor.write(step)
                actor.changed = True
            while moves:
                self._make(actor, moves[0])
                moves = self._plan_again(expected=moves[1:])
            if any(device.keeps_freed for device in now.devices):
                now.look_again()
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

    def _stop(self, actor: Actor, move: Move) -> None:
        now = self.now
        step, before = actor.stop(move), now.devices
        now.done[move.target.key] = Done("stop")
        if step is None:
            now.look_again()
            return
        drained, now.devices = actor.settle(move, before, now.need.met)
        if step["kind"] == "command":
            actor.check_command(step, before, now.devices, drained)
        if not drained and self._was_mistaken_for_another(move.target):
            now.tried[move.target.key] = trial.notably_freed(before, now.devices)
            actor.count_measured(move.target, now.tried[move.target.key])
            now.suspect_again(anew=True)
        elif not drained and step["how"] == "stopped":
            self.call.warnings.append(f"{move.target.label} has stopped, but most of its memory is still in use.")

    def _unload(self, actor: Actor, move: Move) -> None:
        now, target = self.now, move.target
        problem = actor.unload(target)
        if not problem and not actor.settle(move, now.devices, now.need.met)[0]:
            problem = "kept its memory when it was unloaded"
        now.look_again()
        now.targets[target.key] = measure.measured(target, now.seen)
        if problem and target.bytes_on(now.ids) and not now.targets[target.key].bytes_on(now.ids):
            self.call.warnings.append(f"{target.label} {problem} while it was unloaded, but its memory is free.")
            actor.keep_unloaded(target)
            problem = None
        now.done[target.key] = Done("unload", problem)
        if problem:
            self.call.warnings.append(f"{target.label} could not be unloaded: it {problem}.")
        else:
            actor.count_freed(now.targets[target.key])

    def _try(self, actor: Actor, move: Move) -> None:
        """The driver does not say what it holds, so what comes free is all that counts."""
        now = self.now
        target, before = move.target, trial.within_reach(move.target, now.devices)
        spare, problem = now.need.spare(measure.now(now.devices)), None

        def enough(freed: dict[str, int]) -> bool:
            all_came = all(now.hidden[key] - freed.get(key, 0) < trial.NOTABLE_BYTES for key in target.may_hold)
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
        now.done[target.key] = Done(move.way, problem)
        if acted or (freed and move.way == "unload"):
            # A stop takes over from an unload, and its step stands for both.
            total, known = now.tried.get(target.key, {}), step["held_bytes"] if step else {}
            total = {key: max(total.get(key, 0) + freed.get(key, 0), known.get(key, 0)) for key in {*freed, *known}}
            now.tried[target.key] = total
            actor.count_measured(target, total)
        now.look_again()
        if step and step["kind"] == "command":
            actor.check_command(step, before, before, drained=True)
        now.suspect_again(anew=False)

    def _was_mistaken_for_another(self, target: Target) -> bool:
        """After its stop: the driver still lists the memory, so that was a host's pid which it had by chance."""
        now = self.now
        is_foreign = now.seen.contained or any(holder.identity is None for holder in now.seen.holders)
        now.look_again()
        listed_still = sum(holder.bytes_on(now.ids) for holder in now.seen.holders if not holder.identity)
        return is_foreign and listed_still >= target.bytes_on(now.ids) / 2 > 0

    def _plan_again(self, expected: list[Move]) -> list[Move]:
        now = self.now
        rest = now.plan()
        foreseen = {move.target.key for move in expected}
        if self.settings.need and (rest.moves is None or any(move.target.key not in foreseen for move in rest.moves)):
            # It fell short. The last of the memory may be a moment away, and is cheaper than another step.
            measure.until(now.devices, now.need.met, _LAST_CHANCE)
            now.look_again()
            rest = now.plan()
        if rest.moves is None:
            raise refusals.too_little(self.call, now, rest, ALL_UNDONE)
        return rest.moves

    def _await_contexts(self) -> None:
        now = self.now

        def are_gone() -> bool:
            now.look_again()
            return not contexts.others(now.seen, now.need.own_pids)

        if contexts.single(now.seen) and not clock.wait_for(are_gone, _LAST_CHANCE):
            refusals.require_contexts(self.call, now, now.plan(), ALL_UNDONE)

    def _put_back_futile(self, lease: Lease, taken: list[PauseStep]) -> None:
        """What freed nothing, now that the need is met without it. That is an act too, so measure again after it."""
        now = self.now
        failed = {key for key, done in now.done.items() if done.problem}
        futile: list[PauseStep] = [step for step in taken if step["kind"] == "models" and step["target"] in failed]
        if self.settings.need and not self.settings.exclusive:
            futile += [step for step in taken if step["kind"] == "command" and not any(step["held_bytes"].values())]
        if now.tried and not self.settings.exclusive:
            older = {step["target"] for step in (*now.earlier, *now.copies)}
            paused = [now.targets[key] for key in now.done if key not in older]
            tried = {key: freed for key, freed in now.tried.items() if key not in older}
            now.put_back = trial.needless(paused, tried, now.ids, now.need.spare(now.devices))
            futile = [step for step in taken if step in futile or step["target"] in now.put_back]
        if not futile:
            return
        try:
            self.call.result["restored"] = self.account.restore(lease, futile)
        except Failure as failure:
            self.call.warnings.append(failure.msg)
        now.look_again()
        if now.need.short(now.devices):
            raise refusals.too_little(self.call, now, now.plan(), ALL_UNDONE)

    def _roll_back(self, lease: Lease, taken: list[PauseStep], cause: Exception) -> None:
        try:
            self.call.result["restored"] = self.account.restore(lease, taken)
        except Failure as failure:
            cause_text = explain(cause).replace(f"{ALL_UNDONE} ", "")
            raise Failure(failure.reason, f"{cause_text}\n{failure.msg}", **failure.details) from cause
