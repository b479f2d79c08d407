# SPDX-License-Identifier: GPL-3.0-or-later
"""Ask the servers that are in the way what they have, and find out what a stop would take. Nothing is changed."""

from __future__ import annotations

import os
from contextlib import suppress

from ..._probe.devices import read_devices
from ..._probe.model import CPU, Device
from ..._probe.owners import owner_of
from ..._record.step_types import ProcessStop, UnitStop
from ..._steps import launch_facts, process, transient, unit_graph
from ..._system.errors import Failure
from ..._system.systemd import Manager
from . import clients, commands, entering, plan, recipes, sidecars
from .arguments import Settings
from .ask import ask, why_no_unload
from .measure import is_closed
from .names import unit_names
from .owners import untouchable
from .target import Target


def examine(targets: list[Target], settings: Settings, devices: list[Device]) -> list[Target]:
    """The same targets, with answers from those that are in the way and from those that would go down with them."""
    ids, unified = [device.id for device in devices], any(device.unified for device in devices)
    found = {target.key: target for target in targets}
    for target in targets:
        hidden = _is_hidden(target) and target.could_use
        if target.answers is None and not target.excluded and (hidden or plan.in_the_way(target, settings, ids)):
            examined = _examined(target, targets, settings, unified)
            if reported := _reported(examined):
                examined = examined._replace(likely=dict.fromkeys(examined.may_hold, reported))
            found[target.key] = _with_reported_memory(examined, ids) if hidden else examined
    for target in list(found.values()):
        for other in plan.dependants(target, list(found.values())):
            if other.answers is None:
                found[other.key] = _examined(other, targets, settings, unified)
    return list(found.values())


def _examined(target: Target, everyone: list[Target], settings: Settings, unified: bool) -> Target:
    for server in target.servers:
        server.api.holds_unlisted = bool(target.may_hold)
    answers = tuple(map(ask, target.servers))
    target = target._replace(answers=answers, no_unload=why_no_unload(target.servers, answers, unified))
    if target.blocks and not all(server.api.LOADS_IN_CHILDREN for server in target.servers):
        target = target._replace(no_unload="an unload would leave it the device's only context")
    if target.no_stop:  # else even for an unload: a server that dies meanwhile is started again
        return target
    try:
        if target.commands:
            return target._replace(command_stop=commands.stop_of(target, target.commands))
        sidecars.require_no_visitor(target)
        if target.kind == "container":
            return _with_container_stop(target, everyone, settings)
        if target.kind == "unit":
            stop = _unit_stop(target, everyone, settings)
            sidecars.require_none(target, stop["units"])
            return target._replace(unit_stop=stop)
        sidecars.require_none(target, [])
        return target._replace(process_stop=_process_stop(target))
    except Failure as failure:
        return target._replace(no_stop=failure.msg)


def _with_container_stop(target: Target, everyone: list[Target], settings: Settings) -> Target:
    home, facts = target.container, target.servers[0].container
    if home and facts:
        joined = sidecars.of_container(home, settings.protect)
        target = target._replace(container=recipes.remembered(home, facts), sidecars=joined)
        _require_included(plan.dependants(target, everyone))
    return target


def _process_stop(target: Target) -> ProcessStop:
    top, home = target.top or target.servers[0].pid, target.servers[0].home
    for server in target.servers:
        launch_facts.require_model(server.pid)
    if home and owner_of(top).kind == "container":
        launch = entering.launch(top, home)
    else:
        launch = launch_facts.read(top)
        launch["argv"] = clients.without_terminal(launch["argv"])
    stop: ProcessStop = {"launch": launch, "signature": process.signature(top)}
    if target.shell:
        stop["shell"] = target.shell
    if top != target.servers[0].pid and len(target.servers) == 1 and not home:
        with suppress(Failure):
            stop["alone"] = {"id": os.urandom(6).hex(), "launch": launch_facts.read(target.servers[0].pid)}
    return stop


def _require_included(others: list[Target]) -> None:
    for other in others:
        if other.excluded:
            why = other.excluded.removeprefix("it ")
            raise Failure("blocked", f"stopping it would stop {other.label}, which {why}")


def _unit_stop(target: Target, everyone: list[Target], settings: Settings) -> UnitStop:
    """Raises a Failure that says why, if the stop is not allowed."""
    manager = Manager(target.owner.uid)
    stop = unit_graph.describe(manager, dict(target.unit))
    stopped = [*stop.triggers, *stop.units]
    if refusal := stop.refusal or untouchable(manager.uid, stopped):
        raise Failure("blocked", refusal)
    _require_included(plan.among_units(stop.units, target, everyone))
    for name in stopped:
        if any(entry.matches({*unit_names(name), f"uid:{manager.uid or 0}"}) for entry in settings.protect):
            raise Failure("blocked", f"stopping it would stop {name}, which is protected")
    return {
        "unit": target.unit["Id"],
        "uid": manager.uid,
        "invocation": target.unit["InvocationID"],
        "units": stop.units,
        "triggers": stop.triggers,
        "only_with": stop.only_with,
        "transient": {name: transient.recipe(manager, name, path) for name, path in stop.transient.items()},
    }


def _is_hidden(target: Target) -> bool:
    """Whether it is another user's, whose memory the driver may not show us."""
    return not target.memory and is_closed(target)


def _reported(target: Target) -> int:
    return sum(model.get("device_bytes", 0) for answer in target.answers or () for model in answer.memo["models"] or ())


def _with_reported_memory(target: Target, device_ids: list[str]) -> Target:
    """A server's own figure will do, if it can only be that device's."""
    reported = _reported(target)
    if reported and len(device_ids) == 1 and device_ids != [CPU] and len(read_devices()) == 1:
        return target._replace(memory={device_ids[0]: reported}, memory_unknown=False, may_hold=frozenset())
    return target
