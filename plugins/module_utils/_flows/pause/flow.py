# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause: find the servers, plan the least disruption that will do, pause, and measure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..._probe.devices import read_devices
from ..._probe.model import Device
from ..._probe.snapshot import snapshot
from ..._record.lease import Step
from ..._steps.kinds import PAUSES
from ..._system import clock
from ..._system.errors import Failure, explain
from .. import tenancy
from ..call import Call, Options
from . import arguments, report, survey
from .arguments import Settings
from .target import OWN_WORK, Target

if TYPE_CHECKING:
    from .act import Actor

_LAST_CHANCE = 2.0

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
    if call.params["state"] == "restored":
        from .restore import restore

        restore(call, settings)
        return
    with tenancy.enter(call) as held:
        Pause(call, held, settings).run()


class Pause:
    def __init__(self, call: Call, held: tenancy.Tenancy, settings: Settings) -> None:
        self.call, self.held, self.settings = call, held, settings
        self.lease = held.lease if held.lease and not held.lease.closing else None
        if self.lease and not call.check_mode:
            self._finish_interrupted()
        self.seen = snapshot(held.wanted_devices())
        self.devices, self.ids = self.seen.devices, [device.id for device in self.seen.devices]
        if not self.lease or self.lease.data["exclusive"]:
            held.require_unclaimed(self.ids)
        self.need = {device.id: self._need_on(device) for device in self.devices} if settings.need else {}
        self.before = self.lease.steps(*PAUSES) if self.lease else []
        elsewhere = [step for other in held.others for step in other.steps(*PAUSES)]
        names = [step["names"] for step in (*self.before, *elsewhere)]
        self.targets = survey.find(settings, self.seen, names, call.warnings)
        self.ours = self._own_work()

    def run(self) -> None:
        room = self._room(self.devices)
        short = self._short(room)
        acting = bool(short) or not self.need or self.settings.exclusive
        shared = self._shared(room, acting)
        if acting and self.targets:
            from .choice import weigh

            self.call.warnings += weigh(self.targets, self.settings, self.devices, [*self.before, *shared])
        chosen = self._choose(short)
        if chosen is None:
            raise self._too_little(room, "Nothing was stopped.")
        self.call.changed |= self.call.check_mode and bool(chosen or shared)
        if self.call.check_mode:
            kept = [step for step in self.before if all(step["target"] != target.key for target in chosen)]
            steps = [*kept, *shared, *self._rehearse(chosen, room)]
        elif chosen or shared:
            room = self._apply(chosen, shared)
            steps = self.held.lease.steps(*PAUSES) if self.held.lease else []
        else:
            steps = self.before
            if self.lease:
                self.held.acquire(self.ids)
        self._report(steps, room, predicted=self.call.check_mode and bool(chosen))

    # Observe.

    def _finish_interrupted(self) -> None:
        """A call that died in mid-stop left something neither up nor down. It is put back, and then looked at anew."""
        assert self.lease
        if steps := [step for step in self.lease.steps(*PAUSES) if step["state"] == "stopping"]:
            from ..._lease.release import restore_services

            self.call.changed = True
            restore_services(self.held.store, self.lease, steps)

    def _need_on(self, device: Device) -> int:
        assert self.settings.need
        if device.free_bytes is None or device.total_bytes is None:
            why = "so nothing was stopped for it. Leave need out, or run as root"
            raise Failure("probe_failed", f"The free memory of {device.label} is unknown, {why}.")
        return self.settings.need.of(device.total_bytes)

    def _own_work(self) -> dict[str, int]:
        """What our lease's jobs hold. The need was theirs, so asking again while they run changes nothing."""
        if not self.need or not self.lease or not self.lease.steps("job"):
            return {}
        from .shared import held_by_jobs

        return held_by_jobs(self.lease, self.seen)

    def _room(self, devices: list[Device]) -> dict[str, int]:
        """What our work could have on each device: what is free, and what our lease has already."""
        room = {one.id: one.free_bytes + self.ours.get(one.id, 0) for one in devices if one.free_bytes is not None}
        if self.lease and self.lease.steps("hold"):
            from ..._steps import hold

            kept = hold.lendable(self.lease)
            room = {device_id: size + (kept.get(device_id) or 0) for device_id, size in room.items()}
        return room

    def _short(self, room: dict[str, int]) -> dict[str, int]:
        return {key: size - room.get(key, 0) for key, size in self.need.items() if size > room.get(key, 0)}

    # Plan.

    def _shared(self, room: dict[str, int], acting: bool) -> list[Step]:
        if not any(other.steps(*PAUSES) for other in self.held.others):
            return []
        from .shared import needed

        spare = None if acting else {key: room[key] - size for key, size in self.need.items()}
        return needed(self.held.others, self.before, self.targets, self.ids, spare, self.settings.exclusive)

    def _choose(self, short: dict[str, int]) -> list[Target] | None:
        if not any(target.way for target in self.targets):
            return None if short else []
        from .choice import choose

        return choose(self.targets, self.settings, self.devices, short)

    def _rehearse(self, chosen: list[Target], room: dict[str, int]) -> list[Step]:
        """Check mode: the steps that would be taken. Adds what they would free to `room`."""
        steps = []
        for target in chosen:
            from .act import new_step, unload_step

            common = (self.settings, self.ids, any(device.unified for device in self.devices))
            if target.way == "stop":
                steps.append(new_step(target, "stop", *common))
            else:
                steps += [unload_step(target, number, *common) for number in range(len(target.servers))]
            room.update({key: size + target.held.get(key, 0) for key, size in room.items()})
        return steps

    # Apply and verify.

    def _apply(self, chosen: list[Target], shared: list[Step]) -> dict[str, int]:
        from .act import Actor

        self.lease = self.held.acquire(self.ids)
        actor = Actor(self.lease, self.held.others, self.settings, self.devices)
        actor.warnings = self.call.warnings
        try:
            self.lease.mark("paused")
            for step in shared:
                actor.write(step)
                actor.changed = True
            room = self._take(actor, chosen)
        except Exception as error:
            self._roll_back(actor, error)
            raise
        finally:
            self.call.changed |= actor.changed
        if self.lease.steps("recorder"):
            from ..._steps import recorder

            recorder.sample_now(self.lease)
        return room

    def _take(self, actor: Actor, plan: list[Target]) -> dict[str, int]:
        """One step, a measurement, and a new plan, until nothing is left to do."""
        from .choice import after_unload

        def met(devices: list[Device]) -> bool:
            return bool(self.need) and not self._short(self._room(devices))

        devices, futile = self.devices, []
        while plan:
            target, *expected = plan
            way, target.way = target.way, None
            if way == "stop":
                actor.stop(target)
                target.done = True
                drained, devices = actor.settle(target, way, devices, met)
                if not drained:
                    self.call.warnings.append(f"{target.label} has stopped, but most of its memory is still in use.")
            else:
                problem = actor.unload(target)
                if not problem and not actor.settle(target, "unload", devices, met)[0]:
                    problem = "kept its memory when it was unloaded"
                seen = snapshot(self.ids)
                devices = seen.devices
                survey.measure(target, seen)
                after_unload(target, self.settings, problem)
                if problem:
                    self.call.warnings.append(f"{target.label} could not be unloaded: it {problem}.")
                    futile.append(target.key)
                else:
                    actor.count_freed(target)
            rest = self._choose(self._short(self._room(devices)))
            if self.need and (rest is None or not set(rest) <= set(expected)):
                # It fell short. The last of the memory may be a moment away, and is cheaper than another step.
                clock.wait_for(lambda: met(read_devices(self.ids)), _LAST_CHANCE, slowest=0.1)
                self.seen = snapshot(self.ids)
                devices = self.seen.devices
                rest = self._choose(self._short(self._room(devices)))
            if rest is None:
                raise self._too_little(self._room(devices), "Everything was put back.")
            plan = rest
        if steps := [step for step in actor.taken if step["kind"] == "models" and step["target"] in futile]:
            try:
                self._put_back(actor, steps)  # the need was met without them
            except Failure as failure:
                self.call.warnings.append(failure.msg)
        return self._room(devices)

    def _put_back(self, actor: Actor, steps: list[Step]) -> None:
        from ..._lease.release import restore_services

        self.call.result["restored"] = restore_services(self.held.store, actor.lease, steps)

    def _roll_back(self, actor: Actor, cause: Exception) -> None:
        try:
            self._put_back(actor, actor.taken)
        except Failure as failure:
            cause_text = explain(cause).replace("Everything was put back. ", "")
            raise Failure(failure.reason, f"{cause_text}\n{failure.msg}", **failure.details) from cause

    # Report.

    def _too_little(self, room: dict[str, int], outcome: str) -> Failure:
        offered = [target for target in self.targets if target.way]
        most = {key: room.get(key, 0) + sum(target.held.get(key, 0) for target in offered) for key in self.need}
        left = [target for target in self.targets if target not in offered and not target.done]
        self.call.result["left"] = [target.left_view(self.ids) for target in left]
        whys = {pid: target.why_left(self.ids) for target in left for pid in target.pids}
        counted = {pid for target in offered for pid in target.pids}
        return report.too_little(self.seen, self.need, most, counted, whys, outcome)

    def _report(self, steps: list[Step], room: dict[str, int], predicted: bool) -> None:
        call, paused = self.call, {step["target"] for step in steps}
        for step in steps:
            item = report.entry(step, self.ids, already=any(step is old for old in self.before))
            call.result["paused"].append(item)
            call.summary.append(report.paused_line(item, step, call.check_mode))
            if not item["already"]:
                call.warnings += [f"{item['name']}: {note}." for note in step.get("launch", {}).get("notes", ())]
        if not steps:
            call.summary.append("Nothing needs to be paused.")
        left = [target for target in self.targets if target.key not in paused or self._back(target, steps)]
        for target in left:
            call.result["left"].append(target.left_view(self.ids))
            call.summary.append(report.left_line(call.result["left"][-1]))
            if target.why and not target.way and not target.spare:
                call.warnings.append(call.summary[-1])
        call.summary += filter(None, [report.room_line(self.devices, room, self.need, predicted)])
        self._watch([one for one in left if one.servers and survey.could_use(one, self.devices)])

    def _back(self, target: Target, steps: list[Step]) -> bool:
        """Whether it runs although an earlier call stopped it."""
        mine = [step for step in steps if step["target"] == target.key]
        return all(step["kind"] != "models" and any(step is old for old in self.before) for step in mine)

    def _watch(self, targets: list[Target]) -> None:
        """Servers that are up and load on demand: warn of the idle ones, and have the receipt name any that loads."""
        lease = None if self.call.check_mode else self.held.lease
        for target in (one for one in targets if one.excluded != OWN_WORK):
            server = next(one for one in target.recognised if one.api.reloads())
            idle = len(server.pids) == 1 if server.api.LOADS_IN_CHILDREN else not target.held
            if idle and not target.excluded and not self.settings.exclusive:
                risk = "A client can make it load a model at any time. Set exclusive to keep it down."
                self.call.warnings.append(f"{target.label} is idle and was left up. {risk}")
            if lease and all(step["watched"] != target.key for step in lease.steps("watch")):
                from ..._steps import watch

                step = watch.new_step(server.api, server.kind, server.pids, target.held_on(lease.devices))
                lease.add({**step, "label": target.label, "watched": target.key})
