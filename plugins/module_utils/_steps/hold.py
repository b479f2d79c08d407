# SPDX-License-Identifier: GPL-3.0-or-later
"""A hold: device memory that a daemon keeps, lends to the lease's jobs, and takes back."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from .._record import daemons
from .._record.lease import MARKER, Lease, Step, marker_of, unwritable
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.quantities import MIB, show_size
from .._system.text import listed, printable
from . import job

if TYPE_CHECKING:
    from .._probe.model import Device, Snapshot

# The step is the order, and the daemon's status file is the answer. `goals` has, for each device id:
#   bytes        what to hold; None for all that the next two allow
#   keep_free    what to leave on the device
#   reserve      what to leave of system memory; 0 where the device has its own
#   context      what the vendor's runtime takes besides
#   argv, env    how to start the device's worker; `stands_by`: whether it may wait beside a job
#   attempt      differs with each call, and lets a failed worker be replaced

BELL = "hold"
# The variable that carries a worker's program, so that an image needs no mount.
SOURCE = "GPULEASE_HOLDER"
ANSWER_TIMEOUT = 120.0
_DRAIN_TIMEOUT = 30.0
_TAKE_BACK_WAIT = 2.0
# Drivers round, so the same hold can come back a little smaller.
SLACK = 64 * MIB


def daemon_of(step: Step) -> str:
    return f"hold-{step['id']}"


def status_path(folder: str, step: Step) -> str:
    return os.path.join(folder, f"{daemon_of(step)}.status")


def running(lease: Lease, step: Step) -> bool:
    return lease.same_boot and daemons.running(lease.folder, daemon_of(step))


def reports(lease: Lease, step: Step) -> dict[str, dict[str, Any]]:
    """By device id: `revision`, `held`, `bound`, `lent`, `identity`, and maybe `error`, a reason and a text."""
    return dict(files.read_slot(status_path(lease.folder, step)).get("devices", {}))


def lent(lease: Lease, step: Step) -> list[str]:
    """The hold's devices that a job is using, or about to use."""
    for borrower in lease.steps("job"):
        status = job.path(lease.folder, borrower["id"], "status")
        if borrower["id"] == step["borrower"] and not files.read_slot(status).get("ended"):
            return [device_id for device_id in borrower["devices"] if device_id in step["goals"]]
    return []


def held(lease: Lease, step: Step) -> dict[str, int]:
    found = reports(lease, step) if running(lease, step) else {}
    return {device_id: found.get(device_id, {}).get("held", 0) for device_id in step["goals"]}


def lendable(lease: Lease) -> dict[str, int]:
    """By device id, the memory in use that a job of this lease would get: the hold, and its context."""
    return {
        device_id: size + step["goals"][device_id]["context"]
        for step in lease.steps("hold")
        for device_id, size in held(lease, step).items()
        if size
    }


def missing(lease: Lease, step: Step) -> dict[str, int]:
    """What it should hold now, and does not."""
    away = lent(lease, step)
    gaps = {key: (step["goals"][key]["bytes"] or 0) - size for key, size in held(lease, step).items()}
    return {device_id: gap for device_id, gap in gaps.items() if gap > SLACK and device_id not in away}


def view(lease: Lease, step: Step) -> dict[str, Any]:
    sizes, alive = held(lease, step), running(lease, step)
    gap = sum(missing(lease, step).values()) if alive else 0
    problems = [printable(report["error"][1]) for report in reports(lease, step).values() if report.get("error")]
    problems += [f"{show_size(gap)} has not come back since the job, and it keeps trying."] * bool(gap)
    return {
        "running": alive,
        "held_bytes": sum(sizes.values()),
        "held_bytes_by_device": sizes,
        "lent_devices": lent(lease, step),
        "missing_bytes": gap,
        "problem": problems[0] if problems else None,
        "expires_at": None if step["expires"] is None else clock.stamp(step["expires"]),
    }


def start(lease: Lease, step: Step, code_folder: str) -> None:
    """Write the step and launch its daemon. The caller must import `_keeper.holder`."""
    lease.add(step)
    try:
        files.write_slot(status_path(lease.folder, step), {})
    except OSError as error:
        raise unwritable(lease.folder, error) from error
    argv = daemons.command(lease, code_folder, "hold", step["id"])
    argv.insert(argv.index("-i") + 1, f"{MARKER}={step['id']}")
    daemons.launch(lease, f"gpulease-{daemon_of(step)}.service", argv)
    if not clock.wait_for(lambda: reports(lease, step), daemons.START_TIMEOUT, slowest=0.005):
        raise Failure("hold_failed", f"The holder did not start within {daemons.START_TIMEOUT:g}s.")


def revise(lease: Lease, step: Step, **fields: Any) -> None:
    """Give the daemon a new order."""
    step.update(fields, revision=step["revision"] + 1)
    lease.save()
    lease.poke(BELL)


def answer(lease: Lease, step: Step) -> dict[str, dict[str, Any]]:
    """Wait until every device's worker has done what it can about the last order."""

    def done() -> bool:
        found = reports(lease, step)
        return set(found) == set(step["goals"]) and all(r["revision"] == step["revision"] for r in found.values())

    clock.wait_for(lambda: done() or not running(lease, step), ANSWER_TIMEOUT, slowest=0.01)
    if not done():
        problem = f"did not answer within {ANSWER_TIMEOUT:g}s" if running(lease, step) else "ended unexpectedly"
        raise Failure("hold_failed", f"The holder {problem}. The driver may hang: try gpu_info.")
    return reports(lease, step)


