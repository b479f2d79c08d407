# SPDX-License-Identifier: GPL-3.0-or-later
"""The evidence that a paused server has come back, in its old form or another. This only looks."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from .._probe.model import CPU
from .._probe.owners import owner_of
from .._probe.snapshot import snapshot
from .._record import daemons, work
from .._record.lease import Lease
from .._record.marker import marker_of
from .._record.record_types import Trait
from .._record.step_types import PauseStep
from .._servers import recognise, sockets
from .._servers.model import ServerMemo
from .._system import census, clock, files, processes
from .._system.engines import LABEL, NAMES, Engine
from .._system.errors import Failure
from .._system.systemd import Manager
from .._system.text import printable
from . import arrival, inside, job_containers, process, serving
from .return_signs import checksum, command_of, is_in_unit

# On `cpu` every process is a holder.
_MODEL_BYTES_ON_CPU = 256 << 20
_START_SECONDS = 5.0
_UP = ("active", "activating", "reloading")


class Sighting(NamedTuple):
    what: str  # for people
    run: str  # differs from one return to the next
    pids: list[int]  # the first process of each server, or of the unit or container
    own_form: bool  # it is the step's own unit or container
    same: bool  # it is that, or has the very same command
    on_devices: bool = False
    whole: bool = True  # every server of the step is there


def trait_of(pid: int) -> Trait:
    """What tells a server from others of its kind, and can be read only while it runs."""
    variables = processes.environment(pid) or {}
    return {
        "command": command_of(pid),
        "devices": checksum(sorted(item for item in variables.items() if item[0].endswith("_VISIBLE_DEVICES"))),
        "address": checksum(sorted(item for item in variables.items() if item[0].endswith(("PORT", "HOST")))),
        "folder": checksum(files.read_link(f"/proc/{pid}/cwd")),
        "uid": processes.uid(pid),
        "our_network": sockets.in_our_network(pid),
    }


def are_alike(first: PauseStep, second: PauseStep) -> bool:
    """Whether undoing one would look like the other's return."""
    places = [(memo["kind"], memo["place"]) for memo in first["servers"]]
    return first["target"] == second["target"] or any(
        (one["kind"], one["place"]) in places for one in second["servers"]
    )


