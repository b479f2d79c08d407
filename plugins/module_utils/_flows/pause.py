# SPDX-License-Identifier: GPL-3.0-or-later
"""llm_pause: find the servers, plan the least disruption that will do, pause, and measure."""

from __future__ import annotations

from typing import TYPE_CHECKING

from .._probe.devices import read_devices
from .._probe.model import Device
from .._probe.snapshot import snapshot
from .._record.lease import Step
from .._system import clock, processes
from .._system.errors import Failure, explain
from . import pause_options, pause_report, pause_survey, tenancy
from .call import Call
from .pause_options import Settings
from .pause_target import Target

if TYPE_CHECKING:
    from .pause_act import Actor

PAUSES = ("unit", "container", "process", "models")


def run(call: Call) -> None:
    settings = pause_options.parse(call.params)
    call.result.update(paused=[], left=[], restored=[])
    if call.params["state"] == "restored":
        from .pause_restore import restore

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
        self.targets = pause_survey.find(settings, self.seen, names, call.warnings)
        self.ours = self._own_work()
        self.ways: dict[str, str] = {}  # how each target that is still in play would be paused
        self.whys: dict[str, str] = {}

    def run(self) -> None:
        room = self._room(self.devices)
        short = self._short(room)
        acting = bool(short) or not self.need or self.settings.exclusive
        shared = self._shared(room, acting)
        if acting and self.targets:
            self._weigh([*self.before, *shared])
        chosen = self._choose(short)
        if chosen is None:
            raise self._too_little(room, "Nothing was stopped.")
        self.call.changed |= self.call.check_mode and bool(chosen or shared)
        if self.call.check_mode:
            steps = [*self.before, *shared, *self._rehearse(chosen, room)]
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
            from .._keeper.release import restore_services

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
        from .pause_shared import held_by_jobs

        return held_by_jobs(self.lease, self.seen)

    def _room(self, devices: list[Device]) -> dict[str, int]:
        """What our work could have on each device: what is free, and what our lease has already."""
        room = {one.id: one.free_bytes + self.ours.get(one.id, 0) for one in devices if one.free_bytes is not None}
        if self.lease and self.lease.steps("hold"):
            from .._steps import hold

            kept = hold.lendable(self.lease)
            room = {device_id: size + (kept.get(device_id) or 0) for device_id, size in room.items()}
        return room

    def _short(self, room: dict[str, int]) -> dict[str, int]:
        return {key: size - room.get(key, 0) for key, size in self.need.items() if size > room.get(key, 0)}

    # Plan.

    def _shared(self, room: dict[str, int], acting: bool) -> list[Step]:
        if not any(other.steps(*PAUSES) for other in self.held.others):
            return []
        from .pause_shared import needed

        spare = None if acting else {key: room[key] - size for key, size in self.need.items()}
        return needed(self.held.others, self.before, self.targets, self.ids, spare, self.settings.exclusive)

    def _weigh(self, in_force: list[Step]) -> None:
        """Give each target that is in the way either a way or a why."""
        from . import pause_ways

        settings, unloaded = self.settings, {step["target"] for step in in_force if step["kind"] == "models"}
        for target in self.targets:
            hidden = pause_ways.hidden(target) and pause_survey.could_use(target, self.devices)
            if target.excluded or not (self._in_the_way(target) or hidden):
                continue
            pause_ways.examine(target, self.targets, settings, self.devices)
            if hidden:
                pause_ways.credit_reported(target, self.devices)
            if not self._in_the_way(target):
                continue
            way = pause_ways.preferred(target, settings.method)
            empty = target.key in unloaded or not pause_ways.loaded(target)
            if way == "unload" and empty and (target.key in unloaded or not (settings.exclusive and target.reloads)):
                # What it still holds is its own overhead, which only a stop frees, and only a need justifies.
                target.no_unload = "it has nothing more to unload"
                way = pause_ways.preferred(target, settings.method) if self.need else None
                self.whys[target.key], target.spare = "it has no model loaded", True
            if way:
                self.ways[target.key] = way
            self.whys.setdefault(target.key, "" if way else pause_ways.obstacle(target, settings.method))
            for server in target.servers:
                if server.trouble:
                    lost = "Its models cannot be loaded again, and it" if server.api.reloads() else "It"
                    self.call.warnings.append(f"{target.label} {server.trouble}. {lost} is handled through its owner.")

    def _in_the_way(self, target: Target) -> bool:
        if target.held_on(self.ids):
            return True
        if target.named and not self.need and not target.held and (target.unknown or not target.recognised):
            return bool(target.servers) or self.settings.exclusive
        idle = not target.held and pause_survey.could_use(target, self.devices)
        return self.settings.exclusive and (target.unknown or idle)

    def _choose(self, short: dict[str, int]) -> list[Target] | None:
        """In the order to take them. None if the need cannot be met."""
        if not self.ways:
            return None if short else []
        from . import pause_plan, pause_ways

        by_key = {target.key: target for target in self.targets}
        offers = [pause_ways.offer(by_key[key], way, self.ids) for key, way in self.ways.items()]
        everyone = not self.need or self.settings.exclusive
        plan = pause_plan.choose(offers, short)
        if plan is not None and everyone:
            sure = [offer for offer in offers if not by_key[offer.name].spare]
            lacking = {key: size - sum(offer.frees[key] for offer in sure) for key, size in short.items()}
            more = pause_plan.choose([offer for offer in offers if offer not in sure], lacking) or []
            plan = pause_plan.in_order([*sure, *more])
        if plan is None:
            return None
        chosen: list[Target] = []
        for target in (by_key[offer.name] for offer in plan):
            # A server that would go down with it is paused first and in its own right, so that its models return.
            first = pause_ways.dependants(target, self.targets) if self.ways[target.key] == "stop" else []
            for other in (one for one in first if not one.done):
                if not other.stop_fields:
                    pause_ways.examine(other, self.targets, self.settings, self.devices)
                if not other.no_stop:
                    self.ways[other.key] = "stop"
                    chosen.append(other)
            chosen.append(target)
        return list(dict.fromkeys(chosen))

    def _rehearse(self, chosen: list[Target], room: dict[str, int]) -> list[Step]:
        """Check mode: the steps that would be taken. Adds what they would free to `room`."""
        steps = []
        for target in chosen:
            from .pause_act import new_step, unload_step

            common = (self.settings, self.ids, any(device.unified for device in self.devices))
            if self.ways[target.key] == "stop":
                steps.append(new_step(target, "stop", *common))
            else:
                steps += [unload_step(target, number, *common) for number in range(len(target.servers))]
            room.update({key: size + target.held.get(key, 0) for key, size in room.items()})
        return steps

    # Apply and verify.

    def _apply(self, chosen: list[Target], shared: list[Step]) -> dict[str, int]:
        from .pause_act import Actor

        self.lease = self.held.acquire(self.ids)
        actor = Actor(self.lease, self.held.others, self.settings, self.devices)
        actor.warnings = self.call.warnings
        try:
            self.lease.mark("paused")
            for step in shared:
                actor.write(step)
                self.call.changed = True
            room = self._take(actor, chosen)
        except Exception as error:
            self._roll_back(actor, error)
            raise
        if self.lease.steps("recorder"):
            from .._steps import recorder

            recorder.sample_now(self.lease)
        return room

    def _take(self, actor: Actor, chosen: list[Target]) -> dict[str, int]:
        """One step, a measurement, and a new plan, until nothing is left to do."""
        from . import pause_ways

        def met(devices: list[Device]) -> bool:
            return bool(self.need) and not self._short(self._room(devices))

        devices = self.devices
        plan: list[Target] | None = chosen
        while plan:
            target, trouble = plan[0], None
            way = self.ways.pop(target.key)
            self.call.changed = True
            if way == "stop":
                actor.stop(target)
                target.done = True
            elif trouble := actor.unload(target):
                self.call.warnings.append(f"{target.label} could not be unloaded: it {trouble}.")
            worked = not trouble and actor.settle(target, way, devices, met)
            devices = read_devices(self.ids) if way == "unload" or not actor.last_look else actor.last_look
            if way == "unload":
                pause_survey.measure(target, snapshot(self.ids))
                target.no_unload, target.spare = f"it {trouble or 'kept its memory when it was unloaded'}", worked
                if pause_ways.preferred(target, self.settings.method) and (self.need or not worked):
                    self.ways[target.key] = "stop"
                elif not worked:
                    self.whys[target.key] = pause_ways.obstacle(target, self.settings.method)
                    if not self.need:
                        raise Failure("not_enough_memory", f"{target.label} cannot be paused: {self.whys[target.key]}.")
            elif not worked and not met(devices):
                self.call.warnings.append(f"{target.label} has stopped, but most of its memory is still in use.")
            plan = self._choose(self._short(self._room(devices)))
        if plan is None and not clock.wait_for(lambda: met(read_devices(self.ids)), 1, slowest=0.1):
            self.seen = snapshot(self.ids)
            raise self._too_little(self._room(self.seen.devices), "Everything was put back.")
        return self._room(devices if plan is not None else read_devices(self.ids))

    def _roll_back(self, actor: Actor, cause: Exception) -> None:
        from .._keeper.release import restore_services

        try:
            self.call.result["restored"] = restore_services(self.held.store, actor.lease, actor.taken)
        except Failure as failure:
            cause_text = explain(cause).replace("Everything was put back. ", "")
            raise Failure(failure.reason, f"{cause_text}\n{failure.msg}", **failure.details) from cause

    # Report.

    def _too_little(self, room: dict[str, int], outcome: str) -> Failure:
        offered = [target for target in self.targets if target.key in self.ways]
        most = {key: room.get(key, 0) + sum(target.held.get(key, 0) for target in offered) for key in self.need}
        left = [target for target in self.targets if target not in offered and not target.done]
        self.call.result["left"] = [{**target.view(self.ids), "why": self._why(target)} for target in left]
        whys = {pid: self._why(target) for target in left for pid in target.pids}
        counted = {pid for target in offered for pid in target.pids}
        return pause_report.too_little(self.seen, self.need, most, counted, whys, outcome)

    def _why(self, target: Target) -> str:
        if why := target.excluded or self.whys.get(target.key):
            return why
        if target.held_on(self.ids):
            return "enough is free without it"
        if target.unknown:
            return "how much it holds is unknown, which is no reason to stop it"
        return "it holds memory only on other devices" if target.held else "it holds no memory there"

    def _report(self, steps: list[Step], room: dict[str, int], predicted: bool) -> None:
        call, paused = self.call, {step["target"] for step in steps}
        for step in steps:
            item = pause_report.entry(step, self.ids, already=any(step is old for old in self.before))
            call.result["paused"].append(item)
            call.summary.append(pause_report.paused_line(item, step, call.check_mode))
            if not item["already"]:
                call.warnings += [f"{item['name']}: {note}." for note in step.get("launch", {}).get("notes", ())]
        if not steps:
            call.summary.append("Nothing needs to be paused.")
        left = [target for target in self.targets if target.key not in paused or self._back(target, steps)]
        for target in left:
            call.result["left"].append({**target.view(self.ids), "why": self._why(target)})
            call.summary.append(pause_report.left_line(call.result["left"][-1]))
            if target.key not in self.ways and self.whys.get(target.key) and not target.spare:
                call.warnings.append(call.summary[-1])
        call.summary += filter(None, [pause_report.room_line(self.devices, room, self.need, predicted)])
        self._watch([one for one in left if one.servers and pause_survey.could_use(one, self.devices)])

    def _back(self, target: Target, steps: list[Step]) -> bool:
        """Whether it runs although an earlier call stopped it."""
        mine = [step for step in steps if step["target"] == target.key]
        return all(step["kind"] != "models" and any(step is old for old in self.before) for step in mine)

    def _watch(self, targets: list[Target]) -> None:
        """Servers that are up and load on demand: warn of the idle ones, and have the receipt name any that loads."""
        lease = None if self.call.check_mode else self.held.lease
        for target in (one for one in targets if one.excluded != "it is a lease's own work"):
            server = next(one for one in target.recognised if one.api.reloads())
            idle = len(server.pids) == 1 if server.api.LOADS_IN_CHILDREN else not target.held
            if idle and not target.excluded and not self.settings.exclusive:
                risk = "A client can make it load a model at any time. Set exclusive to keep it down."
                self.call.warnings.append(f"{target.label} is idle and was left up. {risk}")
            if lease and all(step["watched"] != target.key for step in lease.steps("watch")):
                lease.add(
                    {
                        "kind": "watch",
                        "label": target.label,
                        "watched": target.key,
                        "server": server.kind,
                        "identity": processes.identify(server.pid) or ["", server.pid, 0],
                        "pids": sorted(server.pids),
                        "in_children": server.api.LOADS_IN_CHILDREN,
                        "held": target.held_on(lease.devices),
                        "since": clock.now(),
                        "looked": clock.now(),
                    }
                )
