# SPDX-License-Identifier: GPL-3.0-or-later
"""Facts about processes, and signals that check whom they reach."""

from __future__ import annotations

import os
import pwd
import signal
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from . import clock, text
from .files import list_folder, read_bytes, read_text

KILL_WAIT = 10.0
_STAT_FIELDS = (1, 2, 3, 4, 6, 17, 19, 21)
_PF_FORKNOEXEC = 0x40


def boot_id() -> str:
    return read_text("/proc/sys/kernel/random/boot_id") or ""


class Identity(NamedTuple):
    """One process, for ever: pids are reused, but not with the same start time in the same boot."""

    boot_id: str
    pid: int
    start_ticks: int

    @classmethod
    def load(cls, stored: Sequence[Any]) -> Identity:
        return cls(*stored)


class Stat(NamedTuple):
    pid: int
    name: str
    state: str
    ppid: int
    group: int
    session: int
    terminal: int
    threads: int
    start_ticks: int
    resident_pages: int
    forked: bool = False  # it has run no program of its own, so its command line is its parent's

    @property
    def exited(self) -> bool:
        # A process whose first thread has exited shows as Z while its other threads run.
        return self.state in "ZX" and self.threads <= 1

    @property
    def started(self) -> float:
        """On the boot clock."""
        return self.start_ticks / os.sysconf("SC_CLK_TCK")

    def identity(self) -> Identity:
        return Identity(boot_id(), self.pid, self.start_ticks)


def pids() -> list[int]:
    return [int(name) for name in os.listdir("/proc") if name.isdigit()]


def stat(pid: int) -> Stat | None:
    head, _bracket, tail = (read_bytes(f"/proc/{pid}/stat") or b"").rpartition(b") ")
    fields = tail.split()
    if len(fields) < 22:
        return None
    name = head.partition(b"(")[2].decode(errors="replace")
    ppid, group, session, terminal, flags, threads, start, resident = (int(fields[at]) for at in _STAT_FIELDS)
    forked = bool(flags & _PF_FORKNOEXEC)
    return Stat(pid, name, fields[0].decode(), ppid, group, session, terminal, threads, start, resident, forked)


def table() -> dict[int, Stat]:
    return {found.pid: found for found in map(stat, pids()) if found}


def ancestors(pid: int) -> Iterator[Stat]:
    """The parent, its parent, and so on."""
    current = stat(pid)
    while current and (current := stat(current.ppid)):
        yield current


def descendants(roots: Iterable[int], known: dict[int, Stat]) -> set[int]:
    """`roots` and everything below them."""
    children: dict[int, list[int]] = {}
    for process in known.values():
        children.setdefault(process.ppid, []).append(process.pid)
    found, queue = set(), list(roots)
    while queue:
        pid = queue.pop()
        if pid not in found:
            found.add(pid)
            queue += children.get(pid, [])
    return found


def family(roots: Iterable[int]) -> set[int]:
    """The same, without reading every process. It can miss a child while another exits, so no stop rests on it."""
    if not os.path.exists(f"/proc/self/task/{os.getpid()}/children"):  # an option of the kernel
        return descendants(roots, table())
    found, queue = set(), list(roots)
    while queue:
        pid = queue.pop()
        if pid not in found:
            found.add(pid)
            for thread in list_folder(f"/proc/{pid}/task"):
                queue += map(int, (read_bytes(f"/proc/{pid}/task/{thread}/children") or b"").split())
    return found


def argv(pid: int) -> list[str]:
    """The command line. Undecodable bytes survive as surrogates: show it only through `printable`."""
    data = read_bytes(f"/proc/{pid}/cmdline") or b""
    parts = data.split(b"\0")
    return [os.fsdecode(part) for part in (parts[:-1] if not parts[-1] else parts)]


def environment(pid: int) -> dict[str, str] | None:
    data = read_bytes(f"/proc/{pid}/environ")
    if data is None:
        return None
    entries = (os.fsdecode(entry).partition("=") for entry in data.split(b"\0"))
    return {name: value for name, equals, value in entries if name and equals}


def status(pid: int) -> dict[str, str]:
    found = text.fields(read_text(f"/proc/{pid}/status") or "", ":")
    return {key: value.strip() for key, value in found.items()}


def uid(pid: int) -> int | None:
    ids = status(pid).get("Uid")
    return int(ids.split()[0]) if ids else None


def user_name(account: int) -> str:
    try:
        return pwd.getpwuid(account).pw_name
    except KeyError:
        return str(account)


def identify(pid: int) -> Identity | None:
    found = stat(pid)
    return found.identity() if found else None


def alive(who: Identity) -> bool:
    found = stat(who.pid)
    return found is not None and not found.exited and found.identity() == who


def send(who: Identity, number: int) -> bool:
    """Signal that very process; False if it is gone. Raises PermissionError if we may not."""
    try:
        # Pin the pid before checking it, so that it cannot be reused between the check and the signal.
        pinned = os.pidfd_open(who.pid)
    except (OSError, AttributeError):  # gone, or Linux before 5.3
        pinned = None
    try:
        if not alive(who):
            return False
        if pinned is None:
            os.kill(who.pid, number)
        else:
            signal.pidfd_send_signal(pinned, number)
    except ProcessLookupError:
        return False
    finally:
        if pinned is not None:
            os.close(pinned)
    return True


def terminate(targets: Sequence[Identity], grace: float, kill_wait: float = KILL_WAIT) -> list[Identity]:
    """TERM to all at once, KILL to those left after `grace`. Returns the survivors, and any that we may not signal."""
    reached = list(targets)
    for numbers, patience in (((signal.SIGTERM, signal.SIGCONT), grace), ((signal.SIGKILL,), kill_wait)):
        for target in list(reached):
            try:
                for number in numbers:  # a stopped process handles TERM only once it runs again
                    send(target, number)
            except PermissionError:  # it was started under sudo
                reached.remove(target)
        if clock.wait_for(lambda: not any(map(alive, reached)), patience):
            break
    return [target for target in targets if alive(target)]
