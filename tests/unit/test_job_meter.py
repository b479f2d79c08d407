# SPDX-License-Identifier: GPL-3.0-or-later
"""When the recorder looks at the driver's processes, and when it trusts a peak."""

import os

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._daemons import job_meter
from ansible_collections.gpulease.core.plugins.module_utils._probe.model import Device, Use
from ansible_collections.gpulease.core.plugins.module_utils._system import processes

GIB = 1 << 30


class Job:
    """This process, as a job whose runner is its parent. Each list of processes costs `price` seconds of CPU."""

    def __init__(self, monkeypatch, price=0.001):
        self.size = self.looks = 0
        self.now = processes.stat(os.getpid()).started
        monkeypatch.setattr(job_meter.clock, "now", lambda: self.now)
        monkeypatch.setattr(job_meter, "_cpu_seconds", lambda: self.looks * price)
        monkeypatch.setattr(job_meter.daemons, "identity", lambda *_names: processes.identify(os.getppid()))
        monkeypatch.setattr(job_meter.files, "read_link", lambda _path: "/dev/nvidia0")
        self.meter = job_meter.JobMeter("/lease")
        self.meter.follow([{"id": "job", "engine": None, "devices": ["a"]}])

    def read(self, uses=None):
        if uses is not None:
            self.looks += 1
            uses += [Use(os.getpid(), "a", self.size)] if self.size else []
        return [Device("a", 0, "nvidia", "H100", total_bytes=80 * GIB, used_bytes=self.size, nodes=("/dev/nvidia0",))]

    def run(self, *gibs):
        for gib in gibs:
            self.size, self.now = int(gib * GIB), self.now + 1
            self.meter.measure(self.read, self.read(), None)
        peaks = self.meter.peaks
        return peaks and (peaks["bytes"]["a"] / GIB, peaks["settled"])


@pytest.mark.parametrize(
    ("gibs", "peak"),
    [
        ((0, 0), None),
        ((0, 20, 20, 0), (20, True)),
        ((0, 40, 10, 10), (40, True)),
        ((0, 20, 0), (20, False)),
        ((0, 2, 2, 2, 40, 0), (40, False)),
    ],
)
def test_a_peak_is_settled_once_the_job_has_been_seen_to_stop_growing(monkeypatch, gibs, peak):
    assert Job(monkeypatch).run(*gibs) == peak


def test_a_steady_job_is_seldom_looked_at(monkeypatch):
    job = Job(monkeypatch)
    assert job.run(*[20] * 1000) == (20, True)
    assert job.looks < 110 and job.meter.wanted_in() > 1


def test_a_driver_that_is_slow_to_list_gets_a_small_share_of_a_core(monkeypatch):
    job = Job(monkeypatch, price=0.1)
    assert job.run(*[20, 30] * 5000)[0] == 30
    assert job.looks * 0.1 < 0.0021 * 10000
