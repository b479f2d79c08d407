# SPDX-License-Identifier: GPL-3.0-or-later
"""Take one step: drain, write, act, mark. And wait until the memory shows it."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._probe.devices import read_devices
from ..._probe.model import CPU, Device
from ..._record.lease import Lease, Step
from ..._servers.api import ServerError, checked_answers
from ..._servers.drain import Traffic
from ..._steps.kinds import handler
from ..._system import clock, processes
from ..._system.quantities import GIB, show_duration
from ..._system.systemd import Manager
from .arguments import Settings
from .target import Server, Target

# The least that memory is given to drain, whatever `grace` is.
_LEAST_SETTLE = 10.0
# For an unload whose effect cannot be foreseen.
_SHORT_SETTLE = 2.0


class Actor:
    def __init__(self, lease: Lease, others: list[Lease], settings: Settings, devices: list[Device]) -> None:
        self.lease, self.others, self.settings = lease, others, settings
        self.device_ids = [device.id for device in devices]
        self.unified = any(device.unified for device in devices)
        self.taken: list[Step] = []  # by this call, for its rollback
        self.warnings: list[str] = []
        self.changed = False

    def write(self, step: Step) -> Step:
        self.taken.append(self.lease.add(step))
        if step["kind"] == "process":
            from ..._steps import process

            process.reserve(self.lease, step)
        return step

    def stop(self, target: Target) -> None:
        deadline = clock.now() + self.settings.drain_timeout
        traffic = self._drain(target, deadline)
        if _stopped_meanwhile(target):
            self.warnings.append(f"{target.label} ended before it could be paused, so it will not be started again.")
            return
        step = new_step(target, "stop", self.settings, self.device_ids, self.unified)
        replaced = self._inherit(step, target)
        if step["kind"] == "process":
            from ..._steps import process

            step["twins"] = process.lookalikes(step)
        kind: Any = handler(step["kind"])  # compiled now, to keep the last look and the act close together
        self.write(step)
        self.changed = True
        for old in replaced:
            self.lease.drop(old)
        self._drain_again(target, traffic, deadline)
        kind.stop(step)
        self._mark_paused(step)

    def unload(self, target: Target) -> str | None:
        """Returns what went wrong, if anything did."""
        deadline = clock.now() + self.settings.drain_timeout
        traffic = self._drain(target, deadline)
        for number, server in enumerate(target.servers):
            new = unload_step(target, number, self.settings, self.device_ids, self.unified)
            # An earlier step has the models to go back to. What a client loaded since is not owed.
            earlier = [old for old in self.lease.steps("models") if old["key"] == new["key"]]
            step = earlier[0] if earlier else self.write(new)
            self._drain_again(target, traffic[number : number + 1], deadline)
            try:
                with checked_answers():
                    if models := server.api.models():
                        server.api.unload(models, self.unified, max(self.settings.grace, _LEAST_SETTLE))
            except ServerError as trouble:
                if trouble.refused and step is new:
                    self.lease.drop(step)
                self.changed |= not trouble.refused
                return str(trouble)
            self._mark_paused(step)
        return None

    def count_freed(self, target: Target) -> None:
        """After an unload, with the target measured again: its step stands for what has gone, not for what it had."""
        for step in self.taken:
            if step["kind"] == "models" and step["target"] == target.key and step["held_before"]:
                before = step["held_before"].items()
                step["held_bytes"] = {key: max(0, size - target.held.get(key, 0)) for key, size in before}
        self.lease.save()

    def settle(
        self, target: Target, way: str, before: list[Device], met: Callable[[list[Device]], bool]
    ) -> tuple[bool, list[Device]]:
        """Wait until the need is met or the target's memory has gone. Returns whether most did, and the last look."""
        partial = way == "unload" and not all(server.api.unloads_all(self.unified) for server in target.servers)
        # A process that stays keeps its context; and drivers count some memory for two processes.
        margin = 0.5 if self.settings.need is None else 0.1 if way == "unload" else 0.02
        context = GIB if way == "unload" else 0
        now = before

        def gone(share: float) -> bool:
            pairs = ((_freed(old, new), target.held.get(new.id, 0)) for old, new in zip(before, now))
            return met(now) or all(
                freed is None or held - freed <= max(held * share, min(context, held / 2))
                for freed, held in pairs
                if held
            )

        def drained() -> bool:
            nonlocal now
            now = read_devices(self.device_ids)
            return gone(margin)

        if self.device_ids == [CPU]:  # free once the process has gone, and too restless to measure
            if not drained() and way == "unload":
                clock.wait_for(drained, _SHORT_SETTLE, slowest=0.1)
            return True, now
        clock.wait_for(drained, _SHORT_SETTLE if partial else max(self.settings.grace, _LEAST_SETTLE), slowest=0.1)
        return gone(0.95 if partial and self.settings.need else 0.5), now

    def _drain(self, target: Target, deadline: float) -> list[Traffic]:
        traffic = [Traffic(server.api, ask=server.counts) for server in target.servers]
        for one, server in zip(traffic, target.servers):
            one.drain(deadline - clock.now())
            _list_again(server)  # a request can have loaded a model
        return traffic

    def _drain_again(self, target: Target, traffic: list[Traffic], deadline: float) -> None:
        """Writing the record took time. This is the last look before the act."""
        for one in traffic:
            idle = one.drain(deadline - clock.now())
            answers = any(server.api is one.api and server.counts for server in target.servers)
            if one.api.UNLOAD_WAITS and answers and self.settings.method != "stop":
                try:
                    with checked_answers():
                        # With a client connected it may only seem idle. It is once no request has a model loaded.
                        while idle and clock.now() < deadline and one.connected() and (models := one.api.models()):
                            one.api.unload(models, self.unified, deadline - clock.now())
                            idle = one.drain(deadline - clock.now())
                except ServerError:  # a request may be what kept the model
                    idle = one.drain(deadline - clock.now())
            if not idle:
                waited = show_duration(self.settings.drain_timeout)
                self.warnings.append(f"{target.label} was still answering after {waited}; that request was cut off.")
                self.lease.note(self.warnings[-1])

    def _inherit(self, step: Step, target: Target) -> list[Step]:
        """Take over what earlier steps knew of this target. Returns those of ours that the new one makes needless."""
        theirs = [old for other in self.others for old in other.steps() if old.get("target") == target.key]
        ours = [old for old in self.lease.steps() if old.get("target") == target.key]
        shared = {old["key"] for old in theirs if old["kind"] == "models"}
        replaced = [old for old in ours if old["key"] not in shared]
        for old in (*(old for old in theirs if old["kind"] != "models"), *replaced):
            if old["kind"] == "unit":  # it has been started again, or its stop was cut short
                for field in ("triggers", "units"):
                    step[field] = list(dict.fromkeys([*old[field], *step[field]]))
                step["transient"] = {**old["transient"], **step["transient"]}
            for memo, earlier in ((memo, earlier) for memo in step["servers"] for earlier in old["servers"]):
                if (memo["kind"], memo["place"]) == (earlier["kind"], earlier["place"]) and earlier["answered"]:
                    memo.update(models=copy.deepcopy(earlier["models"]), answered=True)
            held = old.get("held_before", old["held_bytes"])
            if sum(held.values()) > sum(step["held_bytes"].values()):
                step["held_bytes"] = dict(held)
            if old["kind"] == "models":
                step.update(paused_at=old["paused_at"], paused_time=old["paused_time"])
        return replaced

    def _mark_paused(self, step: Step) -> None:
        step["state"], self.changed = "paused", True
        self.lease.save()


