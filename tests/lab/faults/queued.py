# SPDX-License-Identifier: GPL-3.0-or-later
"""One trial with runs that the host starts: the calls, what the caller was promised, and the verdict on each run."""

import contextlib
import json
import os
import shutil
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple

from ..common import wait_until
from .borrow import NEED
from .kit import FOLDER
from .rig import PATIENCE, PORTS, SECRET, servers_on

GRACE, YIELD = 3, 1
# With no write or act for this long, the host has stopped. A start waits 30 s for a runner that has died.
STALL = 45
# For how long after a boot the host starts nothing.
BOOT_SECONDS = 60
INTERRUPTIONS = ("yield", "shutdown", "lost")


class Line(NamedTuple):
    """Of the log that job.sh keeps."""

    tag: str
    event: str
    run: str
    restarts: str
    pid: str


@dataclass
class Run:
    tag: str
    resumable: bool
    notify: bool
    id: str | None = None  # once it was acknowledged, or its ticket was seen
    may_fail: bool = False  # its job or its runner was killed, or the host went down under one that cannot resume
    may_be_cancelled: bool = False
    starts_when_cancelled: int | None = None  # once that was acknowledged


class Stalled(Exception):
    pass


class Queue:
    """Every wait goes through `until`, which calls `on_tick`. So a mishap can strike at any moment, in one thread."""

    def __init__(self, rig, kinds, on_tick):
        self.rig, self.kinds, self.on_tick = rig, list(kinds), on_tick
        self.runs, self.problems, self.boots, self.answers = {}, [], 0, []
        rig.state_dir, rig.over_ssh = None, False
        for folder in (*rig.stored("leases/*"), rig.folder / "gates"):  # gpu_info lists only the latest runs
            shutil.rmtree(folder, ignore_errors=True)
        (rig.folder / "gates").mkdir()
        (rig.folder / "jobs").write_text("")
        (rig.folder / "jobs").chmod(0o666)
        rig.reset()

    # Waiting.

    def until(self, condition):
        size, since = 0, time.monotonic()
        while True:
            self.on_tick(self)
            if condition():
                return
            if size != (size := (self.rig.folder / "trace").stat().st_size):
                since = time.monotonic()
            elif time.monotonic() > since + STALL:
                raise Stalled
            time.sleep(0.04)

    def await_job(self, tag):
        """Until it has its memory, or will never run."""
        self.until(lambda: self.count(tag, "holding") or not self.has_ticket(tag))

    def await_rest(self):
        """Until the starter sleeps, and no run is being started."""

        def is_at_rest():
            size = len(self.rig.trace())
            time.sleep(0.1)  # one look can follow another
            return not any(" dispatch " in line for line in self.rig.busy()) and size == len(self.rig.trace())

        self.until(is_at_rest)

    def await_end(self):
        self.open_gates(*self.runs)
        self.until(lambda: not (self.rig.stored("queue") or self.rig.open_leases() or self.rig.busy()))

    # The calls. One that was cut off is not made again.

    def call(self, module, **args):
        pool = ThreadPoolExecutor(1)
        answer = pool.submit(self.rig.call, module, **args)
        pool.shutdown(wait=False)
        self.answers.append(answer)
        self.until(answer.done)
        return answer.result()

    def submit(self, tag, devices, name=None, resumable=False, notify=False, at=None):
        run = self.runs[tag] = Run(tag, resumable, notify)
        script, boots = ["/bin/sh", f"{FOLDER}/job.sh", tag], self.boots
        result = self.call(
            "gpu_queue",
            lease=name or tag,
            devices=devices,
            queue=True,
            at=at,
            resumable=resumable,
            notify=script if notify else None,
            acquire={"need": NEED, "record": False},
            pause={"need": NEED},
            servers=servers_on(devices),
            job={"command": [*script, NEED], "grace": GRACE},
            secret_env={"TOKEN": SECRET},
        )
        self._note_tickets()
        if result and result.get("job_id"):
            run.id = result["job_id"]
        elif result and boots == self.boots:  # a host that is shutting down may refuse
            self.problems.append(f"refused: {tag}, {result.get('msg')}")

    def interrupt(self):
        """Returns the ids of the runs that yielded."""
        result = self.call("gpu_yield", duration=f"{YIELD}s")
        return result.get("yielded", []) if result else []

    def cancel(self, *tags, **which):
        """`which` is how gpu_lease is told of these runs. Their gates must be shut."""
        for tag in tags:
            self.runs[tag].may_be_cancelled = True
        result = self.call("gpu_lease", state="released", **which)
        for tag in tags if result and not result.get("failed") else []:
            self.runs[tag].starts_when_cancelled = self.count(tag, "start")

    def open_gates(self, *tags):
        for tag in tags:
            (self.rig.folder / "gates" / tag).touch()

    # Disturbing.

    def excuse_jobs(self, only_plain=False):
        """The runs that have a lease now may end as failed."""
        leased = {ticket["id"] for ticket in self._note_tickets() if ticket["lease"]}
        for run in self.runs.values():
            run.may_fail |= run.id in leased and not (only_plain and run.resumable)

    def restart(self, power_cut):
        """What was paused must return by itself, and the rest is its owner's to start. Then runs may start again."""
        rig, before = self.rig, self.rig.events()
        rig.host.power_cut() if power_cut else rig.host.power_off()
        before = rig.events() if power_cut else before
        back = {name for name, event in rig.events()[len(before) :] if event == "start"}
        paused = {name for name, event in dict(before).items() if event == "TERM"} - back
        self.problems += [f"disturbed: {name}" for name in dict(before) if name not in self.kinds]
        self.boots += 1
        wait(self.answers)  # so that no call reaches the next boot
        rig.call.forget()
        rig.control.cuts_power, rig.control.target = 0, b""
        # Its boot clock begins anew, as a real host's does.
        rig.control.skipped = -int(time.clock_gettime(time.CLOCK_BOOTTIME))
        rig.host.boot()
        self.excuse_jobs(only_plain=True)
        rig.start(set(PORTS) - set(self.kinds))
        if not any(map(self.has_ticket, self.runs)):
            self._call_if_no_trigger()
        with contextlib.suppress(TimeoutError):
            wait_until(lambda: not any(map(self._owes_a_service, rig.open_leases())), PATIENCE)
        silent = set(rig.silent())
        self.problems += [f"lost: {name} did not return after the boot" for name in silent & paused]
        rig.start(silent)
        self.problems += [f"doubled: {name}" for name, event in rig.events() if event == "doubled"]
        os.truncate(rig.folder / "events", 0)
        rig.before = {name: rig.copies(name) for name in PORTS}
        booted = rig.control.skipped + BOOT_SECONDS
        while rig.open_leases() and rig.control.skipped < booted - 20:  # an audit waits for what the cut has ended
            rig.control.skipped += 5
            time.sleep(0.1)
        wait_until(lambda: not rig.open_leases(), PATIENCE, rig.evidence)
        rig.control.skipped = booted
        for bell in rig.stored("queue/starter.wake"):  # it would notice the time only after its nap
            with contextlib.suppress(OSError), open(os.open(bell, os.O_WRONLY | os.O_NONBLOCK), "wb") as pipe:
                pipe.write(b".")

    def _call_if_no_trigger(self):
        """What is there before the trigger is enabled, or after it is disabled, is the next call's to remove."""
        units = "/etc/systemd/system" if self.rig.user == "root" else f"/home/{self.rig.user}/.config/systemd/user"
        is_begun = self.rig.stored("queue") and not all(run.id for run in self.runs.values())
        is_left = is_begun or any(self.rig.path(units).glob("gpulease-boot-queue-*"))
        if is_left and not any(self.rig.path(units).glob("*.wants/gpulease-boot-queue-*")):
            self.rig.call("gpu_lease", state="released", lease="nothing")

    @staticmethod
    def _owes_a_service(folder):
        return any("key" in step and step["kind"] != "job" for step in _read(folder / "record.json").get("steps", []))

    # Looking.

    def log(self):
        return [Line(*line.split()) for line in (self.rig.folder / "jobs").read_text().splitlines()]

    def count(self, tag, event):
        return sum(line[:2] == (tag, event) for line in self.log())

    def running(self):
        """The log's lines of the jobs that have their memory now."""
        processes = self.rig.processes()
        return [line for line in self.log() if line.event == "holding" and line.tag in processes.get(int(line.pid), [])]

    def is_running(self, tag):
        return any(line.tag == tag for line in self.running())

    def is_open(self, tag):
        return (self.rig.folder / "gates" / tag).exists()

    def has_ticket(self, tag):
        return bool(self.runs[tag].id and self.rig.stored(f"queue/{self.runs[tag].id}/ticket.json"))

    def is_ending(self, tag):
        return any(one["id"] == self.runs[tag].id and one["ending"] for one in self._note_tickets())

    def _note_tickets(self):
        found = [ticket for ticket in map(_read, self.rig.stored("queue/*/ticket.json")) if ticket]
        for ticket in found:
            run = self.runs[ticket["command"].split()[2]]
            run.id = run.id or ticket["id"]
        return found

    def verdict(self, play):
        """Play the trial, leave the host to itself, and list every broken promise."""
        try:
            play(self)
            self.await_end()
        except Stalled:
            self.problems.append(f"stalled: {[(one['name'], one['waits_for']) for one in self._note_tickets()]}")
        self.rig.control.target = b""
        problems = [*self.problems, *self.rig.verdict(self.kinds, patience=5)]
        for path in (*self.rig.stored("queue/**/*"), *self.rig.stored("*")):
            with contextlib.suppress(OSError):
                problems += [f"secret: {path.name}"] if path.is_file() and SECRET.encode() in path.read_bytes() else []
        info = self.rig.call("gpu_info")
        paths = sorted(self.rig.stored("leases/*/receipt.json"), key=lambda path: path.stat().st_mtime_ns)
        receipts = [job for path in paths for job in _read(path)["jobs"]]
        for run in self.runs.values():
            lines = [line for line in self.log() if line.tag == run.tag]
            problems += judge(run, lines, receipts, [*info["queue"], *info["runs"]])
        return [*problems, f"the jobs' log: {[line[:4] for line in self.log()]}"] if problems else []