class Search:
    """One look at the host, for any of a lease's pauses. `suspects` are old processes that have changed program."""

    def __init__(self, lease: Lease, leases: Sequence[Lease], suspects: Collection[int] = ()) -> None:
        self.lease, self.leases, self.suspects = lease, leases, suspects
        self.seen = census.everyone()
        self.undecided = False  # something may yet turn out to be a return

    def find(self, step: PauseStep) -> Sighting | None:
        new = self._new(step)
        found = self._own_form(step, new) or self._other_form(step, new)
        return None if found and self._is_spared(step, found.pids[0]) else found

    def find_stray(self, step: PauseStep) -> Sighting | None:
        """A copy that the step's undo would not take for its own. The manager is asked only if there is a copy."""
        new = self._new(step)
        found = self._other_form(step, new)
        if found is None or self._is_spared(step, found.pids[0]) or self._own_form(step, new):
            return None
        if not all(memo["listened"] for memo in step["servers"]):  # without a port, it could be a twin
            return None
        if step["kind"] == "unit":  # an active one need not have a process, as after `compose up -d`
            return None if Manager(step["uid"]).show(step["unit"], "ActiveState")["ActiveState"] in _UP else found
        if step["kind"] == "container":
            return found
        users = [trait["uid"] for trait in self.lease.marks(step)["traits"]]
        return found if step["kind"] == "process" and users and processes.uid(found.pids[0]) not in users else None

    def family(self, pids: Collection[int]) -> list[int]:
        """These, and everything below them."""
        children: dict[int, list[int]] = {}
        for pid, one in self.seen.items():
            children.setdefault(one.ppid, []).append(pid)
        found = list(pids)
        for parent in found:
            found += children.pop(parent, [])
        return list(dict.fromkeys(found))

    def identities(self, pids: Collection[int]) -> list[processes.Identity]:
        """Of those that are still the processes which this search saw."""
        now = (one for one in map(processes.stat, pids) if one and one.pid in self.seen)
        return [one.identity() for one in now if one.started == self.seen[one.pid].started]

    def launchers(self, step: PauseStep, pids: Collection[int]) -> list[int]:
        """Above these: a new run of the very launcher that the step ended."""
        new = self._new(step)
        above = {parent.pid for pid in pids for parent in processes.ancestors(pid) if parent.pid in new}
        signature = step["signature"] if step["kind"] == "process" else None
        return [pid for pid in above if command_of(pid) and process.signature(pid) == signature]

    def _new(self, step: PauseStep) -> list[int]:
        """Oldest first. Start times are rounded down to a tick, and what the step ended is older by far."""
        since = step["paused_at"] - 0.01
        new = [pid for pid, one in self.seen.items() if one.started >= since or pid in self.suspects]
        return sorted(new, key=lambda pid: (self.seen[pid].started, pid))

    def _own_form(self, step: PauseStep, new: list[int]) -> Sighting | None:
        if step["kind"] == "unit":
            members = [pid for pid in new if _is_in_unit(pid, step["unit"], step["uid"])]
            facts = Manager(step["uid"]).show(step["unit"], "ActiveState", "InvocationID") if members else {}
            if facts.get("ActiveState") in _UP:
                return Sighting("the same unit", facts["InvocationID"], members[:8], own_form=True, same=True)
        elif step["kind"] == "container" and step["container"]:
            # Without a new monitor it has not started, and asking could wake the engine.
            monitors = [pid for pid in new if self.seen[pid].name in ("conmon", "containerd-shim")]
            state = (inside.current(step["container"]) or {}).get("State", {}) if monitors else {}
            if state.get("Running") and state.get("Pid"):
                return Sighting("the same container", state["StartedAt"], [state["Pid"]], own_form=True, same=True)
            self.undecided |= any(map(self._is_starting, monitors))
        return None

    def _is_starting(self, monitor: int) -> bool:
        """The engine calls a container running only a little after its monitor has begun."""
        return clock.now() < self.seen[monitor].started + _START_SECONDS

    def _other_form(self, step: PauseStep, new: list[int]) -> Sighting | None:
        traits: list[Trait | None] = [*self.lease.marks(step)["traits"], *[None] * len(step["servers"])]
        copies = [next(self._copies(step, memo, trait, new), None) for memo, trait in zip(step["servers"], traits)]
        found = [one for one in copies if one]
        if not found:
            return None
        return found[0]._replace(
            pids=[one.pids[0] for one in found],
            same=all(one.same for one in found),
            on_devices=all(one.same or one.on_devices for one in found),
            whole=len(found) == len(copies),
        )

    def _copies(self, step: PauseStep, memo: ServerMemo, trait: Trait | None, new: list[int]) -> Iterator[Sighting]:
        if memo["identity"] and processes.alive(processes.Identity.load(memo["identity"])):
            return  # it was only unloaded, and has not been replaced
        if memo["kind"]:
            pids = [api.pid for api in serving.find(memo, [p for p in new if recognise.kind_of(p) == memo["kind"]])]
        else:
            command = trait["command"] if trait else None
            pids = [pid for pid in new if command and command_of(pid) == command != command_of(self.seen[pid].ppid)]
        for pid in (pid for pid in pids if not self._is_ours(pid)):
            now, who = trait_of(pid), processes.identify(pid)
            here = now["our_network"] and (trait["our_network"] if trait else not step["container"])
            if not (here or _is_at_home(step, pid)):
                continue  # in another network, its port says nothing
            same = trait is not None and all(now[part] == trait[part] for part in ("command", "devices"))
            if trait and not memo["kind"]:  # a command alone says little of a program that we do not know
                if now["address"] != trait["address"]:
                    continue
                same = (
                    same and (now["folder"], now["uid"]) == (trait["folder"], trait["uid"]) and step["kind"] != "unit"
                )
            on_devices = not same and not self._users.isdisjoint(self.family([pid]))
            if same or on_devices or (memo["kind"] and self._listens(pid)):
                yield Sighting(_described(pid), f"{who}", [pid], False, same, on_devices)
            self.undecided |= not (same or on_devices)

    def _listens(self, pid: int) -> bool:
        return not sockets.inodes(self.family([pid])).isdisjoint(one.inode for one in sockets.listeners(pid))

    @cached_property
    def _users(self) -> set[int]:
        """The processes that use the lease's devices."""
        with suppress(Failure):
            seen = snapshot(self.lease.devices)
            return {
                holder.pid
                for device in seen.devices
                for holder in (*seen.users_of(device.id), *seen.may_hold(device))
                if holder.identity and (device.id != CPU or holder.bytes_on([CPU]) >= _MODEL_BYTES_ON_CPU)
            }
        return set()

    def _is_ours(self, pid: int) -> bool:
        """Whether it is the work of a lease: a job or hold, or a container that one runs."""
        steps = [(lease, step) for lease in self.leases for step in lease.work]
        parents = [who.pid for lease, step in steps if (who := daemons.identity(lease.folder, work.daemon_of(step)))]
        line = [pid, *(parent.pid for parent in processes.ancestors(pid))]
        if any(member in parents or marker_of(member) for member in line):
            return True
        facts = container_around(pid) if steps else None
        if facts is None:
            return False
        labelled = LABEL in (facts["Config"].get("Labels") or {})
        return labelled or any(one["id"] == facts["Id"] for one in job_containers.find(self.family(parents)))

    def _is_spared(self, step: PauseStep, pid: int) -> bool:
        """Whether a lease's restore started it."""
        spared = self.lease.marks(step)["spared"]
        line = [pid, *(parent.pid for parent in processes.ancestors(pid))]
        if any(list(processes.identify(member) or ()) in map(list, spared) for member in line):
            return True
        return "/gpulease-server-" in census.group_of(pid) and self._is_restored(line)

    def _is_restored(self, line: list[int]) -> bool:
        """A loop that an earlier lease restored can bring its server back like any other."""
        unit = census.group_of(line[0])
        first = [self.seen[pid].started for pid in line if pid in self.seen and census.group_of(pid) == unit]
        return bool(first) and min(first) >= self.lease.record["acquired"]


