# SPDX-License-Identifier: GPL-3.0-or-later
"""Make one move: drain, write, act, mark. And wait until the memory shows it."""

from __future__ import annotations

from collections.abc import Callable

from ..._lease import precautions
from ..._probe.model import CPU, Device
from ..._record.lease import Lease
from ..._record.step_types import CommandStep, PauseStep, StopStep
from ..._servers.api import ServerError, checked_answers
from ..._steps import command, inside, kinds, process, relaunch, unit_graph
from ..._system import clock, processes
from ..._system.quantities import GIB
from ..._system.systemd import Manager
from ..._system.text import listed
from . import measure, trial
from .drain import Drain
from .plan import Move
from .steps import Steps, inherit
from .target import Target

# The least that memory is given to drain, whatever `grace` is.
_LEAST_SETTLE = 10.0
# For an unload whose effect cannot be foreseen.
_SHORT_SETTLE = 2.0


class Actor:
    def __init__(self, lease: Lease, others: list[Lease], steps: Steps, warnings: list[str]) -> None:
        self.lease, self.others, self.steps, self.warnings = lease, others, steps, warnings
        self.settings = steps.settings
        self.taken: list[PauseStep] = []  # by this call, for its rollback
        self.changed = False
        self.patience = max(self.settings.grace, _LEAST_SETTLE)

    def write(self, step: PauseStep) -> None:
        self.lease.add(step)
        self.taken.append(step)
        if step["kind"] == "command":
            relaunch.reserve(self.lease, step)
        precautions.take(self.lease, step)

    def stop(self, move: Move) -> StopStep | None:
        """None if it had ended already."""
        target = move.target
        drains = self._drains(target)
        memos = [drain.first() for drain in drains]
        if _stopped_meanwhile(target):
            self.warnings.append(self._ended_early(target))
            return None
        step = self.steps.stop(move, memos)
        replaced = inherit(step, self.lease.pauses, [theirs for other in self.others for theirs in other.pauses])
        if step["kind"] == "process":
            step["twins"] = list(process.lookalikes(step))
        self.write(step)
        self.changed = True
        for old in replaced:
            self.lease.drop(old)
        for drain in drains:
            self._last_look(target, drain, stopping=True)
        kinds.STOPS[step["kind"]](step)
        self.lease.mark_paused(step)
        return step

    def _ended_early(self, target: Target) -> str:
        labels = [step["label"] for step in self.taken if step["kind"] == "command" and not step["processes"]]
        if not labels:
            return f"{target.label} ended before it could be paused, so it will not be started again."
        return (
            f"{target.label} had ended after the stop command of {listed(labels)}, so only a start command can bring "
            "it back. To have it drained and awaited, give that item its port in place of a name."
        )

    def check_command(self, step: CommandStep, before: list[Device], now: list[Device], drained: bool) -> None:
        """A stop command can succeed and do nothing. Its step says only what was seen to happen."""
        step["stayed_up"] = step["stayed_up"] and command.is_up(step)
        if not drained:
            step["held_bytes"] = trial.notably_freed(before, now)
        freed, warning = any(step["held_bytes"].values()), None
        if step["stayed_up"]:
            step["how"] = "unloaded" if freed else "told to stop"
            warning = None if freed else f"{step['label']} is still up after its stop command, which freed nothing."
        elif not freed and not command.can_tell(step):
            step["how"] = "told to stop"
            warning = (
                f"The stop command of {step['label']} freed nothing, and nothing shows that it stopped. If it did not, "
                "its start command may make a second copy. Give the item a port or a health_url."
            )
        self.lease.save()
        if warning:
            self.warnings.append(warning)
            self.lease.note(warning)

    def unload(self, target: Target) -> str | None:
        """Returns what went wrong, if anything did."""
        drains = self._drains(target)
        memos = [drain.first() for drain in drains]
        for number, drain in enumerate(drains):
            new = self.steps.unload(target, number, memos[number])
            # An earlier step has the models to go back to. What a client loaded since is not owed.
            earlier = next((old for old in self.lease.pauses if old["key"] == new["key"]), None)
            if earlier is None:
                self.write(new)
            self._last_look(target, drain, stopping=False)
            try:
                with checked_answers():
                    if models := drain.api.models():
                        drain.api.unload(models, self.steps.unified, self.patience)
            except ServerError as error:
                if error.refused and earlier is None:
                    self.lease.drop(new)
                self.changed |= not error.refused
                return str(error)
            self.changed = True
            self.lease.mark_paused(earlier or new)
        return None

    def keep_unloaded(self, target: Target) -> None:
        """Its unload failed, but its memory has gone, as when it crashes. Its models are owed at the release."""
        for step in self.taken:
            if step["kind"] == "models" and step["target"] == target.key and self.lease.find(step):
                self.lease.mark_paused(step)

    def count_freed(self, target: Target) -> None:
        """After an unload, with the target measured again: its step stands for what has gone, not for what it had."""
        for step in self.taken:
            if step["kind"] == "models" and step["target"] == target.key:
                before = step["held_before"].items()
                step["held_bytes"] = {key: max(0, size - target.held.get(key, 0)) for key, size in before}
        self.lease.save()

    def count_measured(self, target: Target, freed: dict[str, int]) -> None:
        """Its step stands for what came free, whatever the driver said. The first of several stands for all."""
        for step in self.taken:
            if step["target"] == target.key and self.lease.find(step) is step:
                step["held_bytes"] = dict(freed)
                if step["kind"] == "models":
                    step["held_before"] = dict(freed)
                self.lease.save()
                return

    def settle(
        self, move: Move, before: list[Device], met: Callable[[list[Device]], bool]
    ) -> tuple[bool, list[Device]]:
        """Wait until the need is met or the target's memory has gone. Returns whether most did, and the last look."""
        ids, need, unloaded = self.steps.device_ids, self.settings.need, move.way == "unload"
        if move.target.blind:
            return True, self._measure_blind(move.target, before, met)
        partial = unloaded and not all(server.api.unloads_all(self.steps.unified) for server in move.target.servers)
        # A process that stays keeps its context; and drivers count some memory for two processes.
        margin = 0.1 if unloaded else 0.02

        def drained(now: list[Device]) -> bool:
            return met(now) or _has_gone(move, before, now, but_for=margin if need else 0.5)

        if ids == [CPU]:  # free once the process has gone, and too restless to measure
            return True, measure.until(before, drained, _SHORT_SETTLE if unloaded else 0)
        now = measure.until(before, drained, _SHORT_SETTLE if partial else self.patience)
        return met(now) or _has_gone(move, before, now, but_for=0.95 if partial and need else 0.5), now

    def _measure_blind(self, target: Target, before: list[Device], met: Callable[[list[Device]], bool]) -> list[Device]:
        """Its step stands for what came free after its stop command."""

        def freed(now: list[Device]) -> dict[str, int]:
            return trial.notably_freed(before, now)

        patience = _LEAST_SETTLE if self.settings.need else _SHORT_SETTLE
        now = measure.until(before, lambda now: bool(freed(now)) or met(now), patience)
        for step in self.taken:
            if step["key"] == target.key:
                step["held_bytes"] = freed(now)
        self.lease.save()
        return now

    def _drains(self, target: Target) -> list[Drain]:
        deadline = clock.now() + self.settings.drain_timeout
        return [Drain(server, answer, deadline) for server, answer in zip(target.servers, target.answers or ())]

    def _last_look(self, target: Target, drain: Drain, stopping: bool) -> None:
        if not drain.last(may_unload=self.settings.method != "stop", unified=self.steps.unified):
            warning = drain.warning(target.label, self.settings.drain_timeout, stopping)
            self.warnings.append(warning)
            self.lease.note(warning)


def _stopped_meanwhile(target: Target) -> bool:
    """By its owner, while we waited for it or for another."""
    identities = [answer.memo["identity"] for answer in target.answers or ()]
    if not target.servers or any(processes.alive(processes.Identity.load(who)) for who in identities if who):
        return False
    if target.kind == "unit":
        return not unit_graph.running(unit_graph.show(Manager(target.owner.uid), [target.unit["Id"]])[0])
    if target.container and target.kind == "container":
        return not inside.members(inside.current(target.container))
    return not any(map(processes.alive, target.others))


def _has_gone(move: Move, before: list[Device], now: list[Device], but_for: float) -> bool:
    """Whether every device shows the target's memory as freed, but for that share of it."""
    context = GIB if move.way == "unload" else 0
    for old, new in zip(before, now):
        had, freed = move.target.memory.get(new.id, 0), trial.freed(old, new)
        if had and freed is not None and had - freed > max(had * but_for, min(context, had / 2)):
            return False
    return True
