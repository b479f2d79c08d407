# SPDX-License-Identifier: GPL-3.0-or-later
"""The job's parent: keeps its log and exit code, enforces its time limits, and leaves nothing of it behind."""

from __future__ import annotations

import ctypes
import json
import os
import resource
import select
import signal
import subprocess
import threading
import time
from contextlib import suppress
from typing import IO, cast

from .._record import calls, daemons, joblog, jobs
from .._record.lease import load
from .._record.record_types import YIELDED
from .._record.store import Store
from .._system import clock, commands, files, processes, systemd
from .._system.engines import Engine
from .._system.errors import Failure

_PR_SET_CHILD_SUBREAPER = 36
_LARGEST_PIPE = 1 << 20
_STALLED_DISK_TIMEOUT = 30
_NOTE_RUNNING_EVERY = 5.0
# What torch calls the workers of a DataLoader. If one of them dies, the trainer fails before it can save.
_DATA_WORKER = "pt_data_worker"


def main(folder: str, job_id: str) -> None:
    signals, signalled = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    signal.set_wakeup_fd(signalled, warn_on_full_buffer=False)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGCHLD):
        signal.signal(number, lambda *_: None)
    if not daemons.become(folder, f"job-{job_id}") or not daemons.wanted(folder, job_id):
        return
    with open(jobs.path(folder, job_id, "spec"), "rb") as file:
        spec = json.load(file)
    files.remove(jobs.path(folder, job_id, "spec"))  # it holds the secrets
    with calls.in_progress(load(spec["keeps"]) if spec["keeps"] else None):
        Runner(folder, job_id, spec, signals).run()
    daemons.poke(folder, "hold")  # first: every moment that the memory is free, someone else can take it
    daemons.poke(folder, "keeper")
    if not daemons.running(folder, "keeper") and (lease := load(folder)):
        from .._lease import launch, survival  # here, to keep them out of memory while the job runs

        if not survival.is_going_down(lease.record["launcher"]):  # a new one would hold the shutdown up
            launch.start_keeper(lease)  # without systemd, nobody else would
    if spec["lending"]:  # last, since no restore should wait for it
        from .._steps import work_owner

        with suppress(Failure):  # whoever needs the files tries again, and says so
            work_owner.reclaim(Store.around(folder), spec["lending"]["name"])


