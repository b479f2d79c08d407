# SPDX-License-Identifier: GPL-3.0-or-later
"""How a changing call finds, joins or acquires its lease among those of its account."""

from __future__ import annotations

import socket
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress

from .._probe.devices import indexes
from .._record import calls, daemons, neighbours, views
from .._record.lease import Lease
from .._record.record_types import Receipt, Restored, Terms
from .._record.step_types import PauseStep, WatchStep
from .._record.store import Store
from .._record.tokens import LeaseRef, guest_token
from .._system import clock
from .._system.errors import Failure
from .._system.text import listed
from . import launch, policy, restorers, starting, turns
from .release import release, restore_services

DEFAULT_IDLE_TIMEOUT = 3600.0
# Of a lease that a module acquires in passing.
IMPLICIT: Terms = {
    "implicit": True,
    "exclusive": True,
    "idle_timeout": DEFAULT_IDLE_TIMEOUT,
    "expires": None,
    "job_key": None,
}


class Account:
    """One call's view of the account's leases. In check mode it only reads."""

    def __init__(self, store: Store, ref: LeaseRef, check_mode: bool, warnings: list[str]) -> None:
        self.store, self.ref, self.check_mode, self.warnings = store, ref, check_mode, warnings
        self.lease: Lease | None = None  # the one that `ref` means
        self.others: list[Lease] = []
        self.is_successor = False  # whether it is a waiting run's, to which leases are offered
        self.offered: list[Lease] = []  # those are then neither ours nor in our way
        self.unreadable: list[Failure] = []
        self.neighbours: list[neighbours.Neighbour] = []  # other accounts' leases, as of `make_ready`
        self.needs: dict[str, int] = {}  # by device id, for `acquire` to publish
        self.changed = False
        self.token: str | None = None  # for the caller, once it has acquired
        self._turn: socket.socket | None = None
        self._keeperless: set[str] = set()
        self._tried_to_release: set[str] = set()

    @property
    def open_lease(self) -> Lease | None:
        return self.lease if self.lease and not self.lease.closing else None

    @property
    def leases(self) -> list[Lease]:
        return [self.lease, *self.others] if self.lease else list(self.others)

    @property
    def own_ids(self) -> list[str]:
        return [lease.id for lease in (*self.leases, *self.offered)]

    def read(self) -> None:
        leases, unreadable = self.store.scan()
        self.offered = [lease for lease in leases if self.is_successor and lease.is_offered]
        leases = [lease for lease in leases if lease not in self.offered]
        # During a hand-over, two can have one name.
        meant = (lease for lease in leases if self.ref.means(lease.folder))
        found = min(meant, key=lambda lease: lease.closing, default=None)
        self.others = [lease for lease in leases if lease is not found]
        if found and self.lease and found.id == self.lease.id:
            self.lease.reload()  # the flow has this object too
        else:
            self.lease = found
        self.unreadable = [one.failure for one in unreadable]
        for one in unreadable:
            if self.ref.means(one.folder) and not self.lease:
                raise one.failure
            if one.failure.msg not in self.warnings:
                self.warnings.append(one.failure.msg)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """For one observe, plan, act and verify. Wait for jobs and image pulls outside it."""
        self.read()
        if self.check_mode:
            yield
            return
        with calls.in_progress(self.lease), self.store.locked():
            self.read()
            self._revive_keepers()
            try:
                yield
            finally:
                self.end_turn()
                self._leave()

    def make_ready(self, device_ids: Collection[str] = (), matters: Callable[[PauseStep], bool] | None = None) -> bool:
        """Wait until our lease is open or gone, and no lease that is on its way out has these devices.

        `matters` picks other leases' restores to wait for too. True if things may have changed, so look again.
        With devices, other accounts' claims are read too.
        """
        return self.await_releases(device_ids, matters) or (bool(device_ids) and self.consult())

    def await_releases(
        self, device_ids: Collection[str] = (), matters: Callable[[PauseStep], bool] | None = None
    ) -> bool:
        """As `make_ready`, without the claims."""

        def in_our_way(lease: Lease, step: PauseStep) -> bool:
            ours = self.ref.means(lease.folder)
            if lease.closing and (ours or _claims(lease, device_ids)):
                return False  # it is stuck, and we are refused whether or not we wait
            if waits := ours or bool(matters and matters(step)):
                self.end_turn()
            return waits

        waited = False
        while not self.check_mode and (self._release_one_due(device_ids) or restorers.outwait(self.store, in_our_way)):
            self.read()
            waited = True
        self.require_open()
        return waited

    def consult(self, *, taking_turn: bool = False) -> bool:
        """Read other accounts' claims. With `taking_turn`, none of them makes one until `end_turn`.

        They may keep us waiting, and must not delay a restore, so the lock is let go. True if our leases changed.
        """
        ours, before = self.own_ids, [lease.record for lease in self.leases]
        taking_turn &= not self.check_mode
        if not (taking_turn or neighbours.names(ours)):
            self.neighbours = []
            return False
        with nullcontext() if self.check_mode else self.store.unlocked():
            self._turn = turns.at_claiming(self.warnings) if taking_turn else None
            found = neighbours.read(neighbours.names(ours), self.warnings)
        self.read()
        ours = [*ours, *self.own_ids] if self.is_successor else self.own_ids
        self.neighbours = [one for one in found if one.lease_id not in ours]
        return not self.check_mode and before != [lease.record for lease in self.leases]

    def end_turn(self) -> None:
        if self._turn:
            self._turn.close()

    def require_open(self) -> None:
        self.ref.require_open(self.lease)
        if self.lease and self.lease.closing and not self.check_mode:
            stuck = listed(f"{step['label']} ({step.get('error', 'pending')})" for step in self.lease.steps)
            advice = "Mend that and run the restore playbook, or have it forget the step."
            raise Failure("restore_failed", f"The last lease {self.ref.name!r} could not give back {stuck}. {advice}")

    def claims(self) -> dict[str, Lease]:
        """The other leases, by the id of each device that they keep for themselves."""
        return {device: lease for lease in self.others if lease.record["exclusive"] for device in lease.devices}

    def require_unclaimed(self, device_ids: list[str]) -> None:
        claims = self.claims()
        if device := next((one for one in device_ids if one in claims), None):
            other = claims[device].name
            advice = f"Wait for it, choose other devices, use the lease name {other!r}, or run the restore playbook."
            if claims[device].closing:
                advice = "It is still giving it back: see the status playbook, or choose other devices."
            elif ends := _end_of_pause(claims[device]):
                advice = (
                    f"It is for work by hand, until {ends}. Wait for it (train_wait_timeout), choose other devices, "
                    f"or end it: run the restore playbook with restore_name={other}. "
                    f"With train_name={other}, a run takes it over, and ends it when it is done."
                )
            raise Failure("busy", f"The lease {other!r} has device {indexes().get(device, device)}. {advice}")

    def acquire(self, device_ids: list[str], terms: Terms | None = None) -> Lease:
        """Our lease, covering these devices, with its keeper running. `terms` are for a new one.

        Call it after all checks, just before acting.
        """
        terms = terms or IMPLICIT
        if (self.lease.record if self.lease else terms)["exclusive"]:
            self.require_unclaimed(device_ids)
        if self.lease is None:
            self.lease = launch.open_lease(self.store, self.ref.name, device_ids, terms, self.needs, self.warnings)
            self.take_over(self.lease)
            return self.lease
        self.changed |= not set(device_ids) <= set(self.lease.devices)
        self.lease.set_devices([*self.lease.devices, *device_ids])
        self.lease.note_indexes(indexes())
        self.lease.set_needs({**self.lease.record.get("needs", {}), **self.needs})
        launch.upgrade(self.lease)
        self.lease.touch()
        self.lease.save()
        self.token = self.ref.token or guest_token(self.lease)
        return self.lease

    def take_over(self, lease: Lease) -> None:
        """Make the caller the lease's owner, not its guest."""
        self.token = lease.id
        self.ref = LeaseRef(self.ref.name, self.token)

    def release(self, lease: Lease, why: str, *, may_hand_over: bool = False) -> Receipt:
        if lease.reload():
            _upgrade_if_possible(lease)
        try:
            return release(self.store, lease, why, may_hand_over=may_hand_over)
        finally:
            self.read()

    def restore(self, lease: Lease, pauses: Sequence[PauseStep], watches: Sequence[WatchStep] = ()) -> list[Restored]:
        """Bring these back, and leave the lease open."""
        _upgrade_if_possible(lease)
        try:
            restored = restore_services(self.store, lease, pauses, watches)
            self.warnings += [] if lease.pauses else views.missing_lines(lease.record.get("missing", []))
            if lease.closing and not lease.ended and not lease.steps:  # its keeper found it empty during the audit
                release(self.store, lease, "nothing was left in it")
            return restored
        finally:
            self.read()

    def receipt(self) -> Receipt | None:
        """Of the token's lease, once it has ended."""
        folder = self.ref.latest_folder(self.store) if self.ref.token else None
        return self.store.receipt(folder) if folder else None

    def _revive_keepers(self) -> None:
        """They take the lock only after us, so a call that forgets a step is still in time."""
        for lease in self.leases:
            if not daemons.running(lease.folder, "keeper"):
                _upgrade_if_possible(lease)
                try:
                    launch.start_keeper(lease)
                except Failure as failure:
                    self.warnings.append(failure.msg)
                    self._keeperless.add(lease.id)
        try:
            starting.revive(self.store)
        except Failure as failure:
            self.warnings.append(failure.msg)

    def _release_one_due(self, device_ids: Collection[str]) -> bool:
        """Ours, so that its name is free again; or another that has our devices, or that no keeper will release."""
        for lease in self.leases:
            ours, why = lease is self.lease, policy.reason_to_release(lease)
            stuck = any("error" in step for step in lease.steps)
            concerns_us = ours or lease.id in self._keeperless or (_claims(lease, device_ids) and not stuck)
            if why and concerns_us and lease.id not in self._tried_to_release:
                self._tried_to_release.add(lease.id)
                self.changed |= ours
                self.end_turn()
                try:
                    self.release(lease, why)
                except Failure as failure:
                    if not ours:  # require_open names what is stuck in ours
                        self.warnings.append(failure.msg)
                return True
        return False

    def _leave(self) -> None:
        lease = self.open_lease
        if lease is None or not self.store.is_locked:
            return
        if lease.record["implicit"] and (why := policy.reason_to_release(lease)):
            self.release(lease, why)
        else:
            lease.touch()  # the call may have taken longer than the idle timeout
            lease.save_if_possible()
            daemons.poke(lease.folder, "keeper")


def _end_of_pause(lease: Lease) -> str | None:
    """For a lease as gpu_pause leaves it: no run has it, and only the time ends it."""
    record = lease.record
    is_pause = record["idle_timeout"] is None and not (record["implicit"] or record["job_key"] or lease.jobs)
    return clock.stamp_if_set(record["expires"]) if is_pause else None


def _claims(lease: Lease, device_ids: Collection[str]) -> bool:
    return lease.record["exclusive"] and not set(lease.devices).isdisjoint(device_ids)


def _upgrade_if_possible(lease: Lease) -> None:
    with suppress(Failure):  # on a full disk, the code that it has will do
        launch.upgrade(lease)
