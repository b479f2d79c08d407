# SPDX-License-Identifier: GPL-3.0-or-later
"""Start one turn of a waiting run, by the flows that the train role calls, and in the same order."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..._lease import settling
from ..._record import tickets, work_folder, yields
from ..._record.lease import Lease, load
from ..._record.record_types import YIELDED
from ..._record.tickets import Ticket
from ..._system.errors import Failure
from ..._system.text import listed
from .. import acquire, leasing
from ..call import Call
from ..clear import flow as clear
from ..hold import flow as hold
from ..job import flow as job_flow
from ..job import terms
from ..pause import arguments, inheriting
from ..pause import flow as pause
from ..upload import flow as upload
from . import agenda
from .orders import Orders
from .rehearsal import WAITED_OUT

# Faults of the host that often mend themselves, above all just after a boot.
PASSING = ("probe_failed", "no_device", "no_engine", "engine_failed", "systemd_unreachable", "keeper_failed")


class CalledOff(Exception):
    """The run is no longer to start now. That is no failure."""


class Turn:
    def __init__(self, ticket: Ticket, orders: Orders, due_at: float) -> None:
        self.ticket, self.orders, self.store = ticket, orders, ticket.store
        window = agenda.window_at(ticket.data, due_at)
        self.closes = window[1] if window else None
        self.stop_time = self.closes and self.closes - agenda.lead(ticket.data["grace"])
        self.token = ""
        self.devices: list[str] = []
        self.warnings: list[str] = []

    def take(self, device_ids: list[str]) -> Lease:
        """Acquire its lease, with the pauses that an earlier run offers, and note the turn in the ticket."""
        call = self.orders.call("acquire", devices=device_ids, job=self.ticket.job_key)
        call.is_successor, call.warnings = True, self.warnings
        request = acquire.parse(call.params)
        if self.closes:  # so the restore begins on time also if no job is running then
            request = request._replace(ttl=min(request.ttl or float("inf"), max(1.0, self.closes - time.time())))
        with leasing.enter(call) as account:
            acquire.take(call, account, request)
            lease = account.leases[0]
            try:
                self._begin(lease)
            except (CalledOff, Failure):
                settling.close_lease(lease, "its run could not start")
                raise
            if self.orders.has("pause"):
                inheriting.take_over(account, lease, arguments.parse(self.orders.call("pause").params))
            for giver in (one for one in account.offered if one.reload() and one.is_offered and not one.pauses):
                giver.give_way()
        return lease

    def _begin(self, lease: Lease) -> None:
        self.devices = lease.devices
        ticket = self._wanted()
        ticket.begin_turn(lease.folder)
        self.ticket, self.token, data = ticket, lease.id, ticket.data
        lease.set_run({"id": ticket.id, "submitted_at": data["submitted_at"], "turns": data["turns"]})
        lease.save()

    def _wanted(self) -> Ticket:
        ticket = tickets.load(self.store, self.ticket.id)
        if ticket is None or ticket.data["ending"] or ticket.data["lease"] != self.ticket.data["lease"]:
            raise CalledOff
        is_put_off = not self.token and (ticket.data["at"] or 0) > time.time()
        has_yielded = yields.open_to(yields.current(self.store), ticket.id, self.devices) != self.devices
        if is_put_off or has_yielded or (self.stop_time and time.time() >= self.stop_time):
            raise CalledOff
        return ticket

    def start(self) -> None:
        """With the lease: all that is left, up to the job's start."""
        orders, ticket = self.orders, self.ticket
        if turns := ticket.data["turns"]:
            ticket.say(f"Going on with the run {ticket.id}: restart {len(turns)}.")
        self._prepare_folder()
        call = self._call("job", state="started", setup=None, release_on_exit=True)
        job = self._as_this_turn(terms.parse(call))
        runtime = orders.runtime(call, job)
        devices = job_flow.prepare(call, runtime)
        for part, flow in (("clear", clear.run), ("pause", pause.run), ("hold", hold.run)):
            if orders.has(part):
                self._wanted()
                self._run(flow, self._call(part))
        self._wanted()
        ticket.say(f"Starting the job on {listed(device.label for device in devices)}.")
        job_flow.start(call, job, runtime, devices)

    def _prepare_folder(self) -> None:
        """Another run may have had it since the submission."""
        wanted = self.ticket.data["upload"]
        is_replaced = wanted is not None and work_folder.applied(self.store, self.ticket.name) != wanted
        if wanted and (is_replaced or work_folder.running_setup(self.store, self.ticket.name)):
            call = self.orders.call_of(upload.OPTIONS, state="applied", upload=wanted, token=self.token)
            call.warnings = self.warnings
            self._run(upload.run, call)
        if not self.orders.is_set_up():
            self.ticket.say("Running its setup.")
            job_flow.run(self._call("job", state="set_up"), self.orders.runtime)

    def _as_this_turn(self, job: terms.Job) -> terms.Job:
        ticket = self.ticket
        job = job._replace(run_id=ticket.id, max_time=job.max_time and job.max_time - ticket.running_seconds)
        if not ticket.data["resumable"]:
            return job
        restarts, ran_before = len(ticket.data["turns"]), ticket.running_seconds
        return job._replace(resuming={"restarts": restarts, "ran_before": ran_before, "stop_time": self.stop_time})

    def _call(self, part: str, **more: Any) -> Call:
        call = self.orders.call(part, token=self.token, **more)
        call.warnings = self.warnings
        return call

    def _run(self, flow: Callable[[Call], None], call: Call) -> None:
        flow(call)
        if call.changed and call.summary:
            self.ticket.say("\n".join(call.summary))

    def conclude(self, failure: Exception | None) -> None:
        """Nobody saw its warnings, so they go in the receipt. A start that failed leaves its lease to the keeper."""
        if not (failure or self.warnings):
            return
        with self.store.locked():
            folder = self.store.lease_folder(self.ticket.name, self.token)
            if isinstance(failure, Failure) and not self._was_yielded(folder):
                with suppress(CalledOff):  # which is then why it failed
                    fail(self._wanted(), failure)
            if lease := load(folder):
                for warning in self.warnings:
                    lease.note(warning)
                if failure:
                    settling.close_lease(lease, "its run could not start")
                lease.save_if_possible()

    def _was_yielded(self, folder: str) -> bool:
        """The yield itself may be over by now."""
        if lease := load(folder):
            return lease.record["closing"] == {"why": YIELDED}
        receipt = self.store.receipt(folder)
        return receipt is not None and receipt["released_because"] == YIELDED


def fail(ticket: Ticket, failure: Failure) -> None:
    """Under the lock, for a start that was tried."""
    may_wait = ticket.data["patience"] != 0 or ticket.data["turns"]
    if may_wait and failure.reason in (*WAITED_OUT, *PASSING):
        settling.count_false_start(ticket, failure)
    else:
        settling.give_up(ticket, settling.cannot_start(failure))
