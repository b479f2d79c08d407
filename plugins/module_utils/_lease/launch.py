# SPDX-License-Identifier: GPL-3.0-or-later
"""Open a lease: its keeper, its record and its boot trigger."""

from __future__ import annotations

import os
import shutil

from .._probe.devices import indexes
from .._record import code, daemons, launcher
from .._record.documents import RECORD, SPARE, unwritable
from .._record.lease import Lease
from .._record.record_types import FORMAT, Record, Terms
from .._record.store import Store, machine_id
from .._system import clock, commands, files, processes
from .._system.errors import Failure
from . import survival


def open_lease(
    store: Store, name: str, devices: list[str], terms: Terms, needs: dict[str, int], warnings: list[str]
) -> Lease:
    """Under the lock. When this returns, the keeper is running."""
    record = _new_record(store, name, devices, terms, warnings)
    lease = Lease(store.lease_folder(name, record["id"]), record)
    lease.set_needs(needs)
    lease.note_indexes(indexes())
    lease.mark("acquired")
    try:
        os.mkdir(lease.folder, 0o700)
        files.sync_folder(os.path.dirname(lease.folder))
    except OSError as error:
        raise unwritable(store.folder, error) from error
    try:
        # The keeper comes first, so that it cleans up if we die at any later line.
        _spawn(lease)
        lease.save()
        _arm_trigger(lease, warnings)
        _await(lease)
    except Failure:
        survival.remove_trigger(record["trigger"])
        for leftover in (RECORD, SPARE):
            files.remove(lease.path(leftover))
        if not daemons.running(lease.folder, "keeper"):
            shutil.rmtree(lease.folder, ignore_errors=True)
        raise
    return lease


def _new_record(store: Store, name: str, devices: list[str], terms: Terms, warnings: list[str]) -> Record:
    lease_id = os.urandom(8).hex()
    return {
        "format": FORMAT,
        "id": lease_id,
        "name": name,
        "owner": processes.user_name(os.geteuid()),
        "machine_id": machine_id(),
        "boot_id": processes.boot_id(),
        "devices": devices,
        "acquired": clock.now(),
        "acquired_at": clock.stamp(),
        "touched": clock.now(),
        "implicit": terms["implicit"],
        "exclusive": terms["exclusive"],
        "idle_timeout": terms["idle_timeout"],
        "expires": terms["expires"],
        "job_key": terms["job_key"],
        "recorded": {},
        "marks": {},
        "needs": {},
        "indexes": {},
        "last_work": None,
        "caller": None,
        "missing": [],
        "release_when_done": False,
        "closing": None,
        "launcher": survival.choose_launcher(warnings),
        "trigger": survival.trigger_paths(lease_id),
        "env": commands.clean_environment(),
        "code": {"path": code.install(store.folder), "version": code.VERSION},
        "events": [],
        "steps": [],
        "jobs": [],
        "restored": [],
        "warnings": [],
    }


def start_keeper(lease: Lease) -> None:
    _spawn(lease)
    _await(lease)


def upgrade(lease: Lease) -> None:
    """Have an earlier release's keeper run our code, since it may not know the steps that we add."""
    running = lease.record["code"]
    if running["version"] < code.VERSION or not os.path.isdir(running["path"]):
        lease.use_code({"path": code.install(Store.around(lease.folder).folder), "version": code.VERSION})


def _command(lease: Lease) -> list[str]:
    return launcher.command(lease, lease.record["code"]["path"], "loop")


def _spawn(lease: Lease) -> None:
    launcher.launch(lease, f"gpulease-keeper-{lease.id}.service", _command(lease), restart=True)


def _await(lease: Lease) -> None:
    if not clock.wait_for(lambda: daemons.running(lease.folder, "keeper"), daemons.START_TIMEOUT, slowest=0.01):
        where = launcher.journal(lease, f"gpulease-keeper-{lease.id}")
        advice = f" See: {where}" if lease.record["launcher"] != "detached" else ""
        raise Failure("keeper_failed", f"The keeper did not start within {daemons.START_TIMEOUT:g}s.{advice}")


def _arm_trigger(lease: Lease, warnings: list[str]) -> None:
    try:
        if lease.record["trigger"]:
            description = f"gpulease {lease.name}: restore after a reboot"
            survival.write_trigger(lease.record["trigger"], description, _command(lease))
    except OSError as error:
        warnings.append(f"After a reboot the restore waits for the next call: {error.filename}: {error.strerror}.")
