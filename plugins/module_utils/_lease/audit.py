# SPDX-License-Identifier: GPL-3.0-or-later
"""Note what is up before the first pause, and name what of it is down after the last. It starts nothing."""

from __future__ import annotations

import json
import os
from contextlib import suppress
from typing import cast

from .._record.lease import Lease
from .._record.record_types import Baseline, Missing, Service
from .._record.schema import wrong_field
from .._record.step_types import PauseStep
from .._record.store import Store
from .._servers.model import StoredIdentity
from .._system import census, clock, files, processes, systemd
from .._system.errors import explain
from .._system.text import fields
from . import inventory

_FILE = "before.audit"
# For what is still starting. It is spent only when something is down.
_PATIENCE = 5.0
_PATIENCE_AFTER_BOOT = 20.0
_ASK_TIMEOUT = 5.0
# The record has only so much room to grow during a release.
_MOST_MISSING = 40


def note_before(lease: Lease, step: PauseStep, source: Lease | None) -> None:
    """Under the lock, before the act. `source` is the lease that the step was copied from."""
    try:
        stored = _read(lease)
        before: Baseline = {"at": clock.now(), "audited": False, "services": [], "users": []}
        if stored and not stored["audited"]:
            before = {**stored}
        else:
            before["services"] = _union(inventory.everything(), stored["services"] if stored else [])
        if inherited := source and _read(source):  # what went down with their stop is now for us to look for
            before["services"] = _union(before["services"], inherited["services"])
            before["at"] = clock.now()
        before["services"] = [one for one in before["services"] if not _starts_on_request(one, step)]
        if step["kind"] != "unit":
            users = {processes.uid(memo["identity"][1]) for memo in step["servers"] if memo["identity"]}
            before["users"] = sorted({*before["users"], *(uid for uid in users if uid is not None)})
        if before != stored:
            _write(lease, before)
    except Exception as error:  # the pause does not depend on it
        lease.note(f"What was up before the pause could not be noted: {explain(error)}")


def waive(lease: Lease, step: PauseStep) -> None:
    """The step is forgotten, so its server is meant to stay down. What merely went down with it is still named."""
    with suppress(OSError):
        if before := _read(lease):
            _write(lease, {**before, "services": [one for one in before["services"] if not _is_itself(one, step)]})


def conclude(store: Store, lease: Lease) -> None:
    """Under the lock, which it lets go if it must wait. It does nothing while the lease still has a pause."""
    before = _read(lease)
    if before is None and os.path.exists(lease.path(_FILE)):
        lease.note("What is down after the restore could not be checked: the note of what was up is damaged.")
    if before is None or lease.pauses:
        return
    down = _look(store, lease, before, before["services"])
    if down and not before["audited"]:
        with store.unlocked():

            def all_are_back() -> bool:
                down[:] = _look(store, lease, before, down)
                return not down

            clock.wait_for(all_are_back, _PATIENCE if lease.same_boot else _PATIENCE_AFTER_BOOT, slowest=0.5)
        if not lease.reload() or lease.pauses:
            return
    lease.set_missing([_shown(one) for one in down[:_MOST_MISSING]])
    if len(down) > _MOST_MISSING:
        lease.note(f"{len(down) - _MOST_MISSING} more ports, units or containers are down than are named here.")
    lease.save_if_possible()
    with suppress(OSError):  # from now on, what the host's owner stops has nothing to do with us
        _write(lease, {**before, "audited": True, "services": down})


def _look(store: Store, lease: Lease, before: Baseline, services: list[Service]) -> list[Service]:
    """Those of `services` that are down, and should not be."""
    try:
        down = _down(services, before["services"])
        down = _not_for_others(store, lease, before, down) if down else []
        return _not_ended_by_themselves(down, before["users"])
    except Exception as error:  # nor does the release
        lease.note(f"What is down after the restore could not be checked: {explain(error)}")
        return []


def _down(services: list[Service], all_before: list[Service]) -> list[Service]:
    ports = inventory.port_numbers()
    units = {_key(one) for one in inventory.units()} if any(one["kind"] == "unit" for one in services) else set()
    down = [one for one in services if one["kind"] == "port" and one["port"] not in ports]
    down += [one for one in services if one["kind"] == "unit" and _key(one) not in units]
    containers = (one for one in services if one["kind"] == "container")
    if gone := [one for one in containers if not processes.alive(processes.Identity.load(one["identity"]))]:
        now = inventory.containers(census.everyone())
        known = {_key(one) for one in all_before}
        # A unit need not name its container, so a new one with the same command stands for one that has gone.
        new = [one["command"] for one in now if _key(one) not in known]
        for one in gone:
            if any(_key(one) == _key(other) or one["id"] == other["id"] for other in now):
                continue
            if one["command"] in new:
                new.remove(one["command"])
            else:
                down.append(one)
    return down


