# SPDX-License-Identifier: GPL-3.0-or-later
"""One look at the queue, for the starter: settle what has ended, start what can start, and say when to look again."""

from __future__ import annotations

import json
import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from ..._lease import policy, receipt, settling, starting, survival
from ..._lease.account import Account
from ..._record import daemons, documents, tickets, work, yields
from ..._record.lease import Lease
from ..._record.store import Store
from ..._record.ticket_types import YieldFile
from ..._record.tickets import Ticket
from ..._record.tokens import LeaseRef
from ..._system import clock, processes, wall
from ..._system.errors import Failure, explain
from ..._system.text import printable
from . import agenda, turn, workers
from .agenda import Holder, Line, Wait
from .rehearsal import WAITED_OUT

_LONGEST_SLEEP = 3600.0
_AFTER_TROUBLE = 60.0
# Memory that comes free with no exit is found by looking. Looks are spaced so that they take this share of a core.
_SHARE_OF_A_CORE = 0.0005
_SOONEST_LOOK = 60.0
# After a boot, drivers load and servers start. A pause can only count on what it sees.
_BOOT_SECONDS = 60.0
# A lease that has handed everything over writes its receipt once the next job has started, or after this long.
_HEAD_START = 2.0


def main(folder: str, cause: str) -> None:
    look = _Look(Store(os.path.dirname(folder)), after_exit=cause == "exit")
    try:
        look.run()
    finally:
        look.end_offers()
    sys.stdout.write(json.dumps({"seconds": max(0.0, look.next_look - time.time()), "pids": sorted(look.pids)}))


