# SPDX-License-Identifier: GPL-3.0-or-later
"""How every changing call finds, joins or acquires its lease, under the account's lock."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._lease import launch, policy
from .._record import daemons
from .._record.lease import GUEST, Lease
from .._record.store import Store
from .._system import clock
from .._system.errors import Failure
from .._system.text import listed
from . import options

if TYPE_CHECKING:  # examples/ray runs the monitor's flow where there is no Ansible
    from .call import Call

DEFAULT_IDLE_TIMEOUT = 3600.0


class Tenancy:
    """One call's view of the account's leases. In check mode it only reads."""

    def __init__(self, call: Call) -> None:
        self.call = call
        self.store = Store.locate(call.params["state_dir"])
        self.name = options.name(call.params["lease"], "lease")
        self.token = options.token(call.params, call.check_mode)
        self.lease: Lease | None = None  # ours, once it is held
        self.others: list[Lease] = []
        self.unreadable: list[Failure] = []

    @property
    def lease_id(self) -> str | None:
        return self.token.removesuffix(GUEST) if self.token else None

    def read(self) -> None:
        """A token finds its lease whatever the name."""
        leases, unreadable = self.store.scan()
        key, wanted = ("id", self.lease_id) if self.token else ("name", self.name)
        self.lease = next((lease for lease in leases if lease.data[key] == wanted), None)
        self.others = [lease for lease in leases if lease is not self.lease]
        self.unreadable = [one.failure for one in unreadable]
        for one in unreadable:
            if getattr(one, key) == wanted and not self.lease:
                raise one.failure
            self.call.warnings.append(one.failure.msg)

    def reopen(self) -> None:
        """Finish a release of our lease that is due, so that its name is free again."""
        if self.lease and not self.call.check_mode and (why := policy.reason_to_release(self.lease, clock.now())):
            with suppress(Failure):  # require_open names what is stuck
                self.release(self.lease, why)
        self.require_open()

    def require_open(self) -> None:
        if self.token and (not self.lease or self.lease.closing):
            why = "It expired or was released. Run the playbook again to get a new one."
            raise Failure("lease_lost", f"The lease of this token has ended. {why}")
        if self.lease and self.lease.closing and not self.call.check_mode:
            stuck = listed(f"{step['label']} ({step.get('error', 'pending')})" for step in self.lease.steps())
            advice = "Mend that and run the restore playbook, or have it forget the step."
            raise Failure("restore_failed", f"The last lease {self.name!r} could not give back {stuck}. {advice}")

    def wanted_devices(self) -> object:
        """What to ask the probe for: the call's devices, else the lease's, else all accelerators."""
        asked = self.call.params["devices"]
        return asked if asked is not None else self.lease.devices if self.lease else "all"

    def claims(self) -> dict[str, Lease]:
        """The other leases, by the id of each device that they keep for themselves."""
        return {device: lease for lease in self.others if lease.data["exclusive"] for device in lease.devices}

    def require_unclaimed(self, device_ids: list[str]) -> None:
        claims = self.claims()
        if device := next((one for one in device_ids if one in claims), None):
            other = claims[device].name
            advice = f"Wait for it, choose other devices, use the lease name {other!r}, or run the restore playbook."
            raise Failure("busy", f"The lease {other!r} has device {device}. {advice}")

    def acquire(self, device_ids: list[str], **settings: Any) -> Lease:
        """Our lease, covering these devices, with its keeper running. Call it after all checks, just before acting.

        `settings` are fields of a new record. Without them the lease is `implicit`: it ends with its last step.
        """
        exclusive = self.lease.data["exclusive"] if self.lease else settings.get("exclusive", True)
        if exclusive:
            self.require_unclaimed(device_ids)
        if self.lease:
            added = [device for device in device_ids if device not in self.lease.devices]
            self.lease.data["devices"] += added
            launch.upgrade(self.lease)
            self.lease.touch()
            self.call.changed |= bool(added)
        else:
            fields = {"implicit": True, "exclusive": True, "idle_timeout": DEFAULT_IDLE_TIMEOUT, **settings}
            self.lease = launch.open_lease(self.store, self.name, device_ids, fields, self.call.warnings)
            self.token = self.lease.id
        self.call.result["token"] = self.token or self.lease.id + GUEST
        return self.lease

    def receipt(self) -> dict[str, Any] | None:
        """Of the token's lease, once it has ended."""
        folder = self.folder_of_token()
        return self.store.receipt(folder) if folder else None

    def folder_of_token(self) -> str | None:
        return next((folder for folder in self.store.folders() if folder.endswith(f".{self.lease_id}")), None)

    def latest_folder(self) -> str | None:
        """Of the last lease with our name."""
        return max(self.store.folders_named(self.name), key=os.path.getmtime, default=None)

    def release(self, lease: Lease, why: str) -> dict[str, Any]:
        from .._lease.release import release

        self.call.changed = True
        with suppress(Failure):  # on a full disk, the code that it has will do
            launch.upgrade(lease)
        try:
            return release(self.store, lease, why)
        finally:
            self.read()


@contextmanager
def enter(call: Call, *, must_be_open: bool = True) -> Iterator[Tenancy]:
    """Hold the lock for one observe, plan, act and verify. Wait for jobs and image pulls outside it."""
    tenancy = Tenancy(call)
    if call.check_mode:
        tenancy.read()
        if must_be_open:
            tenancy.reopen()
        yield tenancy
        return
    with tenancy.store.locked():
        tenancy.read()
        _catch_up(tenancy)
        if must_be_open:
            tenancy.reopen()
        try:
            yield tenancy
        finally:
            _leave(tenancy)


def _catch_up(tenancy: Tenancy) -> None:
    """Do what a dead keeper, or one that is waiting for the lock, would have done."""
    for lease in tenancy.others:
        why = policy.reason_to_release(lease, clock.now())
        # A lease that is stuck has its keeper to retry it, and must not slow down calls about other leases.
        if why and not (lease.closing and daemons.running(lease.folder, "keeper")):
            try:
                tenancy.release(lease, why)
            except Failure as failure:
                tenancy.call.warnings.append(failure.msg)
    for lease in [*tenancy.others, *filter(None, [tenancy.lease])]:
        if not daemons.running(lease.folder, "keeper"):
            with suppress(Failure):  # on a full disk, the code that it has will do
                launch.upgrade(lease)
                lease.save()
            try:
                launch.start_keeper(lease)
            except Failure as failure:
                tenancy.call.warnings.append(failure.msg)


def _leave(tenancy: Tenancy) -> None:
    lease = tenancy.lease
    if lease is None or lease.closing:
        return
    if lease.data["implicit"] and (why := policy.reason_to_release(lease, clock.now())):
        changed = tenancy.call.changed
        tenancy.release(lease, why)
        tenancy.call.changed = changed
    else:
        with suppress(Failure):  # the call may have taken longer than the idle timeout
            lease.touch()
        lease.poke()
