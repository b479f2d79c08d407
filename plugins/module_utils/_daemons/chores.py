# SPDX-License-Identifier: GPL-3.0-or-later
"""What the keeper does in a short-lived child, so that a hung driver or server cannot stop it."""

from __future__ import annotations

import os
from contextlib import suppress

from .._lease import restorers
from .._probe.model import CPU
from .._probe.snapshot import snapshot
from .._record import jobs
from .._record.lease import Lease, load
from .._record.store import Store
from .._servers.recognise import server_of
from .._steps import models, watch, watch_signs

# On `cpu` every process is a holder, so a login shell must not count as work.
_WORK_BYTES_ON_CPU = 256 << 20


def tend(store: Store, folder: str) -> None:
    """Keep unloaded servers empty, and watch the idle ones. What fails is tried again, after the others' turn."""
    with store.locked(timeout=0):
        lease = load(folder)
        if lease is None or lease.closing:
            return
        noted = len(lease.record["warnings"])
        for step in lease.steps:
            with suppress(Exception):
                if step["kind"] == "models" and not restorers.is_under_way(step):
                    models.tend(lease, step)
                elif step["kind"] == "watch" and watch_signs.worth_a_look(step):
                    watch.look(lease, step)
        for warning in lease.record["warnings"][noted:]:
            jobs.say(lease, warning)


def owner_at_work(lease: Lease) -> bool:
    """Whether a process of ours that is newer than the lease, and no LLM server, holds memory on its devices."""
    seen = snapshot(lease.devices)
    since = lease.record["acquired"] * os.sysconf("SC_CLK_TCK")
    for device in seen.devices:
        for holder in (*seen.users_of(device.id), *seen.may_hold(device)):
            is_new = holder.identity is not None and holder.identity.start_ticks >= since
            is_ours = os.geteuid() in (holder.uid, holder.owner.uid)
            is_large = device.id != CPU or holder.bytes_on([CPU]) >= _WORK_BYTES_ON_CPU
            if is_new and is_ours and is_large and not server_of(holder.pid):
                return True
    return False