def make_way(lease: Lease, job_step: Step) -> None:
    """Give the memory on the job's devices to the driver, and return once it is free there."""
    step = lease.steps("hold")[0]  # a lease has one at most
    shared = {key: size for key, size in held(lease, step).items() if key in job_step["devices"]}

    def yielded() -> bool:
        return not running(lease, step) or all(reports(lease, step).get(key, {}).get("lent") for key in shared)

    with draining(shared):
        revise(lease, step, borrower=job_step["id"], expires=None if step["after_job"] else step["expires"])
        if not clock.wait_for(yielded, _DRAIN_TIMEOUT, slowest=0.005):
            lease.note("The hold did not make way for the job, and was ended.")
            undo(lease, step)


def take_back(lease: Lease) -> None:
    """The daemon grows by itself as memory returns. Restart its clock, and report memory that others have taken."""
    step = lease.steps("hold")[0]
    if step["expires"] is None:
        step["expires"] = clock.now() + step["ttl"]
        lease.save_if_possible()
    lease.poke(BELL)
    if not clock.wait_for(lambda: not running(lease, step) or not missing(lease, step), _TAKE_BACK_WAIT):
        with suppress(Failure):
            _note_lost_race(lease, step)


def _note_lost_race(lease: Lease, step: Step) -> None:
    from .._probe.snapshot import snapshot

    seen = snapshot(list(step["goals"]))
    gaps = missing(lease, step)
    for device in (one for one in seen.devices if one.id in gaps):
        goal = step["goals"][device.id]
        # A worker reports only once it has finished growing, so the snapshot may know of more.
        ours = sum(one.bytes_on([device.id]) for one in seen.users_of(device.id) if marker_of(one.pid) == step["id"])
        gap = min(gaps[device.id], goal["bytes"] + goal["context"] - ours)
        # What has no holder may be our job's, still draining.
        hope = (device.free_bytes or 0) + max(0, (seen.unattributed(device) or 0) - device.idle_bytes)
        if (gone := gap - max(0, hope - goal["keep_free"])) > SLACK:
            lost = f"The hold lost {show_size(gone)} of {device.label} in the hand-over to the job."
            lease.note(f"{lost} {others_on(seen, device, step)}")
            step["loss_noted"] = True
    lease.save_if_possible()


def others_on(seen: Snapshot, device: Device, step: Step | None) -> str:
    """A sentence on who has the device's memory, the hold aside."""
    names = [
        holder.describe([device.id]) + (f" of {processes.user_name(holder.uid)}" if holder.uid is not None else "")
        for holder in seen.users_of(device.id)
        if not step or marker_of(holder.pid) != step["id"]
    ]
    if (rest := (seen.unattributed(device) or 0) - device.idle_bytes) > 8 * SLACK:
        names.append(f"{show_size(rest)} with no visible holder")
    return f"The rest is with: {listed(names)}." if names else "No other process holds memory there."


@contextmanager
def draining(sizes: dict[str, int]) -> Iterator[None]:
    """Around letting go of these amounts: wait until the driver counts them as free, which can come later."""
    from .._probe.devices import read_devices

    before: dict[str, int] = {}
    with suppress(Failure):  # an unreadable device holds nothing up
        if ids := [device_id for device_id, size in sizes.items() if size > 0]:
            before = {device.id: device.used_bytes for device in read_devices(ids) if device.used_bytes is not None}
    yield

    def drained() -> bool:
        late = [d.id for d in read_devices(list(before)) if (d.used_bytes or 0) > before[d.id] - sizes[d.id] + SLACK]
        if not late:
            return True
        from .._probe.snapshot import snapshot

        seen = snapshot(late)  # someone else may have been quicker
        return all((seen.unattributed(d) or 0) - d.idle_bytes < sizes[d.id] // 2 for d in seen.devices)

    with suppress(Failure):
        clock.wait_for(lambda: not before or drained(), _DRAIN_TIMEOUT)


def undo(lease: Lease, step: Step) -> None:
    found = reports(lease, step)
    for report in found.values():
        if report.get("error") and step["confirmed"]:
            lease.note(f"The hold ended early. {printable(report['error'][1])}")
        elif report.get("short") and step["confirmed"] and not step.get("loss_noted"):
            lease.note("The hold did not get all of its memory back after the job.")
    if lease.same_boot:
        clock.wait_for(lambda: not running(lease, step) or daemons.identity(lease.folder, daemon_of(step)), 5)
        daemon = daemons.identity(lease.folder, daemon_of(step))
        stuck = processes.terminate([daemon] if daemon else [], grace=15)
        workers = [processes.Identity.load(r["identity"]) for r in reports(lease, step).values() if r.get("identity")]
        if stuck := stuck + processes.terminate(workers, grace=5):
            raise Failure("unkillable", f"The holder (pid {stuck[0].pid}) survives SIGKILL. The driver may hang.")
    for name in step["engines"]:
        from .._system.engines import Engine

        Engine(name).remove_labelled(step["id"], grace=5)
    files.remove(status_path(lease.folder, step))
    lease.data["touched"] = clock.now()
