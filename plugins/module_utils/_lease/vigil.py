# SPDX-License-Identifier: GPL-3.0-or-later
"""What is done about a paused server that comes back: name it, pause it again, and never start a second copy."""

from __future__ import annotations

from collections.abc import Collection
from contextlib import suppress

from .._probe.owners import owner_of
from .._record import jobs, returns, work
from .._record.lease import Lease, load
from .._record.record_types import Comeback, Return
from .._record.step_types import ModelsStep, PauseStep, StopStep
from .._record.store import Store
from .._servers.api import Api, ServerError, checked_answers
from .._servers.drain import Traffic
from .._steps import kinds, models, return_signs, serving
from .._steps.returned import Search, Sighting, are_alike, container_around
from .._system import clock, processes
from .._system.errors import Failure, explain
from .._system.processes import Identity
from .._system.text import printable

# Its requests began after the pause, and the job is short of memory meanwhile.
_DRAIN_SECONDS = 5.0
_UNLOAD_SECONDS = 20.0


def look(store: Store, folder: str, suspects: Collection[int]) -> bool:
    """In the keeper's child. Naming needs no lock. False if something is left to decide or to do."""
    lease = load(folder)
    if lease is None:
        return True
    search, settled, to_pause = Search(lease, store.leases(), suspects), True, []
    for step in return_signs.watched(lease):
        try:
            sighting = search.find(step)
            if sighting and _restore_explains(store, lease, step):
                settled = False
            elif sighting and _name(lease, step, sighting):
                to_pause.append(step)
        except Failure:  # its manager did not answer
            settled = False
    for step in to_pause:
        settled &= _pause_again(store, folder, step, suspects)
    return settled and not search.undecided


def clear_the_way(lease: Lease, step: PauseStep, leases: list[Lease]) -> Sighting | None:
    """Under the lock, before a restore. Returns a copy in another form that stands in for the step's own."""
    if step["kind"] == "models":
        return None
    with suppress(Failure, PermissionError):  # the restore says what is wrong
        comeback = returns.of(lease, step) if lease.same_boot else None
        if comeback and comeback["state"] == "stopping" and not return_signs.is_being_undone(step):
            # The keeper died in mid-stop, and a stop that landed later would undo our start.
            kinds.stop_again(lease, step, [Identity.load(who) for who in comeback["identities"]])
        search = Search(lease, leases)
        twins = [one for other in leases for one in other.pauses if one["key"] != step["key"] and are_alike(one, step)]
        may_tell = lease.same_boot and not any(map(return_signs.is_being_undone, twins))
        stray = search.find_stray(step) if may_tell else None
        if stray and step.get("exclusive") and stray.same and not _why_to_leave(lease, step, stray):
            _stop(lease, step, stray, search)
            lease.note(f"{step['label']} ran as {stray.what}. That copy was ended, to bring it back as it was.")
        elif stray and stray.whole:
            return stray
    return None


def adopt(lease: Lease, step: PauseStep, stray: Sighting) -> Return:
    """Without the lock: in place of a start, which would make a second copy or fail on the port."""
    tops = [who for who in map(processes.identify, stray.pids) if who]
    container = container_around(stray.pids[0])

    def where() -> serving.ServiceProcesses:
        if not tops or not all(map(processes.alive, tops)):
            raise Failure("restore_failed", f"It ran as {stray.what}, which has exited since.")
        return serving.ServiceProcesses(processes.family(stray.pids), container)

    seen = serving.await_return(lease, step, where, clock.now())
    lease.note(f"{step['label']} was not started, nor what was stopped with it: its server runs as {stray.what}.")
    return {**seen, "pid": stray.pids[0]}


def spare(lease: Lease, restored: PauseStep, others: list[Lease]) -> None:
    """Under the lock, before a restored step is dropped: what it started is no return to any other pause."""
    for other in (lease, *others):
        for step in other.pauses:
            if step["key"] != restored["key"] and are_alike(step, restored):
                with suppress(Failure):
                    if sighting := Search(other, [lease, *others]).find(step):
                        other.spare(step, [who for who in map(processes.identify, sighting.pids) if who])


def _restore_explains(store: Store, lease: Lease, step: PauseStep) -> bool:
    """Read after the look at the processes, so that a restore that began or ended meanwhile counts."""
    for other in store.leases():
        if other.id == lease.id and (not other.find(step) or other.marks(step) != lease.marks(step)):
            return True
        if any(return_signs.is_being_undone(theirs) and are_alike(theirs, step) for theirs in other.pauses):
            return True
    return False


