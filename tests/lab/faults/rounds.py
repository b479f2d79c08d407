# SPDX-License-Identifier: GPL-3.0-or-later
"""The soak's rounds: runs are queued, yielded and cancelled at random, while up to three mishaps strike."""

import contextlib
import json
import random
import time
from collections import Counter

from .queued import Queue
from .rig import DEVICES, KINDS

# About how many writes and acts each run makes.
POINTS = 140
MOST_RUNS = 4


def _kill_daemons(queue, *locks):
    """Those whose pids are in these lock files, if they are still gpulease's. Says whether there was one."""
    pids, running = [], queue.rig.processes()
    for path in (path for lock in locks for path in queue.rig.stored(lock)):
        with contextlib.suppress(OSError, ValueError):
            pids.append(json.loads(path.read_text())["identity"][1])
    pids = [pid for pid in pids if "/code/" in " ".join(running.get(pid, []))]
    return bool(pids) and queue.rig.host.ok(["kill", "-KILL", *pids])


def kill_runner(queue):
    struck = _kill_daemons(queue, "leases/*/job-*.lock")
    if struck:
        queue.excuse_jobs()
    return struck


def kill_job(queue):
    jobs = queue.running()
    for line in jobs:
        queue.runs[line.tag].may_fail = True
    return bool(jobs) and queue.rig.host.ok(["kill", "-KILL", *(line.pid for line in jobs)])


def _restart(queue, power_cut):
    queue.restart(power_cut)
    return True


def shift_clock(queue):
    queue.rig.control.clock_shift += 3600
    return True


# Each is tried until it says that it has struck.
STRIKES = {
    "starter killed": lambda queue: _kill_daemons(queue, "queue/starter.lock"),
    "keepers killed": lambda queue: _kill_daemons(queue, "leases/*/keeper.lock"),
    "all three killed": lambda queue: _kill_daemons(
        queue, "queue/starter.lock", "queue/*/worker.lock", "leases/*/keeper.lock"
    ),
    "runners killed": kill_runner,
    "jobs killed": kill_job,
    "reboot": lambda queue: _restart(queue, False),
    "power cut": lambda queue: _restart(queue, True),
    "clock jump": shift_clock,
}
# These are too short-lived to be caught from outside. Each dies at one of its next so many points.
CRASHES = {
    "look killed": ("look", 12),
    "worker killed": ("worker", 80),
    "sender killed": ("sender", 15),
    "gpu_queue killed": ("gpu_queue", 18),
    "gpu_yield killed": ("gpu_yield", 50),
    "gpu_lease killed": ("gpu_lease", 25),
}
MISHAPS = (*STRIKES, *CRASHES)
_OFTEN = ("starter killed", "keepers killed", "look killed", "worker killed", "power cut")


class Round:
    """The seed and its number fix all but the timing, and which host it runs on."""

    def __init__(self, rig, seed, number, mishap=None):
        self.rig, self.random = rig, random.Random(f"round {seed}/{number}")
        self.kinds = self.random.sample(KINDS, 1 if self.random.random() < 0.7 else 2)
        self.size = self.random.randint(2, MOST_RUNS)
        drawn = self.random.choices([*MISHAPS, *_OFTEN], k=self.random.randint(1, 3))
        names, last = [mishap] if mishap else drawn, self.size * POINTS
        # A call comes early or not at all, so it is awaited from the start.
        self.plan = sorted((0 if name.startswith("gpu_") else self.random.randint(1, last), name) for name in names)
        self.pending, self.armed = list(self.plan), None
        self.struck, self.did = [], Counter()

    def __str__(self):
        return f"{self.size} runs beside {self.kinds}; {self.plan}; struck {self.struck}; {self.rig.user}"

    def run(self):
        queue = Queue(self.rig, self.kinds, self._tick)
        problems = queue.verdict(self._play)
        starts = [line for line in queue.log() if line.event == "start"]
        self.did.update(runs=sum(bool(run.id) for run in queue.runs.values()), starts=len(starts))
        self.did.update(resumed=sum(line.restarts != "0" for line in starts))
        return self, problems

    def _play(self, queue):
        chance = self.random.random
        for tag in "abcdefgh"[: self.size]:
            devices = DEVICES[self.random.choice(self.kinds)][: self.random.randint(1, 2)]
            name = "train" if chance() < 0.4 else tag
            queue.submit(tag, devices, name, resumable=chance() < 0.6, notify=chance() < 0.3)
        while left := [tag for tag in queue.runs if queue.has_ticket(tag) and not queue.is_open(tag)]:
            queue.until(lambda: any(queue.is_running(tag) or not queue.has_ticket(tag) for tag in left))
            tag, move = self.random.choice(left), chance()
            if move < 0.3 and self.did["yields"] < 2:
                self.did["yields"] += bool(queue.interrupt())
            elif move > 0.8:
                queue.cancel(tag, run=queue.runs[tag].id)
                self.did["cancelled"] += queue.runs[tag].starts_when_cancelled is not None
            else:
                queue.open_gates(*[one for one in left if queue.is_running(one)][:1])
            moment = time.monotonic() + chance()
            queue.until(lambda moment=moment: time.monotonic() > moment)

    def _tick(self, queue):
        control = self.rig.control
        if self.armed and control.crashed:
            self.struck.append(self.armed)
            self.armed = None
        if not self.pending or len(self.rig.trace()) < self.pending[0][0]:
            return
        name = self.pending[0][1]
        if name in CRASHES:
            role, points = CRASHES[name]
            self.armed, control.crashed = name, 0
            self.rig.crash_at(f"{role} ", random.Random(str(self.pending[0])).randint(1, points))
        elif STRIKES[name](queue):
            self.struck.append(name)
        else:
            return
        del self.pending[0]
