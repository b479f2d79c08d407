# SPDX-License-Identifier: GPL-3.0-or-later
"""Bring paused services back, one at a time. The wait for each is spent without the lock."""

from __future__ import annotations

import time
from collections.abc import Sequence
from contextlib import suppress

from .._probe import memory_wait
from .._probe.devices import read_devices
from .._probe.model import CPU, Device
from .._probe.snapshot import snapshot
from .._record import daemons, returns
from .._record.lease import Lease
from .._record.record_types import Restored, Return
from .._record.step_types import PauseStep
from .._record.store import Store
from .._steps import hold, kinds, serving
from .._system import clock
from .._system.errors import Failure, explain
from .._system.quantities import show_size
from .._system.text import printable
from . import restorers, sessions, stopgap, survival, vigil

DRAIN_TIMEOUT = 90.0
# Drivers count a little more than their processes hold.
_UNEXPLAINED_BYTES = 512 << 20


def restore(store: Store, lease: Lease, steps: Sequence[PauseStep]) -> None:
    """Under the lock; the last step first. One that fails stays, with its error, and does not stop the others.

    The lease can change or end meanwhile, and every other one must be read again afterwards.
    """
    timeouts = {step["key"]: step.get("timeouts") for step in steps}
    untried, started_any = [step for step in steps if not stopgap.is_all_we_can_do(lease, step)], False

    def left_to_try(current: Lease) -> list[PauseStep]:
        """If someone has just waited for a service in vain, we do not wait as long again."""
        return [step for step in _still_owed(current, untried) if step.get("timeouts") == timeouts[step["key"]]]

    def in_our_way(other: Lease, step: PauseStep) -> bool:
        return bool(left_to_try(other)) if other.id == lease.id else step["key"] in timeouts

    while untried:
        restorers.outwait(store, in_our_way)
        lease.reload()
        leave_to_heirs(store, lease, _still_owed(lease, untried))
        untried = left_to_try(lease)
        if not untried or _job_is_in_the_way(lease, untried) or _would_end_at_once(lease, untried):
            break
        owed = _owed_bytes(lease, untried) if lease.closing and not started_any else {}
        _restore_one(store, lease, untried.pop(), owed)
        started_any = True
    if started_any and not _still_owed(lease, steps):
        lease.mark("restored")


def heir_of(step: PauseStep, others: Sequence[Lease]) -> Lease | None:
    """Another lease that still needs it paused. The last of them restores it."""
    for other in others:
        at_work = not other.closing or (other.same_boot and bool(other.work))
        if at_work and any(theirs["key"] == step["key"] for theirs in other.pauses):
            return other
    return None


def entry(step: PauseStep, seen: Return, downtime: float | None) -> Restored:
    """For the receipt."""
    return {
        "name": step["label"],
        "kind": step["kind"],
        "how": step["how"],
        "held_bytes": sum(step["held_bytes"].values()),
        "downtime_seconds": downtime,
        **seen,
    }


def _still_owed(lease: Lease, steps: Sequence[PauseStep]) -> list[PauseStep]:
    return [current for step in steps if (current := lease.find(step))]


def leave_to_heirs(store: Store, lease: Lease, steps: list[PauseStep]) -> None:
    others = [other for other in store.leases() if other.id != lease.id]
    for step in steps:
        if heir := heir_of(step, others):
            _end_pause(lease, step, {"healthy": None, "left_to": heir.name}, None)


def _end_pause(lease: Lease, step: PauseStep, seen: Return, downtime: float | None) -> None:
    if comeback := returns.of(lease, step):
        lease.note(returns.line(step, comeback))
        seen = {**seen, "came_back": comeback["times"]}
    session = lease.marks(step)["session"]
    lease.pause_ended(step, entry(step, seen, downtime))
    if session:
        daemons.poke(lease.folder, sessions.anchor_name(session))


def _would_end_at_once(lease: Lease, steps: list[PauseStep]) -> bool:
    """What is started during a shutdown is stopped by it, and nothing would be owed afterwards."""
    if not survival.is_going_down(lease.record["launcher"]):
        return False
    for step in steps:
        lease.undo_failed(step, "waits for the next boot or login, since systemd is stopping")
    return True


