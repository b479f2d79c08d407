# SPDX-License-Identifier: GPL-3.0-or-later
"""An open lease: its record, and every way in which that can change."""

from __future__ import annotations

import json
import os
import time
from contextlib import suppress
from typing import TypeVar, cast

from .._system import clock, processes
from .._system.errors import Failure
from . import documents
from .record_types import Code, EndedJob, HostRun, Marks, Missing, Receipt, Record, Recorded, Restored, Terms
from .schema import wrong_field
from .step_types import DaemonStep, HoldStep, JobStep, PauseStep, RecorderStep, Step, WatchStep

AnyStep = TypeVar("AnyStep", bound=Step)
_PAUSE_KINDS = ("unit", "container", "process", "command", "models")
_MOST_NOTES = 20
_MOST_EVENTS = 100
_MOST_JOBS = 20
_MOST_SPARED = 16


class Lease:
    """Read `record` freely, but write it only through these methods, and only under the account's lock.

    Each method says if it saves. What the others change is stored with the next save.
    """

    def __init__(self, folder: str, record: Record) -> None:
        self.folder = folder
        self.record = record
        self.ended = False
        self._stored = json.dumps(record)

    @property
    def id(self) -> str:
        return self.record["id"]

    @property
    def name(self) -> str:
        return self.record["name"]

    @property
    def devices(self) -> list[str]:
        return list(self.record["devices"])

    @property
    def indexes(self) -> dict[str, int]:
        return self.record.get("indexes", {})

    @property
    def same_boot(self) -> bool:
        return self.record["boot_id"] == processes.boot_id()

    @property
    def closing(self) -> bool:
        return self.ended or self.record["closing"] is not None or not self.same_boot

    @property
    def is_offered(self) -> bool:
        """Whether a waiting run may take over its devices and its pauses."""
        return not self.ended and self.same_boot and clock.now() < (self.record.get("offered_until") or 0)

    def path(self, name: str) -> str:
        return os.path.join(self.folder, name)

    # Its steps, oldest first.

    @property
    def steps(self) -> list[Step]:
        return [] if self.ended else list(self.record["steps"])

    @property
    def jobs(self) -> list[JobStep]:
        return [step for step in self.steps if step["kind"] == "job"]

    @property
    def hold(self) -> HoldStep | None:
        return next((step for step in self.steps if step["kind"] == "hold"), None)

    @property
    def work(self) -> list[JobStep | HoldStep]:
        """What uses the devices, in the order to end it."""
        return [*self.jobs, self.hold] if self.hold else [*self.jobs]

    @property
    def recorders(self) -> list[RecorderStep]:
        return [step for step in self.steps if step["kind"] == "recorder"]

    @property
    def daemon_steps(self) -> list[DaemonStep]:
        return [*self.work, *self.recorders]

    @property
    def pauses(self) -> list[PauseStep]:
        return [cast(PauseStep, step) for step in self.steps if step["kind"] in _PAUSE_KINDS]

    @property
    def watches(self) -> list[WatchStep]:
        return [step for step in self.steps if step["kind"] == "watch"]

    def find(self, step: AnyStep) -> AnyStep | None:
        """This step as the record has it now, after a reload. None once it is undone or forgotten."""
        return next((cast(AnyStep, ours) for ours in self.steps if same_step(ours, step)), None)

    def marks(self, step: PauseStep) -> Marks:
        nothing: Marks = {"traits": [], "session": None, "ended_at_logout": False, "spared": []}
        return self.record.get("marks", {}).get(step["key"], nothing)

    # The disk.

    def reload(self) -> bool:
        """Take in what others have written. False if they have ended the lease.

        If nobody wrote, what we could not save stays: on a disk that refuses writes, a release must still progress.
        """
        data = None if self.ended else documents.read_record(self.folder)
        if data is None:
            self.ended = True
        elif (stored := json.dumps(data)) != self._stored:
            unsaved = self.record["warnings"]
            self.record, self._stored = documents.checked_record(self.folder, data), stored
            for warning in unsaved:
                self.note(warning)
        return not self.ended

    def save(self) -> None:
        if self.ended:
            raise Failure("lease_lost", f"The lease {self.name!r} has ended.")
        documents.write_record(self.folder, self.record, may_grow=not self.closing)
        self._stored = json.dumps(self.record)

    def save_if_possible(self) -> None:
        """For bookkeeping around an undo. Undos are safe to repeat, so a lost save loses nothing."""
        with suppress(Failure):
            self.save()

    # Its terms.

    def change_terms(self, terms: Terms) -> None:
        record = self.record
        record["implicit"], record["exclusive"] = terms["implicit"], terms["exclusive"]
        record["idle_timeout"], record["expires"] = terms["idle_timeout"], terms["expires"]
        record["job_key"] = terms["job_key"]

    def make_explicit(self) -> None:
        """It has been asked for by name, so it outlasts its steps."""
        self.record["implicit"] = False

    def set_devices(self, device_ids: list[str]) -> None:
        self.record["devices"] = list(dict.fromkeys(device_ids))

    def note_indexes(self, known: dict[str, int]) -> None:
        """So that a summary can name its devices as people do, without asking a driver."""
        self.record["indexes"] = {key: index for key, index in {**self.indexes, **known}.items() if key in self.devices}

    def set_needs(self, needs: dict[str, int]) -> None:
        self.record["needs"] = needs

    def set_caller(self, caller: str | None) -> None:
        self.record["caller"] = caller

    def set_run(self, run: HostRun) -> None:
        self.record["run"] = run

    def set_release_when_done(self, wanted: bool) -> None:
        self.record["release_when_done"] = wanted

    def leave_to_host(self) -> None:
        """Its run is over. It ends with its work, unless another run takes it over first."""
        self.record["release_when_done"] = True
        self.record["job_key"] = None

    def use_code(self, code: Code) -> None:
        """Saves. The keeper then switches to that code."""
        self.record["code"] = code
        self.save_if_possible()

    def touch(self) -> None:
        """Count this moment as use, for the idle timeout."""
        self.record["touched"] = clock.now()

    # Its story.

    def mark(self, event: str, at: float | None = None) -> None:
        """Put a moment on the timeline that reports show."""
        earlier = self.record["events"][1 - _MOST_EVENTS :]
        self.record["events"] = [*earlier, {"event": event, "time": round(at or time.time(), 3)}]

    def note(self, warning: str) -> None:
        """Put a warning in the receipt. This alone needs no lock."""
        if warning not in self.record["warnings"] and len(self.record["warnings"]) < _MOST_NOTES:
            self.record["warnings"].append(warning)

    def set_marks(self, step: PauseStep, marks: Marks) -> None:
        keys = {pause["key"] for pause in self.pauses}
        kept = {key: one for key, one in self.record.get("marks", {}).items() if key in keys}
        self.record["marks"] = {**kept, step["key"]: marks}

    def spare(self, step: PauseStep, identities: list[processes.Identity]) -> None:
        """Saves. These look like the step's server, but a restore started them."""
        marks = self.marks(step)
        self.set_marks(step, {**marks, "spared": [*marks["spared"], *identities][-_MOST_SPARED:]})
        self.save_if_possible()

    def set_missing(self, missing: list[Missing]) -> None:
        self.record["missing"] = missing

    # The life of a step. All of these save.

    def add(self, step: Step) -> None:
        """Act only once this has returned."""
        if field := wrong_field(step, Step, "step"):  # it could not be read again, and so never be undone
            raise TypeError(f"{field} of {step['label']} is not of its type")
        self.record["steps"].append(step)
        try:
            self.save()
        except Failure:
            self.record["steps"].pop()
            raise

    def mark_paused(self, step: PauseStep) -> None:
        step["state"] = "paused"
        self.save_if_possible()

    def server_replaced(self, step: PauseStep, successor: processes.Identity | None) -> None:
        """Act only once this has returned."""
        step["servers"][0]["identity"] = successor
        self.save()

    def begin_stopping(self, step: DaemonStep) -> None:
        """From now on its daemon does not start. See daemons.wanted."""
        step["stopping"] = True
        self.save_if_possible()

    def begin_restoring(self, step: PauseStep, longest: float) -> None:
        """Tell others that this process is at it, so that it can let go of the lock."""
        identity = processes.identify(os.getpid()) or ["", os.getpid(), 0]
        step["restorer"] = {"identity": identity, "until": clock.now() + longest}
        self.save_if_possible()

    def restore_timed_out(self, step: PauseStep, error: str) -> None:
        step["timeouts"] = step.get("timeouts", 0) + 1
        self.undo_failed(step, error)

    def undo_failed(self, step: Step, error: str) -> None:
        step["error"] = error
        if step in self.pauses:
            step.pop("restorer", None)
        self.save_if_possible()

    def drop(self, step: Step) -> None:
        if step in self.work:
            self.record["last_work"] = step["kind"]
        self.record["steps"] = [other for other in self.record["steps"] if other is not step]
        self.save_if_possible()

    def job_ended(self, step: JobStep, result: EndedJob, at: float | None) -> None:
        if result["stopped_by"] in ("max_time", "disconnect"):
            self.record["release_when_done"] = True
        self.record["jobs"] = [*self.record["jobs"][1 - _MOST_JOBS :], result]
        self.record["job_key"] = None
        self.mark("job_ended", at)
        self.touch()
        self.drop(step)

    def recording_ended(self, step: RecorderStep, recorded: Recorded) -> None:
        self.record["recorded"] = recorded
        self.drop(step)

    def pause_ended(self, step: PauseStep, restored: Restored) -> None:
        self.record["restored"].append(restored)
        self.drop(step)

    # Its end.

    def begin_closing(self, why: str) -> None:
        """Saves. Nobody joins or adds to it after this."""
        if self.record["closing"] is None:
            self.record["closing"] = {"why": why}
            self.mark("release")
            self.save_if_possible()

    def offer(self, seconds: float) -> None:
        """Saves."""
        self.record["offered_until"] = clock.now() + seconds
        self.save_if_possible()

    def end_offer(self) -> None:
        self.record["offered_until"] = None

    def give_way(self) -> None:
        """Saves. It owes nothing more, so the next run need not wait for its receipt."""
        self.record["exclusive"] = False
        self.save_if_possible()

    def end(self, receipt: Receipt) -> None:
        documents.replace_record(self.folder, receipt)
        self.ended = True


def load(folder: str, owner: int | None = None) -> Lease | None:
    """The lease in `folder`; None once it has ended."""
    data = documents.read_record(folder, owner)
    return None if data is None else Lease(folder, documents.checked_record(folder, data))


def same_step(first: Step, second: Step) -> bool:
    """Whether two readings are of one step."""
    naming = ("kind", "label", "id", "key", "paused_at", "watched")
    return all(first.get(field) == second.get(field) for field in naming)
