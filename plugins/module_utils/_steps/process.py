# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that was started by hand: ended with a signal, and started again just as it was."""

from __future__ import annotations

import os
import re
import sys
from contextlib import suppress
from typing import Any

from .._record import daemons, launcher
from .._record.documents import RECORD
from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import ProcessStep
from .._record.store import Store
from .._servers.sockets import in_our_network
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.processes import Identity
from . import serving, shim

# Of the units that restored servers run in. To the next borrow they are hand-started all the same.
UNIT_PREFIX = "gpulease-server-"
# What tells two servers with one command line apart.
_TELLING = re.compile(r"PORT$|HOST$|_VISIBLE_DEVICES$")


def signature(pid: int) -> list[Any]:
    settings = sorted(f"{k}={v}" for k, v in (processes.environment(pid) or {}).items() if _TELLING.search(k))
    return [processes.argv(pid), files.read_link(f"/proc/{pid}/cwd"), settings]


def reserve(lease: Lease, step: ProcessStep) -> None:
    """Make the shim's slot now, since a release may find the disk full."""
    with suppress(OSError):
        files.overwrite(_slot(lease, step), b"{}".ljust(shim.SLOT_BYTES))


def spare_log(lease: Lease, step: ProcessStep) -> str:
    """Where the output goes that had gone to a terminal or a pipe. Empty: to the journal."""
    if lease.record["launcher"] != "detached":
        return ""
    return os.path.join(Store.around(lease.folder).folder, f"server-{step['id']}.log")


def stop(step: ProcessStep) -> None:
    """The server is told first, so that it can end its workers in its own order."""
    deadline = clock.now() + step["grace"]
    known = processes.table()
    roots = [who.pid for who in serving.identities(step) if processes.alive(who)]
    family = [known[pid].identity() for pid in processes.descendants(roots, known) if pid in known]
    processes.terminate(_top(step), step["grace"], kill_wait=0)
    if survivors := processes.terminate(family, max(0, deadline - clock.now())):
        raise Failure("unkillable", f"Pid {survivors[0].pid} of {step['label']} survived SIGKILL.")


def finish_pause(lease: Lease, step: ProcessStep) -> None:
    try:
        stop(step)
    except (Failure, PermissionError):  # a worker that will not end must not keep the server down
        if any(map(processes.alive, _top(step))):
            raise


def bring_back(lease: Lease, step: ProcessStep) -> Return:
    began = clock.now()
    server = _ours(lease, step) or _instance(lease, step) or _start(lease, step)

    def look() -> serving.ServiceProcesses:
        nonlocal server
        if not processes.alive(server):
            server = _instance(lease, step) or _died(lease, step)  # it may have put itself in the background
        if step["id"] in processes.argv(server.pid):  # until the shim has become the server, there is nothing to ask
            return serving.ServiceProcesses(set())
        return serving.ServiceProcesses(processes.descendants([server.pid], processes.table()))

    seen = serving.await_return(lease, step, look, began)
    if server == _ours(lease, step):
        _note_differences(lease, step, server.pid)
    return {**seen, "pid": server.pid}


def _top(step: ProcessStep) -> list[Identity]:
    """The server itself, unless it had gone by the time that it was examined."""
    stored = step["servers"][0]["identity"]
    return [Identity.load(stored)] if stored else []


def _slot(lease: Lease, step: ProcessStep) -> str:
    return lease.path(f"server-{step['id']}.lock")


def _last_started(lease: Lease, step: ProcessStep) -> Identity | None:
    stored = files.read_slot(_slot(lease, step)).get("identity")
    return Identity.load(stored) if stored else None


def _ours(lease: Lease, step: ProcessStep) -> Identity | None:
    last = _last_started(lease, step)
    return last if last and processes.alive(last) else None


def lookalikes(step: ProcessStep) -> list[Identity]:
    """The same user's processes with the same command, or the same kind of server for the same port."""
    memo = step["servers"][0]
    pids = [pid for pid in processes.pids() if processes.uid(pid) == step["launch"]["uid"]]
    if memo["kind"]:
        pids = [api.pid for api in serving.find(memo, pids)]
    else:
        pids = [pid for pid in pids if processes.argv(pid) == step["signature"][0]]
        pids = [pid for pid in sorted(pids) if signature(pid) == step["signature"]]
    return [who for who in map(processes.identify, filter(in_our_network, pids)) if who]


def _instance(lease: Lease, step: ProcessStep) -> Identity | None:
    """One that its owner started meanwhile. Twins were there before the pause, or have come back for another step."""
    slots = (lease.path(name) for name in files.list_folder(lease.folder) if name.startswith("server-"))
    restored = [files.read_slot(slot).get("identity") for slot in slots] if len(step["twins"]) > 1 else []
    twins = [Identity.load(stored) for stored in (*step["twins"], *restored) if stored]
    return next((who for who in lookalikes(step) if who not in twins), None)


def _start(lease: Lease, step: ProcessStep) -> Identity:
    before = _last_started(lease, step)
    # Restored servers and the keepers of earlier releases depend on this path.
    script = os.path.join(lease.record["code"]["path"], "gpulease/_steps/shim.py")
    argv = [sys.executable, "-I", "-S", script, lease.path(RECORD), step["id"], _slot(lease, step)]
    launcher.launch(lease, f"{UNIT_PREFIX}{step['id']}.service", [*argv, spare_log(lease, step)])

    def started() -> Identity | None:
        last = _last_started(lease, step)
        return last if last and (last != before or processes.alive(last)) else None

    server = clock.wait_for(started, daemons.START_TIMEOUT, slowest=0.01) or _instance(lease, step)
    if server is None:
        raise Failure("restore_failed", f"It did not start within {daemons.START_TIMEOUT:g}s.")
    return server


def _log(lease: Lease, step: ProcessStep) -> str:
    own = step["launch"]["outputs"][1]
    spare = spare_log(lease, step) or launcher.journal(lease, UNIT_PREFIX + step["id"])
    return os.fsdecode(own.encode("latin-1")) if own else spare


def _died(lease: Lease, step: ProcessStep) -> Identity:
    error = files.read_slot(_slot(lease, step)).get("error")
    raise Failure("restore_failed", f"It cannot start: {error}." if error else f"It exited. See: {_log(lease, step)}")


def _note_differences(lease: Lease, step: ProcessStep, pid: int) -> None:
    launch, label = step["launch"], step["label"]
    status = processes.status(pid)
    groups = {int(word) for word in f"{status.get('Gid', '')} {status.get('Groups', '')}".split()}
    if status and (lost := set(launch["groups"]) - groups):
        why = "systemd's user manager is older than that membership. Restart the server from a login"
        lease.note(f"{label} runs without group {min(lost)}: {why}.")
    own = launch["outputs"][1]
    if own is None:
        lease.note(f"{label} wrote to a terminal or a pipe. Its output is now in: {_log(lease, step)}")
    elif status and files.read_link(f"/proc/{pid}/fd/2") not in (_log(lease, step), None):
        lease.note(f"{label} could not open its log, {_log(lease, step)}.")