class _Look:
    def __init__(self, store: Store, after_exit: bool) -> None:
        self.store, self.after_exit = store, after_exit
        self.account = Account(store, LeaseRef(""), False, [])
        starter = starting.read(store)
        self.launcher = starter["launcher"] if starter else "detached"
        self.offers: list[Lease] = []
        self.held: YieldFile | None = None
        self.started: list[Ticket] = []
        self.next_look = time.time() + _LONGEST_SLEEP
        self.pids: set[int] = set()  # whose exit is a reason to look again
        self.notes: dict[str, Callable[[Ticket], None]] = {}  # by ticket, what to do to it under the lock

    def run(self) -> None:
        is_going_down = survival.is_going_down(self.launcher)
        with self.account.locked():
            self.offers = [lease for lease in self.account.leases if lease.is_offered]
            if is_going_down:
                self._look_at(time.time() + _AFTER_TROUBLE)
                return
            self._settle()
            yields.drop_if_over(self.store)
            self.held, found = yields.current(self.store), tickets.of(self.store)
            line = self._line(found)
        for ticket in found:
            with self._on_its_own(ticket):
                if not ticket.data["lease"] and not ticket.data["ending"]:
                    self._consider(ticket, line)
        with self.store.locked():
            self._write_notes()
            found = tickets.scan(self.store)[0]
            if not found:
                starting.retire(self.store)
        for ticket in found:
            self._watch(ticket)

    def end_offers(self) -> None:
        if not self.offers:
            return
        if not any(lease.reload() and lease.record["exclusive"] for lease in self.offers):
            clock.wait_for(lambda: not any(daemons.running(one.folder, "worker") for one in self.started), _HEAD_START)
        with self.store.locked():
            for lease in (lease for lease in self.offers if lease.reload()):
                lease.end_offer()
                lease.save_if_possible()

    @contextmanager
    def _on_its_own(self, ticket: Ticket) -> Iterator[None]:
        """Trouble with one ticket must not stop the others."""
        try:
            yield
        except Exception as error:
            sys.stderr.write(f"gpulease: run {ticket.id}: {explain(error)}\n")
            self._look_at(time.time() + _AFTER_TROUBLE)

    def _look_at(self, moment: float | None) -> None:
        self.next_look = min(self.next_look, moment or self.next_look)

    def _settle(self) -> None:
        for folder in tickets.folders(self.store):
            if not os.path.lexists(os.path.join(folder, documents.TICKET)):  # its submission or removal was cut short
                shutil.rmtree(folder, ignore_errors=True)
        for folder in self.store.folders():  # the power went before a worker had written its lease's record
            if not any(os.path.lexists(os.path.join(folder, name)) for name in (documents.RECORD, documents.RECEIPT)):
                receipt.clear_up(folder)
        for ticket in tickets.scan(self.store)[0]:
            with self._on_its_own(ticket):
                for lease in self.account.leases:  # a worker died between opening its lease and saying so
                    is_stray = lease.record["job_key"] == ticket.job_key and lease.folder != ticket.lease_folder
                    if is_stray and not daemons.running(ticket.folder, "worker"):
                        settling.close_lease(lease, "its run could not start")
                settling.settle(ticket)
                settling.discard_if_done(ticket)
        self.account.read()

    def _line(self, found: list[Ticket]) -> Line:
        yielded = {}
        if self.held:
            yielded = dict.fromkeys(self.held["devices"] or [], _end_of(self.held))
        offered = [lease.id for lease in self.offers]
        leases = [_holder(lease) for lease in self.account.leases if lease.id not in offered]
        return Line(leases, yielded, {ticket.name: ticket.id for ticket in found if ticket.has_begun})

    def _consider(self, ticket: Ticket, line: Line) -> None:
        data, now = ticket.data, time.time()
        if self.held and yields.holds_up(self.held, ticket):
            end = _end_of(self.held)
            self._note(ticket, agenda.first_chance(data, end.until or now) or end, is_due=False)
        elif wait := agenda.first_chance(data, now):
            self._note(ticket, wait, is_due=False)
        elif not data["due_since"] and not data["turns"] and agenda.has_missed_its_start(data, data["starts_at"], now):
            problem = f"The host was off or asleep at {wall.show(data['at'] or now)}, and for over an hour after that."
            self._end(ticket, Failure("missed_start", f"{problem} Submit it again, or give it a window."))
        elif wait := line.obstacle(ticket.id, data) or _delay(ticket, now):
            line.keep_place(ticket.id, data)
            self._note(ticket, wait, is_due=True)
        else:
            self._try(ticket, line, now)

    def _try(self, ticket: Ticket, line: Line, now: float) -> None:
        chance = workers.Chance(line.open_to(ticket.data), now, self.after_exit or bool(self.offers), self.launcher)
        verdict, pid = workers.try_to_start(ticket, chance)
        if verdict.devices is not None:
            line.leases.append(Holder(ticket.name, verdict.devices, _for_run(ticket.id, ticket.name), False))
            self.started.append(ticket)
            return
        os.waitpid(pid, 0)
        line.keep_place(ticket.id, ticket.data)
        failure = Failure(verdict.reason or "internal_error", verdict.msg)
        is_narrowed = verdict.reason == "no_device" and chance.devices != ticket.data["devices"]
        if verdict.reason in WAITED_OUT or is_narrowed:
            self.pids.update(verdict.pids)
            self._look_at(now + max(_SOONEST_LOOK, sum(os.times()[:4]) / _SHARE_OF_A_CORE))
            self._note(ticket, Wait(f"room. {_in_one_line(verdict.msg)}"), is_due=True, failure=failure)
            return
        self._look_at(now + 1)
        if verdict.has_died:
            self.notes[ticket.id] = lambda one: settling.count_false_start(one, failure, at_once=True)
        elif verdict.reason:
            self.notes[ticket.id] = lambda one: turn.fail(one, failure)

    def _end(self, ticket: Ticket, failure: Failure) -> None:
        self.notes[ticket.id] = lambda one: settling.give_up(one, settling.cannot_start(failure))
        self._look_at(time.time())  # it may have been in another's way

    def _note(self, ticket: Ticket, wait: Wait, is_due: bool, failure: Failure | None = None) -> None:
        data = ticket.data
        since = (data["due_since"] or tickets.after(0)) if is_due else None
        if since and data["patience"] is not None and not data["turns"] and not wait.is_passing:
            left = data["patience"] + tickets.seconds_until(since)
            if left <= 0:
                advice = "To wait for as long as it takes, set train_queue and no train_wait_timeout."
                self._end(ticket, failure or Failure("busy", f"It would have to wait for {wait.what} {advice}"))
                return
            self._look_at(time.time() + left)
        self._look_at(wait.until)
        if self.held:
            self._look_at(_end_of(self.held).until)
        if is_due and (window := agenda.window_at(data, time.time())):  # it is then in nobody's way
            self._look_at(window[1])

        def write(current: Ticket) -> None:
            if wait.what != current.data["waits_for"]:
                current.say(f"Waiting for {wait.what}")
            current.data.update({"waits_for": wait.what, "starts_at": wait.until, "due_since": since})
            current.save()

        is_same_time = round(wait.until or 0) == round(data["starts_at"] or 0)
        if wait.what != data["waits_for"] or since != data["due_since"] or not is_same_time:
            self.notes[ticket.id] = write

    def _write_notes(self) -> None:
        for ticket in (ticket for ticket in tickets.of(self.store) if ticket.id in self.notes):
            with self._on_its_own(ticket):
                if not ticket.data["ending"]:
                    self.notes[ticket.id](ticket)
                if not ticket.data["lease"]:
                    settling.settle(ticket)

    def _watch(self, ticket: Ticket) -> None:
        """Whoever it depends on wakes the starter when they are done, but not when they are killed."""
        watched = [(ticket.folder, "sender")]
        if ticket.data["outbox"] and not daemons.running(ticket.folder, "sender"):
            self.pids.add(workers.send_notices(ticket))
        if folder := ticket.lease_folder:
            watched += [(ticket.folder, "worker"), (folder, "keeper")]
            if not ticket.job and not daemons.running(ticket.folder, "worker"):
                self._look_at(time.time() + 5)
        self.pids.update(who.pid for place, name in watched if (who := daemons.identity(place, name)))


