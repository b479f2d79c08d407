# SPDX-License-Identifier: GPL-3.0-or-later
"""In a borrow's recorder: the most memory that the lease's own jobs have had, apart from everyone else's.

Listing a driver's processes costs more than a sample, so it is done when the level rises, within an allowance of CPU.
"""

from __future__ import annotations

import os
import time
from collections.abc import Collection
from contextlib import suppress

from .._probe.devices import Sampler
from .._probe.model import CONTEXT_BYTES, CPU, Device, Use
from .._record import daemons
from .._record.marker import marker_of
from .._record.recordings import JobPeaks
from .._record.step_types import JobStep
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.isolation import isolated
from .._system.quantities import KIB, MIB

# CPU seconds at first, and the share of a core after that.
_ALLOWANCE, _SHARE = 0.5, 0.002
_SOONEST, _LATEST = 0.1, 10.0
_NOISE = 16 * MIB
# Less is an interpreter's own heap.
_NOTABLE_RAM = 64 * MIB
_MOST_QUESTIONS = 20


class JobMeter:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._jobs: list[JobStep] = []
        self._containers: dict[str, int] = {}  # by job id, its first process
        self._is_ours: dict[int, bool] = {}
        self._peaks: dict[str, int] = {}
        self._levels: dict[str, int] = {}  # the lowest since the last look
        self._unlisted: dict[str, int] = {}  # the least memory that was no listed process's
        self._doubted: set[str] = set()
        self._growing = False  # at the last look
        self._unsettled = False  # no look has yet shown that they went no higher
        self._began = self._looked = self._spent = 0.0
        self._questions = 0

    @property
    def peaks(self) -> JobPeaks | None:
        """Of a job with managed memory a driver lists only the context, and the rest shows as nobody's."""
        if not self._peaks or any(self._peaks[key] <= CONTEXT_BYTES for key in self._doubted):
            return None
        return {"bytes": dict(self._peaks), "settled": not self._unsettled}

    def follow(self, jobs: list[JobStep]) -> None:
        if {step["id"] for step in jobs} - {step["id"] for step in self._jobs}:
            self._began, self._looked, self._spent, self._questions = clock.now(), 0, 0, 0
        self._jobs = jobs

    def wanted_in(self) -> float:
        """Between samples too, while a job is young or growing. Otherwise a short one would show no peak."""
        age = clock.now() - self._began
        if not self._jobs or not self._affords(0.5):
            return _LATEST
        return _SOONEST if self._growing else max(_SOONEST, age / 5)

    def measure(self, read: Sampler, devices: list[Device] | None, uses: list[Use] | None) -> None:
        """`devices` are those of the sample that was just taken, if one was; and `uses` too, if it listed them."""
        found = (daemons.identity(self._folder, f"job-{step['id']}") for step in self._jobs)
        runners = {one.pid for one in found if one}
        self._growing &= bool(runners)
        if not (runners or (self._jobs and not self._looked)):  # the first look shows how things stood before
            return
        if devices and uses is not None:
            self._looked = clock.now()
            self._note(devices, uses, runners)
            return
        if devices and not (self._rose(devices) or self._growing or clock.now() >= self._looked + _LATEST):
            return
        if not self._affords(1):
            self._unsettled |= bool(devices and self._rose(devices))
            return
        before, uses = _cpu_seconds(), []
        devices = read(uses)
        self._spent += _cpu_seconds() - before
        self._looked, self._levels = clock.now(), {device.id: _level(device) for device in devices}
        self._note(devices, uses, runners)

    def _affords(self, part: float) -> bool:
        return self._spent <= part * (_ALLOWANCE + _SHARE * (clock.now() - self._began))

    def _rose(self, devices: list[Device]) -> bool:
        for device in devices:
            self._levels[device.id] = min(_level(device), self._levels.get(device.id, 0))
        return any(_level(device) > self._levels[device.id] + _NOISE for device in devices)

    def _note(self, devices: list[Device], uses: list[Use], runners: set[int]) -> None:
        theirs = {key for step in self._jobs for key in step["devices"]}
        devices = [device for device in devices if device.id in theirs]
        uses = [use for use in uses if use.device_id in theirs]
        if CPU in theirs and runners:
            self._find_containers()
        nodes = {node for device in devices for node in (*device.nodes, *device.shared_nodes)}
        known = self._is_ours
        self._is_ours = {u.pid: known[u.pid] if u.pid in known else self._owns(u.pid, runners, nodes) for u in uses}
        began, sizes = _cpu_seconds(), {}
        for device in devices:
            there = [use for use in uses if use.device_id == device.id]
            ours = [use for use in there if self._is_ours[use.pid]]
            if any(use.used_bytes is None for use in ours):
                self._growing, self._unsettled = False, True
                return
            size = sum(use.used_bytes or 0 for use in ours)
            if device.id == CPU or (size and _as_ram(device)):
                family = processes.family({*runners, *self._containers.values(), *(use.pid for use in ours)})
                size += min(_anonymous(family - runners), _as_ram(device))
            unlisted = (device.used_bytes or 0) - sum(use.used_bytes or 0 for use in there)
            least = self._unlisted[device.id] = min(max(0, unlisted), self._unlisted.get(device.id, 1 << 62))
            if size:
                sizes[device.id] = size
                if device.id != CPU and unlisted - least > max(device.slack, CONTEXT_BYTES):
                    self._doubted.add(device.id)
        self._spent += _cpu_seconds() - began
        self._growing = any(size > 1.05 * self._peaks.get(key, 0) for key, size in sizes.items())
        if sizes:  # a job that was still growing when it was last seen may have gone much higher
            self._unsettled = self._growing
            self._peaks.update({key: max(size, self._peaks.get(key, 0)) for key, size in sizes.items()})

    def _owns(self, pid: int, runners: set[int], nodes: Collection[str]) -> bool:
        """In a pod the driver's pids are the host's, and can name any process here, or none."""
        process = processes.stat(pid)
        if process is None or process.started < self._began - daemons.START_TIMEOUT:
            return False
        line = {pid, *(parent.pid for parent in processes.ancestors(pid))}
        if line & runners:
            descriptors = files.list_folder(f"/proc/{pid}/fd")
            return not descriptors or any(files.read_link(f"/proc/{pid}/fd/{name}") in nodes for name in descriptors)
        if any(step["engine"] and marker_of(pid) == step["id"] for step in self._jobs):
            return True
        self._find_containers()  # the environment of docker's processes is root's to read
        return not line.isdisjoint(self._containers.values())

    def _find_containers(self) -> None:
        for step in self._jobs:
            if step["engine"] and step["id"] not in self._containers and self._questions < _MOST_QUESTIONS:
                self._questions += 1
                if pid := _first_process(step["engine"], step["id"]):
                    self._containers[step["id"]] = pid