class Runner:
    def __init__(self, folder: str, job_id: str, spec: jobs.Spec, signals: int) -> None:
        self.folder, self.id, self.spec, self.signals = folder, job_id, spec, signals
        self.log = joblog.Writer(jobs.path(folder, job_id, "log"), spec["secrets"])
        self.status: jobs.Status = {"name": spec["name"], "started": clock.now(), "started_time": time.time()}
        self.status["command"] = spec["command"]
        self.exit_code: int | None = None
        self.resuming = spec["resuming"]
        if self.resuming:
            self.status["restarts"], self.status["ran_before"] = self.resuming["restarts"], self.resuming["ran_before"]
            self.status["seen"] = self.status["started"]

    def run(self) -> None:
        try:
            if self.spec["lending"]:  # it was lent when the job was checked, but may have been taken back since
                from .._steps import work_owner

                work_owner.lend(Store.around(self.folder), **self.spec["lending"], starting=True)
            if self.spec["is_queued"]:
                mark = {"name": self.spec["name"], "spawning": True}
                files.write_slot(jobs.path(self.folder, self.id, "status"), mark, sync=True)
            self.child = self._spawn()
        except (OSError, subprocess.SubprocessError, Failure) as error:
            self.log.write(f"gpulease: cannot start the job: {error}\n".encode(errors="replace"))
            self._report_end(127, left_nothing=True)
            return
        self._report({"identity": processes.identify(self.child.pid)})
        ended, ending = os.pipe()
        copier = threading.Thread(target=self._copy_output, args=[ended], daemon=True)
        copier.start()
        stopped_by = self._watch()
        if self.resuming and stopped_by in (None, "request"):
            stopped_by = self._interruption(signalled=stopped_by is not None)
        if stopped_by:
            self._report({"stopped_by": stopped_by})
        engine = self.spec["engine"]
        clean = self._end_container(Engine(engine), bool(stopped_by)) if engine else self._end_job()
        os.close(ending)
        copier.join(_STALLED_DISK_TIMEOUT)
        self.log.close()
        self._report_end(self.exit_code, left_nothing=clean)

    def _spawn(self) -> subprocess.Popen[bytes]:
        tie = commands.dying_with_us()
        if not self.spec["engine"]:  # so that no worker escapes by losing its parent
            ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)

        def prepare() -> None:
            for limit, values in self.spec["limits"].items():  # the caller's, not the service manager's
                with suppress(OSError, ValueError):
                    resource.setrlimit(getattr(resource, limit), (values[0], values[1]))
            if self.spec["engine"]:  # a client that outlived us could create its container after the cleanup
                tie()

        return subprocess.Popen(
            self.spec["argv"],
            env=self.spec["env"],
            cwd=self.spec["chdir"],
            umask=self.spec["umask"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
            preexec_fn=prepare,
        )

    def _copy_output(self, ended: int) -> None:
        """Until the output closes, or the job has ended: a process that we cannot end may keep it open."""
        output = cast(IO[bytes], self.child.stdout).fileno()
        while ended not in select.select([output, ended], [], [])[0]:
            if not (data := os.read(output, 1 << 16)):
                return
            self.log.write(data)
        if select.select([output], [], [], 0)[0]:
            self.log.write(os.read(output, _LARGEST_PIPE))

    def _watch(self) -> str | None:
        """Until the job exits; or until it must be stopped, and then why."""
        max_time, patience, heard = self.spec["max_time"], self.spec["disconnect_timeout"], clock.now()
        while not self._reap():
            if max_time is not None and clock.now() >= self.status["started"] + max_time:
                return "max_time"
            if patience is not None:
                heard = max(heard, jobs.last_beat(self.folder, self.id))
                if clock.now() >= heard + patience:
                    return "disconnect"
            if self._window_is_closing():
                return "window"
            if self.resuming and clock.now() >= self.status["seen"] + _NOTE_RUNNING_EVERY:
                self._report({"seen": clock.now()})
            timeout = 0.5 if self.resuming or max_time is not None or patience is not None else None
            signalled = select.select([self.signals], [], [], timeout)[0]
            if signalled and set(os.read(self.signals, 4096)) - {signal.SIGCHLD}:
                # A trainer can exit with 0 on a signal that reached us both. That is not the end of a resumable one.
                return None if self._reap() and not self.resuming else "request"
        return None

    def _window_is_closing(self) -> bool:
        """By either clock, since the lease's own limit is on the boot clock, and the date can be changed."""
        stop_time = self.resuming["stop_time"] if self.resuming else None
        steady = self.status["started_time"] + clock.now() - self.status["started"]
        return stop_time is not None and max(time.time(), steady) >= stop_time

    def _interruption(self, signalled: bool) -> str | None:
        """Why a resumable job ends. In a shutdown, its engine may stop it before we hear of that."""
        from .._lease import survival

        with suppress(Failure):
            lease = load(self.folder)
            closing = lease.record["closing"] if lease else None
            if signalled and closing and closing["why"] == YIELDED:
                return "yield"
            if signalled and closing and closing["why"] == "its ttl passed" and self._window_is_closing():
                return "window"  # the host was suspended, and the keeper woke first
            if lease and not closing and not any(step.get("stopping") for step in lease.jobs):
                is_going_down = survival.is_going_down(lease.record["launcher"]) if systemd.booted() else signalled
                if is_going_down:
                    return "shutdown"
        return "request" if signalled else None

    def _reap(self) -> bool:
        """Collect every child that has exited. True once the job's first process is among them."""
        with suppress(ChildProcessError):
            while (ended := os.waitpid(-1, os.WNOHANG))[0]:
                if ended[0] == self.child.pid:
                    code = self.child.returncode = os.waitstatus_to_exitcode(ended[1])
                    self.exit_code = code if code >= 0 else 128 - code  # as a shell and the engines report a signal
        return self.exit_code is not None

    def _end_job(self) -> bool:
        """Its processes, and the containers that their docker clients are attached to."""
        known, deadline = processes.table(), clock.now() + self.spec["grace"]
        clients = [pid for pid in processes.descendants([os.getpid()], known) if known[pid].name == "docker"]
        if not clients:
            return self._end_processes(known)
        from .._steps import job_containers

        containers = job_containers.find(clients)
        self._report({"containers": containers})
        clean = self._end_processes(processes.table())  # a client passes the signal on
        try:
            job_containers.stop(containers, deadline - clock.now())
        except Failure:  # the undo tries again, and says so
            return False
        return clean

    def _end_processes(self, known: dict[int, processes.Stat]) -> bool:
        grace = self.spec["grace"]
        for _round in range(5):
            ours = processes.descendants([os.getpid()], known) - {os.getpid()}
            left = [known[pid].identity() for pid in ours if not known[pid].exited]
            first = [who for who in left if known[who.pid].name != _DATA_WORKER]
            survivors = processes.terminate(first or left, grace)
            self._reap()
            if not left or survivors:
                return not left
            grace = min(grace, 1)  # what is left now was started during the shutdown
            known = processes.table()
        return False

    def _end_container(self, engine: Engine, stopping: bool) -> bool:
        with suppress(Failure):
            for _round in range(5 if stopping else 0):  # the client may not have created it yet
                engine.remove_labelled(self.id, self.spec["grace"])
                if clock.wait_for(self._reap, 2):
                    break
        if not self._reap():
            self.child.kill()
        return False  # only the engine knows; the undo asks it

    def _report_end(self, exit_code: int | None, left_nothing: bool) -> None:
        self._report(
            {"exit_code": exit_code, "left_nothing": left_nothing, "ended": clock.now(), "ended_time": time.time()}
        )

    def _report(self, facts: jobs.Status) -> None:
        self.status.update(facts)
        with suppress(OSError):
            files.write_slot(jobs.path(self.folder, self.id, "status"), self.status, sync="ended" in facts)
