# SPDX-License-Identifier: GPL-3.0-or-later
"""Open a lease: its keeper, its record and its boot trigger."""

from __future__ import annotations

import os
import time
from typing import Any

from .._record import code, daemons
from .._record.lease import FORMAT, RECORD, SPARE, Lease, unwritable
from .._record.store import Store, machine_id
from .._system import clock, commands, files, processes
from .._system.errors import Failure
from . import survival


def open_lease(store: Store, name: str, devices: list[str], settings: dict[str, Any], warnings: list[str]) -> Lease:
    """Under the lock. When this returns, the keeper is running."""
    lease_id = os.urandom(8).hex()
    data = {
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
        "expires": None,
        "job_key": None,
        "release_when_done": False,
        "closing": None,
        "launcher": survival.choose_launcher(warnings),
        "trigger": survival.trigger_paths(lease_id),
        "env": commands.clean_environment(),
        "code": {"path": code.install(store.folder), "version": code.VERSION},
        "events": [{"event": "acquired", "time": round(time.time(), 3)}],
        **{key: [] for key in ("steps", "jobs", "restored", "warnings")},
        **settings,
    }
    lease = Lease(store.lease_folder(name, lease_id), data)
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
        survival.remove_trigger(lease.data["trigger"])
        for leftover in (RECORD, SPARE):
            files.remove(lease.path(leftover))
        if not daemons.running(lease.folder, "keeper"):
            import shutil

            shutil.rmtree(lease.folder, ignore_errors=True)
        raise
    return lease


def start_keeper(lease: Lease) -> None:
    _spawn(lease)
    _await(lease)


def upgrade(lease: Lease) -> None:
    """Have an earlier release's keeper run our code, since it may not know the steps that we add."""
    if lease.data["code"]["version"] < code.VERSION or not os.path.isdir(lease.data["code"]["path"]):
        lease.data["code"] = {"path": code.install(Store.around(lease.folder).folder), "version": code.VERSION}


def _command(lease: Lease) -> list[str]:
    return daemons.command(lease, lease.data["code"]["path"], "loop")


def _spawn(lease: Lease) -> None:
    daemons.launch(lease, f"gpulease-keeper-{lease.id}.service", _command(lease), restart=True)


def _await(lease: Lease) -> None:
    if not clock.wait_for(lambda: daemons.running(lease.folder, "keeper"), daemons.START_TIMEOUT, slowest=0.01):
        where = f"journalctl {'--user ' * (lease.data['launcher'] == 'user')}-u gpulease-keeper-{lease.id}"
        advice = f" See: {where}" if lease.data["launcher"] != "detached" else ""
        raise Failure("keeper_failed", f"The keeper did not start within {daemons.START_TIMEOUT:g}s.{advice}")


def _arm_trigger(lease: Lease, warnings: list[str]) -> None:
    try:
        if lease.data["trigger"]:
            survival.write_trigger(lease, _command(lease))
    except OSError as error:
        warnings.append(f"After a reboot the restore waits for the next call: {error.filename}: {error.strerror}.")
