# SPDX-License-Identifier: GPL-3.0-or-later
"""The recorder's daemon. It runs beside every job, so it imports little and seldom wakes between samples."""

from __future__ import annotations

import os
import time
from contextlib import suppress

from .._probe.devices import Sampler, sampler
from .._probe.model import Device, Use
from .._record import daemons, recordings
from .._record.documents import RECORD
from .._record.lease import Lease, load
from .._record.step_types import RecorderStep
from .._system import clock, files
from .._system.errors import explain
from .._usage import rows as usage
from .._usage.outputs import CsvFile, DmonFile
from .job_meter import JobMeter

_CHORES_EVERY = 10.0


class Recorder:
    def __init__(self, folder: str, step: RecorderStep) -> None:
        self._folder, self._step = folder, step
        self._status_path = recordings.path(folder, step["id"])
        self._status = files.read_slot(self._status_path)
        self._read: Sampler | None = None
        self._outputs: list[CsvFile | DmonFile] = []
        self._labels: dict[str, str] = {}
        self._last: float | None = None
        self.meter = JobMeter(folder)
        self.lists_anyway = False  # npu-smi is slow, and has the processes in every answer

    def sample(self) -> None:
        """A sample that cannot be taken or written is a gap, and the next one tries again."""
        try:
            self._read = self._read or sampler(self._step["devices"])
            uses: list[Use] | None = [] if self.lists_anyway else None
            devices = self._read(uses)
            self.lists_anyway = all(device.vendor == "ascend" for device in devices)
            rows = self._rows(devices)
            self.measure_jobs(devices, uses)  # first, since a job starts once this row is on disk
            self._open()
            for output in self._outputs:
                output.write(rows)
            if rows and not self._status.get("sampled"):
                self.sync()
                self.report(sampled=True)
            self.report(error=None if rows else "no device answered.")
        except OSError as error:
            self.report(error=f"{error.filename or self._step['path']}: {error.strerror}.")
        except Exception as error:
            self.report(error=explain(error)[:500])

    def measure_jobs(self, devices: list[Device] | None = None, uses: list[Use] | None = None) -> None:
        with suppress(Exception):  # a job's peak is never worth a sample
            if self._read:
                self.meter.measure(self._read, devices, uses)
            self.report(sync=False, job_peaks=self.meter.peaks)

    def sync(self) -> None:
        for output in self._outputs:
            with suppress(OSError):
                output.sync()

    def _rows(self, devices: list[Device]) -> list[usage.Row]:
        moment, now, interval = time.time(), clock.now(), self._step["interval"]
        in_time = self._last is not None and now - self._last <= 1.5 * interval + 2
        seconds = max(0.001, round(now - (self._last or 0), 3)) if in_time else min(interval, 1)
        self._last = now
        return [self._row(device, moment, seconds) for device in devices]

    def _row(self, device: Device, moment: float, seconds: float) -> usage.Row:
        if device.id not in self._labels:
            host = os.uname().nodename
            self._labels[device.id] = usage.label(host, device.index, device.id, device.name, device.total_bytes)
        busy = device.utilization_percent
        idle = None if busy is None else seconds if busy < usage.IDLE_BELOW_PERCENT else 0
        sensors = (device.memory_activity_percent, device.used_bytes, device.power_watts, device.temperature_celsius)
        return usage.Row(moment, self._labels[device.id], seconds, idle, busy, busy, *sensors)

    def _open(self) -> None:
        step = self._step
        if not self._outputs:
            if step["dest"]:
                os.makedirs(step["dest"], exist_ok=True)
            self._outputs.append(CsvFile(step["usage_path"], step["max_bytes"], self._event_times))
        if step["dmon_name"] and len(self._outputs) == 1:
            self._outputs.append(DmonFile(step["path"], step["max_bytes"]))

    def _event_times(self) -> list[float]:
        lease = load(self._folder)
        return [event["time"] for event in lease.record["events"]] if lease else []

    def report(self, sync: bool = True, **news: object) -> None:
        if any(self._status.get(key) != value for key, value in news.items()):
            self._status.update(news)
            with suppress(OSError):
                files.write_slot(self._status_path, self._status, sync=sync)


def _current(lease: Lease | None, step_id: str) -> RecorderStep | None:
    """The step, until it is undone. It goes on through a release, to show the servers' return."""
    for step in lease.recorders if lease and lease.same_boot else []:
        if step["id"] == step_id and not step.get("stopping"):
            return step
    return None


def _expired(step: RecorderStep) -> bool:
    return step["expires"] is not None and clock.now() >= step["expires"]


def main(folder: str, step_id: str) -> None:
    name = f"recorder-{step_id}"
    doorbell = daemons.Doorbell(folder, name)
    if not daemons.become(folder, name) or not daemons.wanted(folder, step_id):
        return
    lease = load(folder)
    step = _current(lease, step_id)
    if step is None:
        return
    recorder = Recorder(folder, step)
    due = chores = clock.now()
    while step:
        if lease and step["borrow"]:
            recorder.meter.follow(lease.jobs)
        recorder.sample()
        now = clock.now()
        if due <= now:  # keep the beat, and never catch up on missed samples
            due += step["interval"] * (1 + (now - due) // step["interval"])
        poked = _wait(doorbell, recorder, min(due, step["expires"] or due))
        if now >= chores:
            chores = now + _CHORES_EVERY
            recorder.sync()
            if not os.path.exists(os.path.join(folder, RECORD)):
                return
        if poked or _expired(step):  # a later call may have put the expiry off, or be starting a job
            lease = load(folder)
            step = _current(lease, step_id)
        if step and _expired(step):  # only here, so that even a slow start leaves a sample
            return
    if lease:
        recorder.report(sync=False, dismissed=True)


def _wait(doorbell: daemons.Doorbell, recorder: Recorder, until: float) -> bool:
    """True if a poke cut it short."""
    while not recorder.lists_anyway and (pause := recorder.meter.wanted_in()) < until - clock.now():
        if doorbell.wait(pause):
            return True
        recorder.measure_jobs()
    return doorbell.wait(until - clock.now())