def _not_for_others(store: Store, lease: Lease, before: Baseline, down: list[Service]) -> list[Service]:
    """Without what another lease has paused, or saw up later than we did: its own audit covers that."""
    for other in (other for other in store.leases() if other.id != lease.id and other.pauses):
        theirs = _read(other)
        later = {_key(one) for one in theirs["services"]} if theirs and theirs["at"] > before["at"] else set()
        stops = [step for step in other.pauses if step["kind"] != "models"]
        if stops:
            down = [one for one in down if _key(one) not in later and not any(_is_of(one, step) for step in stops)]
    return down


def _not_ended_by_themselves(down: list[Service], users: list[int]) -> list[Service]:
    passed: set[tuple[int | None, str]] = set()
    for uid in {one["uid"] for one in down if one["kind"] == "unit"}:
        names = [one["name"] for one in down if one["kind"] == "unit" and one["uid"] == uid]
        if uid is None or systemd.has_manager(uid):
            passed.update((uid, name) for name in _need_not_run(systemd.Manager(uid), names))
        elif uid not in users and not systemd.lingers(processes.user_name(uid)):  # a logout that we had no part in
            passed.update((uid, name) for name in names)
    return [one for one in down if one["kind"] != "unit" or (one["uid"], one["name"]) not in passed]


def _need_not_run(manager: systemd.Manager, names: list[str]) -> list[str]:
    """Tasks, and services that ended well and start again when they are wanted."""
    units = _show(manager, names)
    triggers = [name for unit in units for name in unit.get("TriggeredBy", "").split()]
    armed = {name for name, unit in zip(triggers, _show(manager, triggers)) if unit.get("ActiveState") == "active"}

    def on_demand(unit: dict[str, str]) -> bool:
        triggered = not armed.isdisjoint(unit.get("TriggeredBy", "").split())
        return triggered or bool(unit.get("BusName")) or unit.get("StopWhenUnneeded") == "yes"

    return [
        name
        for name, unit in zip(names, units)
        if unit.get("Type") == "oneshot"
        or unit.get("ActiveState") == "active"
        or (unit.get("Result") == "success" and on_demand(unit))
    ]


def _show(manager: systemd.Manager, names: list[str]) -> list[dict[str, str]]:
    wanted = "--property=Type,ActiveState,Result,BusName,TriggeredBy,StopWhenUnneeded"
    text = manager.systemctl("show", wanted, "--", *names, timeout=_ASK_TIMEOUT).out if names else ""
    return [fields(block, "=") for block in text.split("\n\n")]


def _is_of(service: Service, step: PauseStep) -> bool:
    """Whether it is what the step paused."""
    if service["kind"] == "container":
        known = step["container"]
        return known is not None and (service["id"] == known["id"] or service["name"] == known["name"])
    if service["kind"] == "unit":
        return step["kind"] == "unit" and service["uid"] == step["uid"] and service["name"] in step["units"]
    return service.get("pid") in _pids(step) or any(service["port"] in memo["place"] for memo in step["servers"])


def _is_itself(service: Service, step: PauseStep) -> bool:
    """Whether it is what the step is named for, and no companion."""
    if service["kind"] == "unit" and step["kind"] == "unit" and service["name"] != step["unit"]:
        return False
    if service["kind"] == "port" and step["kind"] != "models" and "launcher" in step:
        is_companion = service["port"] in step["launcher"]["ports"] and not step["launcher"]["on_request"]
        return not is_companion and _is_of(service, step)
    return _is_of(service, step)


def _starts_on_request(service: Service, step: PauseStep) -> bool:
    """The port of a server that its manager need not start again until it is asked to. The restore says so itself."""
    on_request = step["kind"] != "models" and "launcher" in step and step["launcher"]["on_request"]
    if not service.get("is_server") or service["pid"] not in _pids(step):
        return False
    return on_request or not any(memo["kind"] == service["owner"] for memo in step["servers"])


def _pids(step: PauseStep) -> set[int]:
    return {who[1] for who in cast(list[StoredIdentity], step.get("processes", []))}


def _key(service: Service) -> tuple[object, ...]:
    return service["kind"], service["name"], service.get("uid"), service.get("engine")


def _union(first: list[Service], second: list[Service]) -> list[Service]:
    known = {_key(one) for one in first}
    return [*first, *(one for one in second if _key(one) not in known)]


def _shown(service: Service) -> Missing:
    entry: Missing = {"kind": service["kind"], "name": service["name"]}
    if service["kind"] == "port":
        entry["port"] = service["port"]
        entry["name"] = service.get("owner") or f"port {service['port']}"
    if (uid := service.get("uid")) is not None:
        entry["user"] = processes.user_name(uid)
    if "engine" in service:
        entry["engine"] = service["engine"]
    return entry


def _read(lease: Lease) -> Baseline | None:
    stored = files.read_slot(lease.path(_FILE))
    return None if wrong_field(stored, Baseline) else cast(Baseline, stored)


def _write(lease: Lease, before: Baseline) -> None:
    """Durably, since a reboot is when most goes missing. A shorter one is written in place, for a full disk."""
    path, text = lease.path(_FILE), json.dumps(before).encode()
    files.overwrite(path, text.ljust(os.path.getsize(path) if os.path.exists(path) else 0), sync=True)