def container_around(pid: int) -> inside.Inspected | None:
    owner = owner_of(pid)
    if owner.kind == "container" and owner.engine in NAMES and owner.name:
        with suppress(Failure):  # this account cannot use that engine
            return inside.inspect(Engine(owner.engine, owner.uid), owner.name)
    return None


def _is_at_home(step: PauseStep, pid: int) -> bool:
    """Whether it is in a container of the step's, or in one that has its name."""
    homes = [home for home in ([step["container"]] if step["kind"] == "models" else arrival.homes(step)) if home]
    facts = container_around(pid) if homes else None
    return facts is not None and any(facts["Name"].lstrip("/") == home["name"] for home in homes)


def _is_in_unit(pid: int, unit: str, uid: int | None) -> bool:
    if not is_in_unit(pid, unit):
        return False
    owner = owner_of(pid)
    return unit in (owner.name, owner.unit) and owner.uid == uid


def _described(pid: int) -> str:
    owner, parent = owner_of(pid), next(processes.ancestors(pid), None)
    if owner.kind.endswith("_unit"):
        return printable(f"pid {pid} in {owner.name}", 120)
    if owner.kind == "container":
        return f"pid {pid} in the container {(owner.name or '')[:12]}"
    return printable(f"pid {pid} under {parent.name} (pid {parent.pid})") if parent and parent.pid > 1 else f"pid {pid}"
