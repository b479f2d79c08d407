# SPDX-License-Identifier: GPL-3.0-or-later
"""A server that was started by hand: ended with a signal, and started again just as it was."""

from __future__ import annotations

import os
import re
import signal
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._record import daemons
from .._record.lease import RECORD, Lease, Step
from .._record.store import Store
from .._servers.sockets import in_our_network
from .._system import clock, files, processes
from .._system.errors import Failure
from .._system.processes import Identity
from . import serving

if TYPE_CHECKING:
    from . import shim  # noqa: F401  (named so that Ansible ships it)

# Of the units that restored servers run in. To the next borrow they are hand-started all the same.
UNIT_PREFIX = "gpulease-server-"
# What tells two servers with one command line apart.
_TELLING = re.compile(r"PORT$|HOST$|_VISIBLE_DEVICES$")


def signature(pid: int) -> list[Any]:
    settings = sorted(f"{k}={v}" for k, v in (processes.environment(pid) or {}).items() if _TELLING.search(k))
    return [processes.argv(pid), files.read_link(f"/proc/{pid}/cwd"), settings]


def reserve(lease: Lease, step: Step) -> None:
    """Make the shim's slot now, since a release may find the disk full."""
    with suppress(OSError):
        files.overwrite(_slot(lease, step), b"{}".ljust(1024))


def spare_log(lease: Lease, step: Step) -> str:
    """Where the output goes that had gone to a terminal or a pipe. Empty: to the journal."""
    if lease.data["launcher"] != "detached":
        return ""
    return os.path.join(Store.around(lease.folder).folder, f"server-{step['id']}.log")


def stop(step: Step) -> None:
    """The server is told first, so that it can end its workers in its own order."""
    top, deadline = Identity.load(step["servers"][0]["identity"]), clock.now() + step["grace"]
    known = processes.table()
    roots = [who.pid for who in serving.identities(step) if processes.alive(who)]
    family = [known[pid].identity() for pid in processes.descendants(roots, known) if pid in known]
    for number in (signal.SIGTERM, signal.SIGCONT):
        processes.send(top, number)
    if not clock.wait_for(lambda: not processes.alive(top), step["grace"], slowest=0.02):
        processes.send(top, signal.SIGKILL)
    if survivors := processes.terminate(family, max(0, deadline - clock.now())):
        raise Failure("unkillable", f"Pid {survivors[0].pid} of {step['label']} survived SIGKILL.")


def undo(lease: Lease, step: Step) -> dict[str, Any]:
    if step["state"] == "stopping":
        try:
            stop(step)
        except (Failure, PermissionError):  # a worker that will not end must not keep the server down
            if processes.alive(Identity.load(step["servers"][0]["identity"])):
                raise
    began = clock.now()
    server = _ours(lease, step) or _instance(lease, step) or _start(lease, step)

    def look() -> serving.ServiceProcesses:
        nonlocal server
        if not processes.alive(server):
            server = _instance(lease, step) or _died(lease, step)  # it may have put itself in the background
        # Until the shim has become the server, there is nothing to ask.
        pending = step["id"] in processes.argv(server.pid)
        return serving.ServiceProcesses(set() if pending else processes.descendants([server.pid], processes.table()))

    facts = serving.bring_back(lease, step, look, began)
    if server == _ours(lease, step):
        _note_differences(lease, step, server.pid)
    return {**facts, "pid": server.pid}


def _slot(lease: Lease, step: Step) -> str:
    return lease.path(f"server-{step['id']}.lock")


def _last_started(lease: Lease, step: Step) -> Identity | None:
    stored = files.read_slot(_slot(lease, step)).get("identity")
    return Identity.load(stored) if stored else None


def _ours(lease: Lease, step: Step) -> Identity | None:
    last = _last_started(lease, step)
    return last if last and processes.alive(last) else None


def lookalikes(step: Step) -> list[Identity]:
    """The same user's processes with the same command, or the same kind of server for the same port."""
    memo = step["servers"][0]
    pids = [pid for pid in processes.pids() if processes.uid(pid) == step["launch"]["uid"]]
    if memo["kind"]:
        pids = [api.pid for api in serving.find(memo, pids)]
    else:
        pids = [pid for pid in pids if processes.argv(pid) == step["signature"][0]]
        pids = [pid for pid in sorted(pids) if signature(pid) == step["signature"]]
    return [who for who in map(processes.identify, filter(in_our_network, pids)) if who]


def _instance(lease: Lease, step: Step) -> Identity | None:
    """One that its owner started meanwhile. Twins were there before the pause, or have come back for another step."""
    slots = (lease.path(name) for name in files.list_folder(lease.folder) if name.startswith("server-"))
    restored = [files.read_slot(slot).get("identity") for slot in slots] if len(step["twins"]) > 1 else []
    twins = [Identity.load(stored) for stored in (*step["twins"], *restored) if stored]
    return next((who for who in lookalikes(step) if who not in twins), None)


def _start(lease: Lease, step: Step) -> Identity:
    before = _last_started(lease, step)
    script = os.path.join(lease.data["code"]["path"], "gpulease/_steps/shim.py")
    argv = [sys.executable, "-I", "-S", script, lease.path(RECORD), step["id"], _slot(lease, step)]
    daemons.launch(lease, f"{UNIT_PREFIX}{step['id']}.service", [*argv, spare_log(lease, step)])

    def started() -> Identity | None:
        last = _last_started(lease, step)
        return last if last and (last != before or processes.alive(last)) else None

    server = clock.wait_for(started, daemons.START_TIMEOUT, slowest=0.01) or _instance(lease, step)
    if server is None:
        raise Failure("restore_failed", f"It did not start within {daemons.START_TIMEOUT:g}s.")
    return server


def _log(lease: Lease, step: Step) -> str:
    own = step["launch"]["outputs"][1]
    scope = "--user " * (lease.data["launcher"] == "user")
    spare = spare_log(lease, step) or f"journalctl {scope}-u {UNIT_PREFIX}{step['id']}"
    return os.fsdecode(own.encode("latin-1")) if own else spare


def _died(lease: Lease, step: Step) -> Identity:
    error = files.read_slot(_slot(lease, step)).get("error")
    raise Failure("restore_failed", f"It cannot start: {error}." if error else f"It exited. See: {_log(lease, step)}")


def _note_differences(lease: Lease, step: Step, pid: int) -> None:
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
