# SPDX-License-Identifier: GPL-3.0-or-later
"""Several rigs side by side, since most of a trial is waiting."""

import itertools
import queue
import traceback
from concurrent.futures import ThreadPoolExecutor

from .rig import Rig


def rigs(lab, count):
    """The first builds the kit, and the rest copy it."""
    first, *users = itertools.islice(itertools.cycle(("alice", "root")), count)
    with ThreadPoolExecutor() as pool:
        return [Rig(lab, first), *pool.map(lambda user: Rig(lab, user), users)]


def share(rigs, items, work):
    """work(rig, item) for every item, each on whichever rig is free. Returns the results in order."""
    free = queue.SimpleQueue()
    for rig in rigs:
        free.put(rig)

    def one(item):
        rig = free.get()
        try:
            return work(rig, item)
        finally:
            free.put(rig)

    pool = ThreadPoolExecutor(len(rigs))
    try:
        return list(pool.map(one, items))
    finally:
        pool.shutdown(cancel_futures=True)


def guarded(rig, trial, broken):
    """A trial's (outcome, problems). One that raises has failed, and does not end the run."""
    try:
        return trial()
    except Exception:
        if rig.host.pid is None:
            rig.host.boot()
        return broken, [f"error: {traceback.format_exc(limit=-3)}"]
