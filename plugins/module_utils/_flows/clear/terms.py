# SPDX-License-Identifier: GPL-3.0-or-later
"""What clearing reasons about: its options, the facts, a verdict on a holder, and a device against the goal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._probe.attachments import Container
from ..._probe.model import CONTEXT_BYTES, Device, Holder, Snapshot
from ..._system.quantities import MIB, Size
from .lineage import Process, Table

# Before a pattern, it keeps that to the names of containers.
CONTAINER = "container:"
# Merely opening a device can cost a process some pages on it.
TRIVIAL_BYTES = 8 * MIB
# What holders that are spared for these reasons have is not stale, and does not count against `max_used`.
PROTECTED = (
    *("protect", "desktop", "daemon", "ancestor", "lease", "sibling"),
    *("llm_server", "service", "slurm", "kubernetes", "ray"),
)


class Policy(NamedTuple):
    need: Size | None = None
    max_used: Size = Size(5, percent=True)
    scope: str = "orphans"
    targets: Sequence[str] = ()
    protect: Sequence[str] = ()
    count_servers_as_free: bool = False
    removes_exited: bool = False


class Unit(NamedTuple):
    active: bool
    leaders: tuple[int, ...] = ()  # the processes that systemd started; empty if any in it may be one


class Claim(NamedTuple):
    """An open lease."""

    name: str
    ours: bool = False
    uid: int | None = None
    devices: Sequence[str] = ()  # set where its owner runs tasks of their own, which carry no marker
    since: float = 0


class Facts(NamedTuple):
    seen: Snapshot  # with the holders of the devices that were not chosen
    table: Table  # the holders, their ancestors, and what may be of the same job
    uid: int
    callers: frozenset[int] = frozenset()  # this process and its ancestors
    units: Mapping[tuple[int | None, str], Unit] = {}  # by manager and name
    containers: Mapping[str, Container] = {}  # those that an engine within reach knows, by id
    markers: Mapping[str, Claim] = {}  # by the id of each job and hold
    claims: Sequence[Claim] = ()
    container_processes: Mapping[str, Sequence[Process]] = {}  # all in those, when something is protected
    own_container: str | None = None  # the id of the one that this task runs in
    defunct: frozenset[str] = frozenset()  # containers that their engine has stopped or removed
    clients: Mapping[str, Sequence[int]] = {}  # by a container's id: the pids of `docker exec` and the like
    respawners: frozenset[int] = frozenset()  # launchers of a holder that an earlier round ended


class Verdict(NamedTuple):
    holder: Holder | None  # None: a container with no holder in it
    end: bool
    reason: str
    why: str
    container: Container | None = None
    whole: bool = False  # it is ended by stopping its container
    returns: bool = False  # its memory comes back later in a role: a server's, or our own lease's
    needs_root: bool = False  # it is another account's orphan, so waiting will not help
    measures: bool = False  # it is a lease's recorder, which opens a device only to read its figures

    @property
    def protected(self) -> bool:
        return not self.end and self.reason in PROTECTED


class Gauge(NamedTuple):
    """One device against the goal. The parts are bytes, and overlap where a driver counts shared memory twice."""

    device: Device
    short: int  # of the goal
    protected: int
    returning: int
    ending: int
    blocking: int
    unexplained: int
    suspects: Sequence[Verdict] = ()  # those that may have the unexplained part

    @property
    def leaks(self) -> bool:
        return self.unexplained > self.device.slack


def uses(holder: Holder, device_id: str) -> bool:
    size = holder.memory.get(device_id, 0)
    return size is None or size >= TRIVIAL_BYTES


def gauge(device: Device, verdicts: Sequence[Verdict], policy: Policy, seen: Snapshot | None = None) -> Gauge:
    seen = seen or Snapshot([device], [], [])
    pool, total = seen.pool_of(device), device.total_bytes or 0
    live = [(v, v.holder) for v in verdicts if v.holder and v.holder.identity and v.holder.uses_any(pool)]
    held = sum(holder.bytes_on(pool) for _verdict, holder in live)
    protected = sum(holder.bytes_on(pool) for verdict, holder in live if verdict.protected)
    listed = sum(holder.bytes_on(pool) for verdict, holder in live if verdict.end)
    ending = seen.held((holder for verdict, holder in live if verdict.end), device)  # with managed memory
    credit = policy.count_servers_as_free and policy.need is not None
    returning = seen.held((holder for verdict, holder in live if verdict.returns and credit), device)
    in_use, free = (device.used_bytes or 0) - device.idle_bytes, device.free_bytes or 0
    unexplained = max(0, in_use - held)

    suspects = _suspects(live, pool)
    # Where the driver gives no sizes, or the host's pids, it is normal that nobody seems to hold anything.
    is_blind = any(v.holder and (seen.contained or _is_unsized(v.holder, pool)) for v in suspects)
    excused = 0
    if all(verdict.protected for verdict in suspects) and is_blind:
        excused = unexplained
    elif all(verdict.protected for verdict in suspects) and device.keeps_freed:
        unmatched = sum(v.holder.bytes_on(pool) for v in verdicts if v.holder and not v.holder.identity)
        excused = max(0, unexplained - unmatched)
        free, unexplained = free + excused, unexplained - excused
    if credit and any(verdict.returns for verdict in suspects) and not any(verdict.end for verdict in suspects):
        returning += unexplained

    if policy.need is None:
        short = in_use + ending - listed - protected - excused - policy.max_used.of(total)
    else:
        short = policy.need.of(total) - free
    if device.single_context:  # however little an orphan holds, it keeps every job out
        short = max(short, listed)
    return Gauge(device, max(0, short), protected, returning, ending, held - protected - listed, unexplained, suspects)


def _is_unsized(holder: Holder, pool: list[str]) -> bool:
    return any(holder.memory.get(device_id, 0) is None for device_id in pool)


def _suspects(live: list[tuple[Verdict, Holder]], pool: list[str]) -> list[Verdict]:
    """Those that are listed with no size; and those that have the device open, and are not listed at all."""
    # A server's front end opens the device too. If its engine is listed, the driver knows what they have.
    known = {(verdict.reason, holder.owner) for verdict, holder in live if holder.bytes_on(pool) > CONTEXT_BYTES}

    def may_hold(verdict: Verdict, holder: Holder) -> bool:
        if any(device_id in holder.memory for device_id in pool):
            return _is_unsized(holder, pool)
        is_known = verdict.protected and (verdict.reason, holder.owner) in known
        return not (is_known or verdict.measures) and verdict.reason not in ("neighbour", "daemon")

    return [verdict for verdict, holder in live if may_hold(verdict, holder)]
