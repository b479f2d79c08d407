# SPDX-License-Identifier: GPL-3.0-or-later
"""What clearing reasons about: its options, the facts, a verdict on a holder, and a device against the goal."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ..._probe.attachments import Container
from ..._probe.model import Device, Holder, Snapshot
from ..._system.quantities import MIB, Size
from .lineage import Process, Table

# Merely opening a device can cost a process some pages on it.
TRIVIAL_BYTES = 8 * MIB
# What holders that are spared for these reasons have is not stale, and does not count against `max_used`.
PROTECTED = ("protect", "desktop", "daemon", "ancestor", "lease", "llm_server", "service", "slurm", "kubernetes", "ray")


class Policy(NamedTuple):
    need: Size | None = None
    max_used: Size = Size(5, percent=True)
    scope: str = "orphans"
    targets: Sequence[str] = ()
    protect: Sequence[str] = ()
    count_servers_as_free: bool = False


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
    table: Table  # the holders and their ancestors
    uid: int
    callers: frozenset[int] = frozenset()  # this process and its ancestors
    units: Mapping[tuple[int | None, str], Unit] = {}  # by manager and name
    containers: Mapping[str, Container] = {}  # those that an engine within reach knows, by id
    markers: Mapping[str, Claim] = {}  # by the id of each job and hold
    claims: Sequence[Claim] = ()
    container_processes: Mapping[str, Sequence[Process]] = {}  # all in those, when something is protected
    respawners: frozenset[int] = frozenset()  # launchers of a holder that an earlier round ended


class Verdict(NamedTuple):
    holder: Holder | None  # None: a container with no holder in it
    end: bool
    reason: str
    why: str
    container: Container | None = None
    whole: bool = False  # it is ended by stopping its container
    returns: bool = False  # its memory comes back later in a role: a server's, or our own lease's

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

    @property
    def leaks(self) -> bool:
        """Drivers' lists always fall a little short of the whole."""
        return self.unexplained > max(8 * TRIVIAL_BYTES, (self.device.total_bytes or 0) // 200)


def uses(holder: Holder, device_id: str) -> bool:
    size = holder.memory.get(device_id, 0)
    return size is None or size >= TRIVIAL_BYTES


def gauge(device: Device, verdicts: Sequence[Verdict], policy: Policy) -> Gauge:
    live = [(v, v.holder.bytes_on([device.id])) for v in verdicts if v.holder and v.holder.identity]
    protected = sum(size for verdict, size in live if verdict.protected)
    ending = sum(size for verdict, size in live if verdict.end)
    held, total = sum(size for _verdict, size in live), device.total_bytes or 0
    in_use = (device.used_bytes or 0) - device.idle_bytes
    if policy.need is None:
        short = in_use - protected - policy.max_used.of(total)
    else:
        short = policy.need.of(total) - (device.free_bytes or 0)
    credit = policy.count_servers_as_free and policy.need is not None
    returning = sum(size for verdict, size in live if verdict.returns and credit)
    return Gauge(device, max(0, short), protected, returning, ending, held - protected - ending, max(0, in_use - held))
