# SPDX-License-Identifier: GPL-3.0-or-later
"""The keeper: one small process for each lease, which releases it when nobody else does.

Most keepers only wait. To keep their memory small, whatever acts is imported when it is first needed.
"""

from __future__ import annotations

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from .._lease import policy
from .._record import claim, daemons, work
from .._record.documents import RECEIPT
from .._record.lease import Lease, load
from .._record.store import Store, machine_id
from .._steps import return_signs, watch_signs
from .._system import census, clock
from .._system.errors import Failure, explain
from .._system.isolation import isolated

TICK = 1.0
TEND_EVERY = 2.0
SLOWEST_RETRY = 120.0
# How long a call has to restore from its login session, before a keeper in the user manager does.
LOGIN_HEAD_START = 8.0


def main(folder: str) -> None:
    claim.publish(folder)  # first, so that the claim stands once the keeper is seen to run
    if not daemons.become(folder, "keeper"):
        return
    keeper, bell, retry = Keeper(folder), daemons.Doorbell(folder, "keeper"), TICK
    while True:
        try:
            if not keeper.turn():
                return
            retry = TICK
        except Exception as error:  # whatever went wrong, the debt stands
            sys.stderr.write(f"gpulease: {explain(error)}\n")
            retry = min(retry * 2, SLOWEST_RETRY)
        bell.wait(retry)


class Keeper:
    """Looks without the lock, and looks again under it before every act."""

    def __init__(self, folder: str) -> None:
        self.folder = folder
        self.store = Store.around(folder)
        self.lease: Lease | None = None
        self.tended = self.asked = self.looked = self.last_seen_work = 0.0
        self.began = clock.now()
        self.lookout = return_signs.Lookout()

    def turn(self) -> bool:
        """False once the lease has ended."""
        if not (self.lease and self.lease.reload()):
            self.lease = load(self.folder)
        lease = self.lease
        if lease is None:
            return self._await_record()
        if lease.record["machine_id"] != machine_id() and not lease.same_boot:
            return False  # another host's lease, in a shared home
        self._follow_upgrade(lease)
        self._look_for_work(lease)
        if self._due(lease):
            return self._leaves_it_to_a_call(lease) or self._act()
        self._watch_pauses(lease)
        if clock.now() >= self.tended + TEND_EVERY:
            self._tend(lease)
            self.tended = clock.now()
        return True

    def _due(self, lease: Lease) -> bool:
        return bool(self._reason(lease) or work.spent(lease))

    def _reason(self, lease: Lease) -> str | None:
        if why := policy.reason_to_release(lease):
            return why
        since, timeout = policy.idle_since(lease), lease.record["idle_timeout"]
        if since is None or timeout is None:
            return None
        # Only time up to the last look at the devices counts.
        return "it was idle" if self.looked - max(since, self.last_seen_work) >= timeout else None

    def _leaves_it_to_a_call(self, lease: Lease) -> bool:
        """Without linger, a login starts us after a reboot. What we start ends at logout, unlike what a call starts."""
        if lease.same_boot or lease.record["launcher"] != "detached" or clock.now() >= self.began + LOGIN_HEAD_START:
            return False
        return "/user@" in census.group_of(os.getpid()) and any(
            step["kind"] in ("process", "command") for step in lease.pauses
        )

    def _watch_pauses(self, lease: Lease) -> None:
        def look() -> bool:
            from .._lease import vigil

            return vigil.look(self.store, self.folder, self.lookout.suspects)

        if self.lookout.worth_a_look(lease):
            stopping = sum(2 * step["grace"] for step in lease.pauses if step.get("exclusive"))
            self.lookout.looked(settled=bool(_in_child(look, timeout=60 + stopping)))

    def _act(self) -> bool:
        with self.store.locked():
            lease = load(self.folder)
            if lease and self._due(lease):  # it is not after a look at a lease whose first step was still to come
                from .._lease import release

                if not self._reason(lease):
                    release.clean_up(lease)
                if why := self._reason(lease):
                    release.release(self.store, lease, why, may_hand_over=True)
        return self._await_record() if lease is None or lease.ended else True

    def _look_for_work(self, lease: Lease) -> None:
        """The owner may be using the devices by hand. Look now and then, and just before the idle timeout."""
        since, timeout = policy.idle_since(lease), lease.record["idle_timeout"]
        if since is None or timeout is None:
            return

        def owner_at_work() -> bool:
            from . import chores

            return chores.owner_at_work(lease)

        about_to_end = clock.now() - max(since, self.last_seen_work) >= timeout
        if about_to_end or clock.now() - max(since, self.looked) >= min(timeout / 4, 30):
            at_work = _in_child(owner_at_work)
            self.looked = clock.now()
            if at_work:
                self.last_seen_work = self.looked

    def _tend(self, lease: Lease) -> None:
        to_ask = any(step["kind"] == "models" and watch_signs.worth_asking(step, self.asked) for step in lease.pauses)
        if to_ask or any(map(watch_signs.worth_a_look, lease.watches)):
            self.asked = clock.now()
            from . import chores  # before the fork, since this comes round every few seconds

            _in_child(lambda: chores.tend(self.store, self.folder))

    def _follow_upgrade(self, lease: Lease) -> None:
        code = lease.record["code"]["path"]
        if code != os.path.dirname(sys.argv[0]) and os.path.isdir(code):
            os.execv(sys.executable, [*daemons.python(code), *sys.argv[1:]])

    def _await_record(self) -> bool:
        """There is no record: the lease has ended, or its creator is still writing it, or has died."""
        if not os.path.exists(os.path.join(self.folder, RECEIPT)) and os.path.isdir(self.folder):
            try:
                with self.store.locked(timeout=0):
                    if load(self.folder):
                        return True
            except Failure as failure:
                if failure.reason != "busy":
                    raise
                return True
        from .._lease import receipt

        receipt.clear_up(self.folder)
        return False


def _in_child(function: Callable[[], object], timeout: float = 60) -> object:
    """Keeps the probe's memory, and its faults, out of the keeper."""
    with suppress(Failure):
        return isolated(function, timeout=timeout, reason="probe_failed", what="The keeper's look")
    return None