def new_step(target: Target, way: str, settings: Settings, device_ids: list[str], unified: bool) -> Step:
    step = {
        "kind": target.kind,
        "key": target.key,
        "target": target.key,
        "label": target.label,
        "how": "stopped",
        "state": "stopping",
        "names": sorted(target.names),
        "view": {**target.view(device_ids), "busy": target.busy},
        "held_bytes": dict(target.held),
        "paused_at": clock.now(),
        "paused_time": time.time(),
        "servers": [copy.deepcopy(server.memo) for server in target.servers],
        "container": target.container,
        "unified": unified,
        **{name: getattr(settings, name) for name in ("grace", "drain_timeout", "health_timeout")},
    }
    if way == "stop":
        step.update(
            copy.deepcopy(target.stop_fields), processes=[who for one in target.servers for who in one.identities]
        )
        if target.kind == "process":
            step["id"] = os.urandom(6).hex()
        elif target.kind == "unit":
            step["units"] = [name for name in step["units"] if name not in target.not_with]
    return step


def unload_step(target: Target, number: int, settings: Settings, device_ids: list[str], unified: bool) -> Step:
    step, server = new_step(target, "unload", settings, device_ids, unified), target.servers[number]
    return {
        **step,
        "kind": "models",
        "key": "models:{}:{}:{}:{}".format(target.key, server.kind, *server.memo["place"]),
        "how": server.api.UNLOADING,
        "held_bytes": {} if number else step["held_bytes"],
        "held_before": {} if number else dict(target.held),
        "servers": [step["servers"][number]],
        "server_uid": processes.uid(server.pid),
        "managed": target.kind != "process",
        "reloads": server.api.reloads(),
        "no_stop": target.no_stop,
    }


def _stopped_meanwhile(target: Target) -> bool:
    """By its owner, while we waited for it or for another."""
    if not target.servers or any(
        processes.alive(server.memo["identity"]) for server in target.servers if server.memo["identity"]
    ):
        return False
    if target.kind == "unit":
        from ..._steps import unit_graph

        return not unit_graph.running(unit_graph.show(Manager(target.owner.uid), [target.unit["Id"]])[0])
    if target.container:
        from ..._steps import container

        return not container.members(container.current(target.container))
    return True


def _list_again(server: Server) -> None:
    if server.memo["models"] is not None:
        with suppress(ServerError), checked_answers():
            server.memo["models"] = server.api.models()


def _freed(old: Device, new: Device) -> int | None:
    pairs = ((old.used_bytes, new.used_bytes), (new.free_bytes, old.free_bytes))
    return max((first - second for first, second in pairs if first is not None and second is not None), default=None)
