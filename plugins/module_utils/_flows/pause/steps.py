# SPDX-License-Identifier: GPL-3.0-or-later
"""The steps that a move puts in the record."""

from __future__ import annotations

import copy
import os
import time
from collections.abc import Sequence
from typing import cast

from ..._probe.model import Device
from ..._record.step_types import ModelsStep, PauseFields, PauseStep, StopFields, StopStep, WatchStep
from ..._servers.model import ServerMemo, StoredIdentity
from ..._system import clock, processes
from . import commands
from .arguments import Settings
from .plan import Move
from .target import Server, Target


class Steps:
    def __init__(self, settings: Settings, devices: list[Device]) -> None:
        self.settings = settings
        self.device_ids = [device.id for device in devices]
        self.unified = any(device.unified for device in devices)

    def rehearse(self, move: Move) -> list[PauseStep]:
        """For check mode."""
        memos = [answer.memo for answer in move.target.answers or ()]
        if move.way == "stop":
            return [self.stop(move, memos)]
        return [self.unload(move.target, number, memo) for number, memo in enumerate(memos)]

    def stop(self, move: Move, memos: list[ServerMemo]) -> StopStep:
        target = move.target
        if target.commands and not memos:
            memos = [commands.memo(target.commands)]
        ended: list[StoredIdentity] = [*(who for server in target.servers for who in server.identities), *target.others]
        fields = cast(StopFields, {**self._fields(target, memos), "processes": ended})
        if target.launcher:
            fields["launcher"] = target.launcher
        if target.kind != "container" and any(server.home for server in target.servers):
            fields["homes"] = [server.home for server in target.servers]
        step_id = os.urandom(6).hex()
        if target.command_stop:
            return {"kind": "command", **fields, **target.command_stop, "id": step_id, "stayed_up": False}
        if target.unit_stop:
            units = [name for name in target.unit_stop["units"] if name not in move.apart]
            return {"kind": "unit", **fields, **copy.deepcopy(target.unit_stop), "units": units}
        if target.process_stop:
            return {"kind": "process", **fields, **target.process_stop, "id": step_id, "twins": []}
        sidecars = [sidecar for sidecar in target.sidecars if sidecar["id"] not in move.apart]
        return {"kind": "container", **fields, "sidecars": sidecars}

    def unload(self, target: Target, number: int, memo: ServerMemo) -> ModelsStep:
        """For one of the target's servers. The first one's step stands for all of the target's memory."""
        server, (host, port) = target.servers[number], memo["place"]
        memory = target.held if number == 0 else {}
        step: ModelsStep = {
            "kind": "models",
            **self._fields(target, [memo]),  # type: ignore[typeddict-item]  # mypy misses the optional returned_at
            "key": f"models:{target.key}:{server.kind}:{host}:{port}",
            "how": server.api.UNLOADING,
            "container": server.home,
            "held_bytes": dict(memory),
            "held_before": dict(memory),
            "server_uid": processes.uid(server.pid),
            "managed": target.kind != "process",
            "reloads": server.api.reloads(),
            "in_children": server.api.LOADS_IN_CHILDREN,
            "no_stop": target.no_stop,
        }
        if not target.no_stop and len(target.servers) == 1:
            step["restart"] = self.stop(Move(target, "stop"), [memo])
        return step

    def _fields(self, target: Target, memos: list[ServerMemo]) -> PauseFields:
        return {
            "key": target.key,
            "target": target.key,
            "label": target.label,
            "how": "stopped",
            "state": "stopping",
            "names": sorted(target.names),
            "view": {**target.view(self.device_ids), "busy": target.busy},
            "held_bytes": target.held,
            "paused_at": clock.now(),
            "paused_time": time.time(),
            "servers": copy.deepcopy(memos),
            "container": target.container,
            "unified": self.unified,
            "exclusive": self.settings.exclusive,
            "grace": self.settings.grace,
            "drain_timeout": self.settings.drain_timeout,
            "health_timeout": self.settings.health_timeout,
        }


def watch(target: Target, server: Server, device_ids: list[str]) -> WatchStep:
    return {
        "kind": "watch",
        "label": target.label,
        "watched": target.key,
        "server": server.kind,
        "identity": processes.identify(server.pid) or ["", server.pid, 0],
        "pids": sorted(server.pids),
        "in_children": server.api.LOADS_IN_CHILDREN,
        "held": target.bytes_on(device_ids),
        "since": clock.now(),
        "looked": clock.now(),
    }


def inherit(step: StopStep, ours: Sequence[PauseStep], theirs: Sequence[PauseStep]) -> list[PauseStep]:
    """Give a new step what earlier ones knew of its target. Returns those of ours that it makes needless."""
    theirs = [old for old in theirs if old["target"] == step["target"]]
    shared_unloads = {old["key"] for old in theirs if old["kind"] == "models"}
    replaced = [old for old in ours if old["target"] == step["target"] and old["key"] not in shared_unloads]
    for old in theirs:
        if old["kind"] != "models":
            _take_from(old, step)
    for old in replaced:
        _take_from(old, step)
    return replaced


def _take_from(old: PauseStep, step: StopStep) -> None:
    if old["kind"] == "unit" and step["kind"] == "unit":  # it has been started again, or its stop was cut short
        step["triggers"] = list(dict.fromkeys([*old["triggers"], *step["triggers"]]))
        step["units"] = list(dict.fromkeys([*old["units"], *step["units"]]))
        step["transient"] = {**old["transient"], **step["transient"]}
    if old["kind"] == "container" and step["kind"] == "container":  # its side-cars are still down
        sidecars = {one["name"]: one for one in (*old.get("sidecars", ()), *step.get("sidecars", ()))}
        step["sidecars"] = list(sidecars.values())
    for memo in step["servers"]:
        for earlier in old["servers"]:
            if (memo["kind"], memo["place"]) == (earlier["kind"], earlier["place"]) and earlier["answered"]:
                memo["models"], memo["answered"] = copy.deepcopy(earlier["models"]), True
                if "settings" in earlier:
                    memo["settings"] = dict(earlier["settings"])
    memory = old["held_before"] if old["kind"] == "models" else old["held_bytes"]
    if sum(memory.values()) > sum(step["held_bytes"].values()):
        step["held_bytes"] = dict(memory)
    if old["kind"] == "models":
        step["paused_at"], step["paused_time"] = old["paused_at"], old["paused_time"]
