# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold's daemon: follows the record, and passes its orders to one worker for each device."""

from __future__ import annotations

import math
import os
import select
import signal
from contextlib import suppress

from .._probe import cpu
from .._record import daemons, holds, work
from .._record.lease import Lease, load
from .._record.step_types import HoldGoal, HoldStep
from .._system import clock, files, processes
from .._system.errors import Failure
from .regrowth import Regrowth

# Only gpu_hold ships this file, and so only its copy of the code can run a hold.
_WORKER_FILE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "_steps/hold_worker.py")
TICK = 1.0
_EXIT_WAIT = 10.0
_ALL, _STAND_BY = 1 << 62, -1
# A worker has its own deadline, in case this process is stuck.
_WORKER_OVERTIME = 2.0


def main(folder: str, hold_id: str) -> None:
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, _leave)
    if not daemons.become(folder, f"hold-{hold_id}") or not daemons.wanted(folder, hold_id):
        return
    supervisor = Supervisor(folder, hold_id)
    try:
        supervisor.run()
    finally:
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, signal.SIG_IGN)
        dismiss(list(supervisor.workers.values()))
        daemons.poke(folder, "keeper")


def _leave(*_signal: object) -> None:
    raise SystemExit


class Worker:
    """A process for each device: CUDA shows a process only one MIG instance, and only an exit frees everything."""

    def __init__(self, goal: HoldGoal) -> None:
        self.report: holds.Report = {"revision": None, "held": 0, "bound": False}
        self.order: tuple[object, ...] = ()
        self.serial = self.revision = self.with_pool = 0
        self.attempt = goal["attempt"]
        self.active = self.answered = False
        self.unread, self.last_words = b"", b""
        source = files.read_text(_WORKER_FILE) or ""
        (their_input, self.input), (self.output, their_output) = os.pipe(), os.pipe()
        plumbing = [(os.POSIX_SPAWN_DUP2, *pair) for pair in ((their_input, 0), (their_output, 1), (their_output, 2))]
        self.identity = None
        try:
            env = {**goal["env"], holds.SOURCE: source}
            pid = os.posix_spawn(goal["argv"][0], goal["argv"], env, file_actions=plumbing)
            self.identity = processes.identify(pid)
        except OSError as error:
            self.last_words = str(error).encode(errors="replace")
        os.close(their_input)
        os.close(their_output)

    @property
    def failed(self) -> bool:
        return "error" in self.report

    def count_pool(self, revision: int, wanted: int) -> None:
        """Only for growing, and not in the middle of it: each new figure is a new order."""
        held = self.report["held"]
        if (wanted > held or not self.report["bound"]) and wanted >= 0 and (self.answered or revision != self.revision):
            with_pool = held + cpu.memory().gpu_pool
            if abs(with_pool - self.with_pool) > holds.SLACK:
                self.with_pool = with_pool

    def tell(self, revision: int, amounts: tuple[int, ...], deadline: float | None, title: str) -> None:
        if self.order != (revision, amounts, deadline):
            self.order, self.revision, self.serial = (revision, amounts, deadline), revision, self.serial + 1
            self.active, self.answered = amounts[0] >= 0, False
            seconds = "inf" if deadline is None else deadline - clock.now() + _WORKER_OVERTIME
            with suppress(OSError):  # its output tells why it has gone
                os.write(self.input, os.fsencode(" ".join(map(str, (self.serial, *amounts, seconds, title))) + "\n"))

    def listen(self) -> None:
        data = os.read(self.output, 1 << 16)
        *lines, rest = (self.unread + (data or b"\n")).split(b"\n")
        self.unread = rest[-4096:]
        for line in filter(bytes.strip, lines):
            words = line.decode(errors="replace").split(" ", 3)
            if words[0] != "@hold" or len(words) < 4:
                self.last_words = (self.last_words + b" " + line.strip())[-400:]
            elif words[1] == "error":
                self._fail(words[2], words[3])
            elif words[1] == str(self.serial):
                self.answered = True
                self.report.update({"revision": self.revision, "held": int(words[2]), "bound": words[3].strip() == "1"})
        if not data and not self.failed:
            self._fail("hold_failed", self.last_words.decode(errors="replace").strip() or "its process was killed")

    def _fail(self, reason: str, text: str) -> None:
        self.report.update({"revision": self.revision, "held": 0, "bound": False, "error": [reason, text]})


def dismiss(workers: list[Worker]) -> None:
    for worker in workers:
        os.close(worker.input)
    left = [worker.identity for worker in workers if worker.identity]
    if not clock.wait_for(lambda: not any(map(processes.alive, left)), _EXIT_WAIT, slowest=0.005):
        processes.terminate(left, grace=0, kill_wait=2)
    for worker in workers:
        os.close(worker.output)
    with suppress(ChildProcessError):
        while os.waitpid(-1, os.WNOHANG)[0]:
            continue