def _name(lease: Lease, step: PauseStep, sighting: Sighting) -> bool:
    """Say it, unless it has been said. True if it is to be paused again."""
    last = returns.of(lease, step)
    is_new = last is None or last["run"] != sighting.run
    if last and (last["times"] > returns.MOST_TIMES or (not is_new and last["state"] == "paused")):
        return False
    times = (last["times"] if last else 0) + is_new
    why_left = _why_to_leave(lease, step, sighting)
    if times > returns.MOST_TIMES and not why_left:
        why_left = "something keeps starting it, so stop that, or name it in servers"
    comeback: Comeback = {
        "times": times,
        "paused_again": last["paused_again"] if last else 0,
        "what": sighting.what,
        "run": sighting.run,
        "identities": [who for who in map(processes.identify, sighting.pids) if who],
        "state": "up",
        "why_left": why_left,
    }
    if not is_new and last and last["state"] == "failed":
        return False
    returns.write(lease, step, comeback)
    if is_new:
        ending = f"It is left up: {why_left}." if why_left else "It is being paused again."
        jobs.say(lease, f"{step['label']} has come back, as {sighting.what}. {ending}")
    return not why_left


def _why_to_leave(lease: Lease, step: PauseStep, sighting: Sighting) -> str | None:
    if not step.get("exclusive"):
        return "set exclusive to keep it down"
    if any(owner_of(pid).kind in ("kubernetes", "slurm") for pid in sighting.pids):
        return "a scheduler manages it"
    if sighting.same:
        return None
    if not sighting.on_devices:
        return "its command differs, and it has not been seen on the lease's devices"
    # With no job, the lease's own tasks may have started it.
    return None if work.running_job(lease) else "its command differs, and the lease runs no job"


def _pause_again(store: Store, folder: str, named: PauseStep, suspects: Collection[int]) -> bool:
    """Everything is looked at again under the lock. False if it is to be tried again."""
    try:
        with store.locked(timeout=1):
            lease = load(folder)
            step = lease.find(named) if lease else None
            if not lease or not step or step not in return_signs.watched(lease):
                return True
            search = Search(lease, store.leases(), suspects)
            sighting, comeback = search.find(step), returns.of(lease, step)
            if sighting is None or comeback is None:
                return True
            if sighting.run != comeback["run"] or _restore_explains(store, lease, step):
                return False
            return _act(lease, step, sighting, search, comeback)
    except (Failure, ServerError):  # the lock is taken, or an unloaded server's successor does not answer yet
        return False


def _act(lease: Lease, step: PauseStep, sighting: Sighting, search: Search, comeback: Comeback) -> bool:
    api = models.locate(step)[0] if step["kind"] == "models" else None
    with checked_answers():
        if step["kind"] == "models" and not (api and api.models()):
            return False  # it is still loading
    if not returns.write(lease, step, {**comeback, "state": "stopping"}):
        return False
    try:
        if step["kind"] != "models":
            _stop(lease, step, sighting, search)
        elif api:
            _unload(step, api, [lease, *(other for other in search.leases if other.id != lease.id)])
    except (Failure, OSError, ServerError) as error:
        why = printable(f"pausing it failed ({explain(error)})", 200)
        returns.write(lease, step, {**comeback, "state": "failed", "why_left": why})
        jobs.say(lease, f"{step['label']} is left up: {why}.")
        return True
    returns.write(lease, step, {**comeback, "state": "paused", "paused_again": comeback["paused_again"] + 1})
    jobs.say(lease, f"{step['label']} is paused again.")
    return True


def _stop(lease: Lease, step: StopStep, sighting: Sighting, search: Search) -> None:
    family = search.family([*search.launchers(step, sighting.pids), *sighting.pids])
    identities = search.identities(family)
    deadline = clock.now() + min(_DRAIN_SECONDS, step["drain_timeout"])
    for api in (api for memo in step["servers"] if memo["kind"] for api in serving.find(memo, family)):
        Traffic(serving.connected(api, container_around(api.pid))).drain(deadline - clock.now())
    kinds.stop_again(lease, step, identities)


def _unload(step: ModelsStep, api: Api, leases: list[Lease]) -> None:
    """Whichever lease restores must first know that this process is now the one to wake."""
    for lease in leases:
        for same in (same for same in lease.pauses if same["key"] == step["key"]):
            lease.server_replaced(same, processes.identify(api.pid))
    Traffic(api).drain(min(_DRAIN_SECONDS, step["drain_timeout"]))
    with checked_answers():
        api.unload(api.models() or [], step["unified"], _UNLOAD_SECONDS)
