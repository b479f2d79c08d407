# SPDX-License-Identifier: GPL-3.0-or-later
"""Read the claims of other accounts. They are advice from someone we do not trust."""

from __future__ import annotations

import json
import os
import re
import select
import socket
import struct
from collections.abc import Collection
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from .._system import clock, processes
from .._system.text import counted, listed, printable
from .claim import PREFIX, Claim
from .schema import wrong_field

PATIENCE = 3.0
_MOST_CLAIMS = 256
_MOST_BYTES = 64 << 10


class Neighbour(NamedTuple):
    uid: int  # the kernel's word, not the claim's
    lease_id: str
    claim: Claim
    pid: int = 0  # of its keeper; 0 if we cannot see that

    @property
    def label(self) -> str:
        return f"the lease {printable(self.claim['name'], 64)!r} of {processes.user_name(self.uid)}"

    @property
    def until(self) -> str:
        if self.claim["closing"]:
            return "while it restores"
        return f"until {clock.stamp(self.claim['until'])}" if self.claim["until"] else "no time limit"


def names(ours: Collection[str] = ()) -> list[str]:
    """The sockets of all claims, but for those of the leases with these ids."""
    try:
        with open("/proc/net/unix", "rb") as file:
            found = re.findall(rb" @(%s.*)" % PREFIX.encode(), file.read())
    except OSError:
        return []
    return sorted({name for name in map(os.fsdecode, found) if _lease_id(name) not in ours})


def _lease_id(name: str) -> str:
    return name.removeprefix(PREFIX).partition("-")[0]


def read(sockets: list[str], warnings: list[str], patience: float = PATIENCE) -> list[Neighbour]:
    """The oldest first. All are asked at once, and one that cannot be used is a warning."""
    found: dict[tuple[int, str], Neighbour] = {}  # for a moment, a lease can have two keepers
    bad: dict[str, list[int | None]] = {}
    for name, uid, pid, data in _ask(sockets[:_MOST_CLAIMS], clock.now() + patience):
        claim, problem = _parse(data)
        if problem:
            bad.setdefault(problem, []).append(uid)
        elif claim and uid is not None:
            found[uid, _lease_id(name)] = Neighbour(uid, _lease_id(name), claim, pid)
    if len(sockets) > _MOST_CLAIMS:
        bad[f"past the limit of {_MOST_CLAIMS}"] = [None] * (len(sockets) - _MOST_CLAIMS)
    for problem, uids in bad.items():
        owners = listed(sorted({processes.user_name(uid) for uid in uids if uid is not None}))
        warning = f"Ignored {counted(len(uids), 'device claim')}{owners and ' of '}{owners}: {problem}."
        warnings += [] if warning in warnings else [warning]
    return sorted(found.values(), key=lambda one: one.claim["since"])


def _parse(data: bytes | None) -> tuple[Any, str | None]:
    """A claim, or None for a lease that is not open; and what is wrong."""
    if data is None:
        return None, "no answer in time"
    if len(data) > _MOST_BYTES:
        return None, f"larger than {_MOST_BYTES >> 10} KiB"
    with suppress(ValueError, RecursionError):
        claim = json.loads(data or "null")  # a keeper that is exiting says nothing
        if claim is None or wrong_field(claim, Claim, "claim") is None:
            return claim, None
    return None, "malformed"


def _ask(sockets: list[str], deadline: float) -> list[tuple[str, int | None, int, bytes | None]]:
    """Each one's name, owner, pid and answer. One that has gone meanwhile is left out."""
    answers: list[tuple[str, int | None, int, bytes | None]] = []
    waiting: dict[int, tuple[str, int, int, bytearray]] = {}
    poller = select.poll()
    with ExitStack() as opened:
        for name in sockets:
            try:
                line = opened.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_STREAM | socket.SOCK_NONBLOCK))
                line.connect(f"\0{name}")
            except ConnectionRefusedError:
                continue
            except OSError:
                answers.append((name, None, 0, None))
                continue
            pid, uid, _gid = struct.unpack("iII", line.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
            waiting[line.fileno()] = (name, uid, pid, bytearray())
            poller.register(line, select.POLLIN)
        while waiting and (left := deadline - clock.now()) > 0:
            for descriptor, _event in poller.poll(left * 1000):
                name, uid, pid, data = waiting[descriptor]
                try:
                    chunk = os.read(descriptor, _MOST_BYTES + 1)
                except BlockingIOError:
                    continue
                except OSError:  # its keeper has exited
                    chunk, data = b"", bytearray(b"null")
                data += chunk
                if not chunk or len(data) > _MOST_BYTES:
                    answers.append((name, uid, pid, bytes(data)))
                    poller.unregister(descriptor)
                    del waiting[descriptor]
    return answers + [(name, uid, pid, None) for name, uid, pid, _data in waiting.values()]