class Supervisor:
    def __init__(self, folder: str, hold_id: str) -> None:
        self.folder, self.id = folder, hold_id
        self.workers: dict[str, Worker] = {}
        self.lent: list[str] = []
        self.regrowth = Regrowth()
        self.jobless_since: float | None = None
        self.written: dict[str, holds.Report] = {}

    def run(self) -> None:
        bell, lease = daemons.Doorbell(self.folder, holds.BELL), None
        while True:
            with suppress(Failure):  # the last order stands while the record cannot be read
                lease = load(self.folder)
            step = lease.hold if lease else None
            if not lease or not step or step["id"] != self.id or lease.closing or step.get("stopping"):
                return
            deadline = self._deadline(lease, step)
            if deadline is not None and clock.now() >= deadline:
                return
            self._follow(lease, step, deadline)
            self._write_status(step)
            listening = {worker.output: worker for worker in self.workers.values() if not worker.failed}
            if not listening and not self.lent:
                return
            pause = max(0, min(TICK, min(deadline or math.inf, self.regrowth.next_look) - clock.now()))
            for pipe in select.select([*listening, *bell.pipes], [], [], pause)[0]:
                if pipe in listening:
                    listening[pipe].listen()
            bell.wait(0)

    def _deadline(self, lease: Lease, step: HoldStep) -> float | None:
        """The clock of an `after_job` hold stands during a job. The keeper restarts it, but may be dead."""
        if step["expires"] is not None or any(work.daemon_runs(lease, job) for job in lease.jobs):
            self.jobless_since = None
            return step["expires"]
        self.jobless_since = self.jobless_since or clock.now()
        about_to_start = holds.ANSWER_TIMEOUT if holds.lent(lease, step) else 0
        return self.jobless_since + about_to_start + max(float(step["ttl"]), 5 * TICK)

    def _follow(self, lease: Lease, step: HoldStep, deadline: float | None) -> None:
        goals, lent = step["goals"], holds.lent(lease, step)
        held = {key: worker.report["held"] for key, worker in self.workers.items()}
        emptied = [key for key in lent if not (held.get(key) and holds.kept(lease, step, goals[key]))]

        def stays(key: str, worker: Worker) -> bool:
            if worker.failed:  # someone who kills a worker means it, so only a new call replaces it
                return key in goals and worker.attempt == goals[key]["attempt"]
            return key in goals and not (key in emptied and (worker.active or worker.report["bound"]))

        dismiss([self.workers.pop(key) for key, worker in list(self.workers.items()) if not stays(key, worker)])
        self.lent = lent
        self.regrowth.follow(step, lent, {key: one.report for key, one in self.workers.items() if not one.failed})
        until = "its job has ended" if deadline is None else clock.stamp(deadline)
        title = f"gpulease hold: lease {lease.name}, owner {lease.record['owner']}, until {until}"
        for key, goal in goals.items():
            if key not in self.workers and (key not in emptied or goal["stands_by"]):
                self.workers[key] = Worker(goal)
            if key in self.workers:
                wanted = _ALL if goal["bytes"] is None else goal["bytes"]
                if key in lent or key in self.regrowth.crowded:
                    most = holds.kept(lease, step, goal) if key in lent else wanted
                    wanted = min(most, 0 if key in emptied else held.get(key, 0)) or _STAND_BY
                worker = self.workers[key]
                worker.attempt = goal["attempt"]
                if goal["reserve"]:
                    worker.count_pool(step["revision"], wanted)
                amounts = (wanted, goal["keep_free"], goal["reserve"], worker.with_pool)
                worker.tell(step["revision"], amounts, deadline, title)

    def _write_status(self, step: HoldStep) -> None:
        devices: dict[str, holds.Report] = {}
        for key, goal in step["goals"].items():
            worker = self.workers.get(key)
            report: holds.Report = {**worker.report, "identity": worker.identity} if worker else {"held": 0}
            if not worker or worker.failed or (key in self.lent and not worker.active):
                report["revision"] = step["revision"]
            elif worker.answered and key not in self.lent:
                report["short"] = report["held"] < (goal["bytes"] or 0) - holds.SLACK
            devices[key] = {**report, "lent": key in self.lent, "crowded": key in self.regrowth.crowded}
        if devices != self.written:
            with suppress(OSError):
                files.write_slot(holds.status_path(self.folder, step), {"devices": devices})
                self.written = devices
