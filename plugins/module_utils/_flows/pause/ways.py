# SPDX-License-Identifier: GPL-3.0-or-later
"""How each target can be paused, if at all. Servers are asked, and nothing is changed."""

from __future__ import annotations

import os

from ..._probe.model import CPU, Device
from ..._servers import reach
from ..._servers.api import ServerError, checked_answers
from ..._servers.drain import Traffic
from ..._steps import serving
from ..._system.errors import Failure
from ..._system.systemd import Manager
from .arguments import Settings
from .owners import untouchable
from .plan import PROCESS, SERVICE, UNLOAD, Offer
from .target import Server, Target, unit_names


def examine(target: Target, everyone: list[Target], settings: Settings, devices: list[Device]) -> None:
    """Fills in `no_unload` and `no_stop`, and what the steps will need."""
    for server in target.servers:
        ask(server)
    unified = any(device.unified for device in devices)
    obstacles = [_unload_obstacle(server, unified) for server in target.servers] or ["it is not running"]
    target.no_unload = next(filter(None, obstacles), None)
    if settings.method != "unload" and not target.no_stop:
        try:
            _prepare_stop(target, everyone, settings)
        except Failure as failure:
            target.no_stop = failure.msg


def ask(server: Server) -> None:
    """After the first answer that fails, it is asked nothing more."""
    api, entry = server.api, server.entry
    api.given_key = entry.key if entry else None
    reach.connect(api, server.pids, server.container)
    memo = server.memo = serving.remember(server.kind, api, entry.health_url if entry else None)
    server.trouble = None
    try:
        with checked_answers():
            serving.check_health(api, memo)
            memo["answered"] = bool(server.kind or memo["health_url"])
            memo["models"] = api.models()
    except ServerError as trouble:
        server.trouble = str(trouble)
    traffic = Traffic(api, ask=not server.trouble)
    server.busy = traffic.busy()
    server.counts = not server.trouble and not traffic.trouble
    if traffic.trouble and memo["models"] is None:
        server.trouble = str(traffic.trouble)


def credit_reported(target: Target, devices: list[Device]) -> None:
    """Where the driver hides another user's memory, a server's own figure will do, if it can only be that device's."""
    reported = sum(model.get("device_bytes", 0) for one in target.servers for model in one.memo["models"] or ())
    if reported and len(devices) == 1 and devices[0].id != CPU:
        from ..._probe.devices import read_devices

        if len(read_devices()) == 1:
            target.held, target.unknown = {devices[0].id: reported}, False


def hidden(target: Target) -> bool:
    return not target.held and any(not os.access(f"/proc/{one.pid}/fd", os.R_OK) for one in target.recognised)


def loaded(target: Target) -> bool:
    return any(server.memo["models"] for server in target.servers)


def preferred(target: Target, method: str) -> str | None:
    """The gentlest way that a client cannot undo; failing that, any."""
    can_unload, can_stop = method != "stop" and not target.no_unload, method != "unload" and not target.no_stop
    if can_unload and not (can_stop and target.reloads):
        return "unload"
    return "stop" if can_stop else None


def offer(target: Target, device_ids: list[str]) -> Offer:
    rung = UNLOAD if target.way == "unload" else PROCESS if target.kind == "process" else SERVICE
    return Offer(target.key, rung, target.busy, {device_id: target.held.get(device_id, 0) for device_id in device_ids})


def obstacle(target: Target, method: str) -> str:
    """Why there is no way."""
    stop = "method is unload" if method == "unload" else target.no_stop
    unload = "method is stop" if method == "stop" else target.no_unload
    return f"{stop}, and {unload}"


def _unload_obstacle(server: Server, unified: bool) -> str | None:
    return server.api.cannot_unload(unified) or (f"it {server.trouble}" if server.trouble else None)


def _prepare_stop(target: Target, everyone: list[Target], settings: Settings) -> None:
    if target.kind == "process":
        from ..._steps import launch_facts, process

        pid = target.servers[0].pid
        target.stop_fields = {"launch": launch_facts.read(pid), "signature": process.signature(pid)}
    elif target.kind == "unit":
        from ..._steps import unit_graph

        manager = Manager(target.owner.uid)
        fields = target.stop_fields = unit_graph.describe(manager, target.unit)
        stopped = [*fields["triggers"], *fields["units"]]
        spared = [f"{other.label}: {other.excluded}" for other in dependants(target, everyone) if other.excluded]
        for name in stopped:
            if any(entry.matches({*unit_names(name), f"uid:{manager.uid or 0}"}) for entry in settings.protect):
                spared.append(f"{name}: it is protected")
        if refusal := fields.pop("refusal") or untouchable(manager.uid, stopped):
            raise Failure("blocked", refusal)
        if spared:
            raise Failure("blocked", f"stopping it would stop {spared[0].replace(': it', ', which', 1)}")
        if fields["transient"]:
            from ..._steps.transient import recipe

            fields["transient"] = {name: recipe(manager, name, path) for name, path in fields["transient"].items()}


def dependants(target: Target, everyone: list[Target]) -> list[Target]:
    """The other targets that would go down with it."""
    units = target.stop_fields.get("units", ())
    same_manager = (other for other in everyone if other.kind == "unit" and other.owner.uid == target.owner.uid)
    return [other for other in same_manager if other is not target and other.owner.name in units]