def judge(run, lines, receipts, listing):
    """By the job's own log, the jobs in the receipts on the disk (oldest first), and those that gpu_info lists."""
    starts, events = [line for line in lines if line.event == "start"], Counter(line.event for line in lines)
    run_id = run.id or next((line.run for line in starts), None)
    if run_id is None:  # its submission was cut short
        return []
    ends, listed = ([job for job in jobs if job["job_id"] == run_id] for jobs in (receipts, listing))
    stops = [job["stopped_by"] for job in ends]
    outcomes = [[(job["exit_code"], job["stopped_by"]) for job in jobs] for jobs in (ends[-1:], listed)]
    succeeded = outcomes[0] == [(0, None)]
    is_excused = run.may_fail or (run.may_be_cancelled and stops[-1:] in (["cancelled"], ["request"]))
    is_cut_off = stops[-1:] == ["yield"] or (stops[-1:] == ["shutdown"] and run.resumable)
    broken = {
        "started twice": len(starts) > (len({line.restarts for line in starts}) if run.resumable else 1),
        "started under another id": any(line.run != run_id for line in starts),
        "started after it was cancelled": run.starts_when_cancelled not in (None, len(starts)),
        "went on after it was cancelled": run.starts_when_cancelled is not None and events["done"],
        "started without its memory": events["no-memory"],
        "no final receipt": not ends or is_cut_off,
        "two final receipts": not set(stops[:-1]) <= set(INTERRUPTIONS),
        "not listed once, as its receipt has it": outcomes[0] != outcomes[1] or len(listed) != 1,
        "its receipt says that it finished": succeeded and not events["done"] and not run.may_fail,
        "did not finish": not succeeded and not is_excused,
        "no notice": run.notify and not events["notice"],
    }
    return [f"{what}: {run.tag} ({run_id}), receipts {stops}, listed {outcomes[1]}" for what in broken if broken[what]]


def _read(path):
    """Empty if it has gone, or is being replaced."""
    with contextlib.suppress(OSError, ValueError):
        return json.loads(path.read_text())
    return {}