def _restore_one(store: Store, lease: Lease, step: PauseStep, owed: dict[str, int]) -> None:
    kind, seen, problem = kinds.PAUSES[step["kind"]], None, ""
    try:
        stopgap.forget_if_ended(lease, step)
        if step["state"] == "stopping":
            kind.finish_pause(lease, step)
        stray = vigil.clear_the_way(lease, step, store.leases())
    except Exception as error:
        lease.undo_failed(step, printable(explain(error)))
        return
    # The limit only frees the others from a restorer that is frozen, or could not write that it has finished.
    lease.begin_restoring(step, longest=DRAIN_TIMEOUT + 3 * step["health_timeout"] + 120)
    began = clock.now()
    with store.unlocked():
        try:
            _await_room(lease, owed)
            serving.require_owed(lease, step)
            seen = vigil.adopt(lease, step, stray) if stray else kind.bring_back(lease, step)
            if stopgap.stays_owed(lease, step):
                seen, problem = None, stopgap.WHY_OWED
            elif not stray and not stopgap.make_it_stay(lease, step):
                sessions.rejoin(lease, step, seen.get("pid"))
        except Exception as error:
            problem = serving.port_taken(step) + printable(explain(error)) + _lack_of_room(lease, step)
    down = clock.now() - step["paused_at"] if lease.same_boot else time.time() - step["paused_time"]
    lease.reload()
    current = lease.find(step)
    if current and seen:
        vigil.spare(lease, current, [other for other in store.leases() if other.id != lease.id])
        is_unknown = seen["healthy"] is False or stopgap.was_started(current)
        _end_pause(lease, current, seen, None if is_unknown else round(down, 1))
    elif current and clock.now() - began >= step["health_timeout"]:
        lease.restore_timed_out(current, problem)
    elif current:
        lease.undo_failed(current, problem)


def _owed_bytes(lease: Lease, steps: list[PauseStep]) -> dict[str, int]:
    """What these services held on each of the lease's devices. After a reboot, nothing of ours is in their way."""
    owed: dict[str, int] = {}
    for step in steps if lease.same_boot else []:
        for device_id, size in step["held_bytes"].items():
            if size and device_id in lease.devices:
                owed[device_id] = owed.get(device_id, 0) + size
    return owed


def _lack_of_room(lease: Lease, step: PauseStep) -> str:
    """After a failed start: who has the memory that it had."""
    owed = _owed_bytes(lease, [step])
    if not owed or CPU in owed:
        return ""
    with suppress(Failure):
        seen = snapshot(list(owed))
        for device in seen.devices:
            if _is_short(device, owed):
                lack = f"It had {show_size(owed[device.id])} of {device.label}, and {show_size(device.free_bytes)}"
                return f" {lack} is free. {hold.others_on(seen, device, None)}"
    return ""


def _is_short(device: Device, owed: dict[str, int]) -> bool:
    return device.free_bytes is not None and device.free_bytes < owed[device.id]


def _job_is_in_the_way(lease: Lease, steps: list[PauseStep]) -> bool:
    """Whether work of ours that would not end has their memory. If so, each step says that it waits."""
    owed = _owed_bytes(lease, steps)
    if not (lease.closing and lease.work and owed):
        return False
    try:
        short = any(_is_short(device, owed) for device in read_devices(list(owed)))
    except Exception:  # _await_room says so
        return False
    for step in steps if short else []:
        lease.undo_failed(step, "waits for the job to give its memory back")
    return short


def _await_room(lease: Lease, owed: dict[str, int]) -> None:
    """A server that starts before our memory has drained fails, or quietly loads less."""
    device_ids = [device_id for device_id in owed if device_id != CPU]
    if not device_ids:
        return
    try:
        drained = memory_wait.until_drained(
            device_ids, lambda device: _is_short(device, owed), lambda _device: _UNEXPLAINED_BYTES, DRAIN_TIMEOUT
        )
    except Exception as error:  # an unreadable device must not keep a service down
        lease.note(f"Restored without checking that the memory was free: {explain(error)}")
        return
    if not drained:
        lease.note(f"Memory with no holder was still in use after {DRAIN_TIMEOUT:g}s; restored all the same.")
