# SPDX-License-Identifier: GPL-3.0-or-later
"""Have the account's starter run, through logouts and reboots, for as long as its queue has a ticket."""

from __future__ import annotations

import os
import sys
import zlib
from contextlib import suppress
from typing import cast

from .._record import code, daemons, documents, launcher, tickets
from .._record.record_types import Code, Launcher
from .._record.schema import wrong_field
from .._record.store import Store
from .._record.ticket_types import StarterFile
from .._system import clock, commands, files, processes, systemd
from .._system.errors import Failure
from . import survival

_FILE = "starter.json"


def choose_launcher(warnings: list[str]) -> Launcher:
    """Fails unless the wait would survive a logout."""
    how = survival.choose_launcher([])
    user = processes.user_name(os.geteuid())
    if how == "system" or (how == "user" and systemd.lingers(user)):
        return how
    fix = f"To fix that, run once on the host: loginctl enable-linger {user}"
    if how == "user":
        raise Failure("no_linger", f"Logging out of this desktop would end the wait. {fix}")
    if systemd.booted():
        warnings.append(f"{user} does not linger: after a reboot, waiting runs go on only at the next login. {fix}")
    else:
        warnings.append("This host has no systemd: after a reboot, waiting runs go on only at your next run or stop.")
    return how


def ensure(store: Store, how: Launcher, warnings: list[str]) -> None:
    """Under the lock, before a ticket is written. It must have been shipped the flows."""
    folder, earlier = tickets.queue_folder(store), read(store)
    copy: Code = {"path": code.install(store.folder, for_starter=True), "version": code.VERSION}
    if earlier and earlier["code"]["version"] > code.VERSION:
        copy = earlier["code"]
    starter: StarterFile = {
        "launcher": how,
        "python": sys.executable,
        "code": copy,
        "env": commands.clean_environment(),
    }
    # The starter comes first, so that it cleans up if we die at any later line.
    unit = _spawn(store, starter)
    try:
        os.makedirs(folder, 0o700, exist_ok=True)
        files.sync_folder(store.folder)
        if starter != earlier:
            documents.write_private(os.path.join(folder, _FILE), starter)
    except OSError as error:
        raise documents.unwritable(folder, error) from error
    _await(store, starter, unit)
    tickets.wake_starter(store)  # now, in case we die once the ticket is written. Its look waits for the lock
    trigger = _trigger(store)
    try:
        if trigger and not os.path.lexists(trigger[1]):
            survival.write_trigger(trigger, "gpulease: start waiting runs", _command(store, starter))
    except OSError as error:
        warnings.append(
            f"After a reboot, waiting runs go on only at your next run: {error.filename}: {error.strerror}."
        )


def revive(store: Store) -> None:
    """Under the lock. Without systemd, nobody else would."""
    if starter := read(store):
        _await(store, starter, _spawn(store, starter))
    elif any(map(os.path.lexists, [tickets.queue_folder(store), *_trigger(store)])) and not tickets.folders(store):
        retire(store)  # the power went while the trigger was being written or removed


def retire(store: Store) -> None:
    """Under the lock. The starter exits once it finds its lock file gone."""
    folder = tickets.queue_folder(store)
    for name in (f"{_FILE}.new", _FILE, "starter.wake", "starter.lock"):
        files.remove(os.path.join(folder, name))
    with suppress(OSError):  # a damaged ticket stays
        os.rmdir(folder)
    survival.remove_trigger(_trigger(store))  # last: after a power cut in between, the starter repeats the rest


def read(store: Store) -> StarterFile | None:
    stored = files.read_slot(os.path.join(tickets.queue_folder(store), _FILE))
    return None if wrong_field(stored, StarterFile) else cast(StarterFile, stored)


def _trigger(store: Store) -> list[str]:
    return survival.trigger_paths(f"queue-{zlib.crc32(os.fsencode(store.folder)):08x}")


def _command(store: Store, starter: StarterFile) -> list[str]:
    python = [starter["python"], *daemons.python(starter["code"]["path"])[1:]]
    return launcher.with_environment(starter["env"], [*python, "starter", tickets.queue_folder(store)])


def _spawn(store: Store, starter: StarterFile) -> str | None:
    """Returns the name of its unit; None if it runs already."""
    if daemons.running(tickets.queue_folder(store), "starter"):
        return None
    unit = f"gpulease-starter-{os.urandom(4).hex()}"  # the last one's may not have gone yet
    launcher.start(starter["launcher"], "gpulease queue", f"{unit}.service", _command(store, starter), restart=True)
    return unit


def _await(store: Store, starter: StarterFile, unit: str | None) -> None:
    folder = tickets.queue_folder(store)
    if unit and not clock.wait_for(lambda: daemons.running(folder, "starter"), daemons.START_TIMEOUT, slowest=0.01):
        advice = "" if starter["launcher"] == "detached" else f" See the journal of {unit}."
        raise Failure("keeper_failed", f"The starter did not start within {daemons.START_TIMEOUT:g}s.{advice}")
