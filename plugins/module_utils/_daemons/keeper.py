# SPDX-License-Identifier: GPL-3.0-or-later
"""The keeper: one small process for each lease, which releases it when nobody else does."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from .._lease import policy
from .._record import daemons
from .._record.lease import RECEIPT, Lease, load, tidy
from .._record.store import Store, machine_id
from .._steps.kinds import TENDED, handler
from .._system import clock, files
from .._system.errors import Failure, explain

TICK = 1.0
TEND_EVERY = 2.0
SLOWEST_RETRY = 120.0
# On `cpu` every process is a holder, so a login shell must not count as work.
_WORK_BYTES_ON_CPU = 256 << 20


def main(folder: str) -> None:
    if not daemons.become(folder, "keeper"):
        return
    keeper, bell, retry = Keeper(folder), daemons.Doorbell(folder, "keeper"), TICK
    while True:
        try:
            if not keeper.turn():
                return
            retry = TICK
        except Exception as error:  # whatever went wrong, the debt stands
            print(f"gpulease: {explain(error)}", file=sys.stderr, flush=True)
            retry = min(retry * 2, SLOWEST_RETRY)
        bell.wait(retry)


class Keeper:
    """Looks without the lock, and looks again under it before every act."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.store = Store.around(folder)
        self.tended = self.looked = self.last_seen_work = 0.0

    def turn(self) -> bool:
        """False once the lease has ended."""
        lease = load(self.folder)
        if lease is None:
            return self._await_record()
        if lease.data["machine_id"] != machine_id() and not lease.same_boot:
            return False  # another host's lease, in a shared home
        self._follow_upgrade(lease)
        now = clock.now()
        self._look_for_work(lease, now)
        if self._due(lease):
            return self._act()
        if lease.steps(*TENDED) and now - self.tended >= TEND_EVERY:
            self._in_child(self._tend)
            self.tended = clock.now()
        return True

    def _due(self, lease: Lease) -> bool:
        return bool(self._reason(lease) or policy.spent(lease, clock.now()))

    def _reason(self, lease: Lease) -> str | None:
        now = clock.now()
        idle = policy.idle_for(lease, now)
        # Only time up to the last look at the devices counts.
        since = max(lease.data["touched"], self.last_seen_work)
        unused = idle is not None and self.looked - since >= lease.data["idle_timeout"]
        return policy.reason_to_release(lease, now) or ("it was idle" if unused else None)

    def _act(self) -> bool:
        with self.store.locked():
            lease = load(self.folder)
            if lease is None:
                return self._clear_up()
            if not self._due(lease):  # as after a look at a lease whose first step was still to come
                return True
            from .._lease import release

            if not self._reason(lease):
                release.settle(lease)
            if why := self._reason(lease):
                release.release(self.store, lease, why)
                return False
        return True

    def _look_for_work(self, lease: Lease, now: float) -> None:
        """The owner may be using the devices by hand. Look now and then, and just before the idle timeout."""
        idle, timeout = policy.idle_for(lease, now), lease.data["idle_timeout"]
        if idle is None or lease.closing:
            return
        due = min(idle, now - self.last_seen_work) >= timeout
        if due or min(idle, now - self.looked) >= min(timeout / 4, 30):
            at_work = self._in_child(partial(_owner_at_work, lease))
            self.looked = clock.now()
            if at_work:
                self.last_seen_work = self.looked

    def _tend(self) -> None:
        with self.store.locked(timeout=0):
            lease = load(self.folder)
            if lease and not lease.closing:
                for step in lease.steps(*TENDED):
                    with suppress(Exception):  # it is tried again, and must not keep the others from their turn
                        handler(step["kind"]).tend(lease, step)

    def _in_child(self, function: Callable[[], object]) -> object:
        """Keeps the probe's memory, and its faults, out of the keeper."""
        from .._system.isolation import isolated

        try:
            return isolated(function, timeout=60, reason="probe_failed", what="The keeper's look")
        except Failure:
            return None

    def _follow_upgrade(self, lease: Lease) -> None:
        code = lease.data["code"]["path"]
        if code != os.path.dirname(sys.argv[0]) and os.path.isdir(code):
            os.execv(sys.executable, [*daemons.python(code), *sys.argv[1:]])

    def _await_record(self) -> bool:
        """There is no record: the lease has ended, or its creator is still writing it, or has died."""
        if os.path.exists(os.path.join(self.folder, RECEIPT)) or not os.path.isdir(self.folder):
            return self._clear_up()
        try:
            with self.store.locked(timeout=0):
                if load(self.folder):
                    return True
                # With a log, it is a lease whose receipt could not be written.
                if not any(name.endswith(".log") for name in files.list_folder(self.folder)):
                    import shutil

                    shutil.rmtree(self.folder, ignore_errors=True)
                return self._clear_up()
        except Failure as failure:
            if failure.reason != "busy":
                raise
            return True

    def _clear_up(self) -> bool:
        """Whoever removed the record may have died before removing the rest."""
        from .._lease import survival

        tidy(self.folder)
        survival.remove_trigger(survival.trigger_paths(self.folder.rpartition(".")[2]))
        return False


def _owner_at_work(lease: Lease) -> bool:
    """Whether a process of ours that is newer than the lease, and no LLM server, holds memory on its devices."""
    from .._probe.snapshot import snapshot
    from .._servers.recognise import server_of

    seen = snapshot(lease.devices)
    since = lease.data["acquired"] * os.sysconf("SC_CLK_TCK")
    return any(
        holder.identity
        and holder.identity.start_ticks >= since
        and os.geteuid() in (holder.uid, holder.owner.uid)
        and (device.id != "cpu" or holder.bytes_on(["cpu"]) >= _WORK_BYTES_ON_CPU)
        and not server_of(holder.pid)
        for device in seen.devices
        for holder in seen.users_of(device.id)
    )
