# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold: device memory that a daemon keeps, lends to the lease's jobs, and takes back."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from .._probe import memory_wait
from .._probe.devices import patience, read_devices
from .._probe.model import Device, Snapshot
from .._probe.snapshot import snapshot
from .._record import daemons, holds, launcher, work
from .._record.documents import unwritable
from .._record.holds import ANSWER_TIMEOUT, BELL, SLACK
from .._record.lease import Lease
from .._record.marker import MARKER, marker_of
from .._record.step_types import HoldStep, JobStep
from .._system import clock, files, processes
from .._system.engines import Engine
from .._system.errors import Failure
from .._system.quantities import show_size
from .._system.text import listed, printable
from . import crowding

_DRAIN_TIMEOUT = 30.0
_TAKE_BACK_WAIT = 2.0


def start(lease: Lease, step: HoldStep, code_folder: str) -> None:
    """Write the step and launch its daemon."""
    lease.add(step)
    try:
        files.write_slot(holds.status_path(lease.folder, step), {})
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    argv = launcher.command(lease, code_folder, "hold", step["id"])
    argv.insert(argv.index("-i") + 1, f"{MARKER}={step['id']}")
    launcher.launch(lease, f"gpulease-{work.daemon_of(step)}.service", argv)
    if not clock.wait_for(lambda: holds.reports(lease, step), daemons.START_TIMEOUT, slowest=0.005):
        raise Failure("hold_failed", f"The hold's daemon did not start within {daemons.START_TIMEOUT:g}s.")


def order(lease: Lease, step: HoldStep) -> None:
    """Have the daemon follow the step as it now stands."""
    step["revision"] += 1
    lease.save()
    daemons.poke(lease.folder, BELL)


def await_answer(lease: Lease, step: HoldStep) -> dict[str, holds.Report]:
    """Wait until every device's worker has done what it can about the last order."""

    def done() -> bool:
        found = holds.reports(lease, step)
        return set(found) == set(step["goals"]) and all(r["revision"] == step["revision"] for r in found.values())

    timeout = max(ANSWER_TIMEOUT, 30 + patience())  # the runtime starts the GPUs too
    clock.wait_for(lambda: done() or not work.daemon_runs(lease, step), timeout, slowest=0.01)
    if not done():
        hangs = work.daemon_runs(lease, step)
        problem = f"did not answer within {timeout:g}s" if hangs else "ended unexpectedly"
        raise Failure("hold_failed", f"The hold's daemon {problem}. The driver may hang: try gpu_info.")
    return holds.reports(lease, step)


def make_way(lease: Lease, step: HoldStep, job: JobStep) -> None:
    """Give the memory on the job's devices to the driver, and return once it is free there."""
    held = {key: size for key, size in holds.held_bytes(lease, step).items() if key in job["devices"]}
    shared = {key: size - holds.kept(lease, step, step["goals"][key]) for key, size in held.items()}
    for goal in (step["goals"][key] for key in held):
        lend = goal.get("lend")
        if lend is not None and lend < (goal["bytes"] or 0) and not holds.kept(lease, step, goal):
            lease.note("The job got all of the hold: a container cannot share an Ascend chip.")

    def yielded() -> bool:
        found = holds.reports(lease, step)
        done = (found.get(key, {}) for key in shared)
        return not work.daemon_runs(lease, step) or all(r.get("lent") and r["revision"] == revision for r in done)

    revision = step["revision"] + 1
    with draining(shared):
        step["borrower"] = job["id"]
        if step["after_job"]:
            step["expires"] = None
        order(lease, step)
        if not clock.wait_for(yielded, _DRAIN_TIMEOUT, slowest=0.005):
            lease.note("The hold did not make way for the job, and was ended.")
            undo(lease, step)


def take_back(lease: Lease, step: HoldStep) -> None:
    """The daemon grows by itself as memory returns. Restart its clock, and report memory that others have taken."""
    if step["expires"] is None:
        step["expires"] = clock.now() + step["ttl"]
        lease.save_if_possible()
    daemons.poke(lease.folder, BELL)
    if not clock.wait_for(lambda: not work.daemon_runs(lease, step) or not holds.missing(lease, step), _TAKE_BACK_WAIT):
        with suppress(Failure):
            _note_lost_race(lease, step)


