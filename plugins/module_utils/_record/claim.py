# SPDX-License-Identifier: GPL-3.0-or-later
"""A lease's claim: what its keeper tells every account that asks. docs/formats.md describes it.

An abstract socket needs no shared folder, names its owner, and goes with its process.
"""

import json
import os
import socket
import threading
import time
import zlib
from contextlib import suppress
from typing import Annotated, Optional, TypedDict

from .lease import Lease, load
from .store import name_and_id

PREFIX = "gpulease-claim-"
_CPU = "cpu"
Amount = Annotated[int, lambda value: 0 <= value < 1 << 60]
Moment = Annotated[float, lambda value: 0 <= value < 1 << 32]  # on the boot clock


class Share(TypedDict):
    """Of one device."""

    need: Optional[Amount]  # None: it was not said
    owed: Amount  # to paused servers


class Claim(TypedDict):
    name: str
    since: Moment
    until: Optional[Moment]
    closing: bool
    in_container: bool  # its work may then run under another uid
    devices: dict[str, Share]
    paused: list[int]  # a checksum of each paused service's key
    pids: list[int]  # of the servers that are paused and still run


def checksum(key: str) -> int:
    return zlib.crc32(key.encode(errors="replace"))


def of(lease: Lease) -> Claim:
    """A server that spans devices is also owed memory on those that the lease does not have."""
    record, goals = lease.record, lease.hold["goals"] if lease.hold else {}
    shares: dict[str, Share] = {}
    for device_id in lease.devices if record["exclusive"] else []:
        need, goal = record.get("needs", {}).get(device_id), goals.get(device_id)
        if goal and goal["bytes"]:
            need = max(need or 0, goal["bytes"])
        shares[device_id] = {"need": need, "owed": 0}
    for step in lease.pauses:
        for device_id, size in step["held_bytes"].items():
            if size > 0:
                shares.setdefault(device_id, {"need": 0, "owed": 0})["owed"] += size
    shares.pop(_CPU, None)  # everyone shares it anyway
    memos = [memo for step in lease.pauses if step["kind"] in ("models", "command") for memo in step["servers"]]
    return {
        "name": lease.name,
        "since": record["acquired"] if lease.same_boot else 0,
        "until": _until(lease) if not lease.closing else None,
        "closing": lease.closing,
        "in_container": any(job["engine"] for job in lease.jobs) or bool(lease.hold and lease.hold["engines"]),
        "devices": shares,
        # The key of a command is its user's own word, which another may use for something else.
        "paused": [checksum(step["target"]) for step in lease.pauses if step["kind"] != "command"],
        "pids": [memo["identity"][1] for memo in memos if memo["identity"] and lease.same_boot],
    }


def _until(lease: Lease) -> Optional[float]:
    """The latest that it ends, as things stand."""
    record, hold = lease.record, lease.hold
    ends = [job.get("ends_by") for job in lease.jobs]
    if hold and hold["expires"] is not None:
        ends.append(hold["expires"])
    elif hold:  # its clock starts with the job's end
        ends = [end and end + hold["ttl"] for end in ends]
    limits = [record["expires"]]
    if ends and None not in ends and (record["release_when_done"] or (record["implicit"] and not lease.pauses)):
        limits.append(max(filter(None, ends)))
    return min(filter(None, limits), default=None)


def publish(folder: str) -> None:
    """In the keeper. A thread answers, since the keeper can spend minutes on a restore, when the claim matters most."""
    with suppress(OSError, RuntimeError):  # a lease must work without it
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(f"\0{PREFIX}{name_and_id(folder)[1]}-{os.urandom(4).hex()}")  # nobody can take it first
        listener.listen(socket.SOMAXCONN)
        threading.Thread(target=_answer, args=(listener, folder), daemon=True).start()


def _answer(listener: socket.socket, folder: str) -> None:
    """It reads nothing from its callers, and waits for none of them."""
    while True:
        began = time.thread_time()
        with suppress(Exception), listener.accept()[0] as caller:
            lease = load(folder)
            caller.send(json.dumps(lease and of(lease)).encode(), socket.MSG_DONTWAIT)
        time.sleep(0.001 + 4 * (time.thread_time() - began))  # a flood of callers leaves the keeper most of its time