def _first_process(name: str, job_id: str) -> int | None:
    def ask() -> int | None:
        from .._system.engines import LABEL, Engine  # in the child, to keep subprocess out of the recorder's memory

        engine = Engine(name)
        return next(
            (one["State"]["Pid"] for one in engine.inspect(*engine.containers(f"label={LABEL}={job_id}"))), None
        )

    with suppress(Failure):
        return int(isolated(ask, timeout=5, reason="engine_failed", what=name) or 0)
    return None


def _cpu_seconds() -> float:
    return time.process_time() + sum(os.times()[2:4])  # with that of the vendors' tools


def _as_ram(device: Device) -> int:
    """How much of a unified device has gone to processes' ordinary memory."""
    if not device.unified or device.total_bytes is None or device.free_bytes is None:
        return 0
    return max(0, device.total_bytes - device.free_bytes - (0 if device.id == CPU else device.used_bytes or 0))


def _level(device: Device) -> int:
    return _as_ram(device) + (0 if device.id == CPU else device.used_bytes or 0)


def _anonymous(pids: set[int]) -> int:
    """A fork shows its parent's pages as its own, and so does a thread that a driver lists."""
    sizes = {}
    for pid in pids:
        status = processes.status(pid)
        sizes[int(status.get("Tgid", pid))] = int(status.get("RssAnon", "0").split()[0]) * KIB
    found = filter(None, map(processes.stat, sizes))
    total = sum(max(0, sizes[one.pid] - (sizes.get(one.ppid, 0) if one.forked else 0)) for one in found)
    return total if total >= _NOTABLE_RAM else 0