def _note_lost_race(lease: Lease, step: HoldStep) -> None:
    seen = snapshot(list(step["goals"]))
    gaps = holds.missing(lease, step)
    for device in seen.devices:
        if device.id not in gaps:
            continue
        goal = step["goals"][device.id]
        # A worker reports only once it has finished growing, so the snapshot may know of more.
        workers = [one for one in seen.users_of(device.id) if marker_of(one.pid) == step["id"]]
        ours = sum(worker.bytes_on([device.id]) for worker in workers)
        gap = min(gaps[device.id], (goal["bytes"] or 0) + goal["context"] - ours)
        # What has no holder may be our job's, still draining.
        # In a pod, those that the driver lists are alive too, though we cannot match them.
        foreign = sum(one.bytes_on([device.id]) for one in seen.holders if not one.identity) if seen.contained else 0
        leaving = max(0, seen.unexplained(device) - foreign)
        obtainable = (device.free_bytes or 0) + leaving - goal["keep_free"]
        held = (goal["bytes"] or 0) - gaps[device.id]
        ours = max(ours, held and held + goal["context"])
        newcomers = crowding.others(seen, device, ours + leaving) - goal.get("beside", 1 << 62)
        gone = gap if newcomers > crowding.TOLERANCE else gap - max(0, obtainable)
        if gone > SLACK:
            lost = f"The hold lost {show_size(gone)} of {device.label} in the hand-over to the job."
            lease.note(f"{lost} {others_on(seen, device, step)}")
            step["loss_noted"] = True
    lease.save_if_possible()


def others_on(seen: Snapshot, device: Device, step: HoldStep | None) -> str:
    """A sentence on who has the device's memory, the hold aside."""
    names = []
    for holder in seen.users_of(device.id):
        if not step or marker_of(holder.pid) != step["id"]:
            whose = "" if holder.uid is None else f" of {processes.user_name(holder.uid)}"
            names.append(holder.describe(seen.pool_of(device)) + whose)
    if seen.unexplained(device) > 8 * SLACK:
        names.append(f"{show_size(seen.unexplained(device))} with no visible holder")
    return f"The rest is with: {listed(names)}." if names else "No other process holds memory there."


@contextmanager
def draining(sizes: dict[str, int]) -> Iterator[None]:
    """Around letting go of these amounts: wait until the driver counts them as free, which can come later."""
    before: dict[str, int] = {}
    with suppress(Failure):  # an unreadable device holds nothing up
        if ids := [device_id for device_id, size in sizes.items() if size > 0]:
            before = {device.id: device.used_bytes for device in read_devices(ids) if device.used_bytes is not None}
    yield

    def is_late(device: Device) -> bool:
        return (device.used_bytes or 0) > before[device.id] - sizes[device.id] + SLACK

    if before:
        with suppress(Failure):
            memory_wait.until_drained(list(before), is_late, lambda device: sizes[device.id] // 2, _DRAIN_TIMEOUT)


def undo(lease: Lease, step: HoldStep) -> None:
    if step["confirmed"]:
        _note_shortfalls(lease, step)
    if lease.same_boot:
        _end_processes(lease, step)
    for name in step["engines"]:
        Engine(name).remove_labelled(step["id"], grace=5)
    files.remove(holds.status_path(lease.folder, step))
    lease.touch()
    lease.drop(step)


def _note_shortfalls(lease: Lease, step: HoldStep) -> None:
    for report in holds.reports(lease, step).values():
        if report.get("error"):
            lease.note(f"The hold ended early. {printable(report['error'][1])}")
        elif report.get("short") and not step.get("loss_noted"):
            lease.note("The hold did not get all of its memory back after the job.")


def _end_processes(lease: Lease, step: HoldStep) -> None:
    name = work.daemon_of(step)
    clock.wait_for(lambda: not work.daemon_runs(lease, step) or daemons.identity(lease.folder, name), 5)
    daemon = daemons.identity(lease.folder, name)
    stuck = processes.terminate([daemon] if daemon else [], grace=15)
    workers = [report.get("identity") for report in holds.reports(lease, step).values()]
    stuck += processes.terminate([processes.Identity.load(stored) for stored in workers if stored], grace=5)
    if stuck:
        raise Failure("unkillable", f"Pid {stuck[0].pid} of the hold survives SIGKILL. The driver may hang.")