def _holder(lease: Lease) -> Holder:
    devices, job = lease.devices if lease.record["exclusive"] else [], work.running_job(lease)
    if job and not lease.closing:
        return Holder(lease.name, devices, _for_run(job["id"], lease.name), False)
    if policy.reason_to_release(lease):
        is_stuck = any("error" in step for step in lease.steps)
        return Holder(lease.name, devices, Wait(f"the lease {lease.name} to be given back.", None, not is_stuck), False)
    key = lease.record["job_key"]
    if (run := lease.record.get("run")) and key and key.endswith(run["id"]):
        return Holder(lease.name, devices, _for_run(run["id"], lease.name), False)
    return Holder(lease.name, devices, Wait(f"the lease {lease.name} to end."), key is None)


def _end_of(held: YieldFile) -> Wait:
    ends = time.time() + tickets.seconds_until(held["until"])
    return Wait(f"the end of a yield, at {wall.show(held['until']['time'])}.", ends)


def _for_run(run_id: str, name: str) -> Wait:
    return Wait(f"the run {run_id} ({name}) to end.")


def _delay(ticket: Ticket, now: float) -> Wait | None:
    retry = ticket.data["retry_at"]
    if retry and (left := tickets.seconds_until(retry)) > 0:
        return Wait(f"its next try, at {wall.show(retry['time'])}.", now + left, True)
    if ticket.data["boot_id"] != processes.boot_id() and clock.now() < _BOOT_SECONDS:
        return Wait("the host to finish booting.", now + _BOOT_SECONDS - clock.now(), True)
    if daemons.running(ticket.folder, "worker"):
        return Wait("its last start to end.", now + 1, True)
    return None


def _in_one_line(msg: str) -> str:
    """Without the advice, which is for someone who is refused."""
    first = msg.partition("\nNothing was stopped.")[0].partition(" Wait ")[0]
    return printable(" ".join(first.split()), 1500)
