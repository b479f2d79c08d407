# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether a paused server may have come back. The keeper asks every second, so this looks mostly at new processes."""

from __future__ import annotations

import os
import re
import zlib
from collections import deque
from collections.abc import Iterable

from .._record import returns
from .._record.lease import Lease
from .._record.marker import marker_of
from .._record.step_types import PauseStep
from .._servers.recognise import PYTHON, kind_of, program_of
from .._system import census, clock, files, processes

# A wrapper can become the server at any time. So each turn looks again at some processes that are newer than the
# pause, and at a few of the rest.
_NEWER_EACH_TURN, _OLDER_EACH_TURN = 12, 4
_MOST_TRIED = 400
_LIST_EVERY = 30.0
_SLOWEST_SECOND_LOOK = 120.0
_SHELLS = re.compile(rf"-?((ba|da|z|a|k|fi)?sh|{PYTHON})")


def watched(lease: Lease) -> list[PauseStep]:
    """The pauses that are complete, and that nobody has begun to undo. The chores tend servers that reload."""
    return [
        step
        for step in ([] if lease.closing else lease.pauses)
        if step["state"] == "paused" and not is_being_undone(step) and not step.get("reloads")
    ]


def is_being_undone(step: PauseStep) -> bool:
    return "restorer" in step or "error" in step


def is_in_unit(pid: int, unit: str) -> bool:
    """Of any manager. systemd puts _ before some names."""
    return not {unit, f"_{unit}"}.isdisjoint(census.group_of(pid).split("/"))


def command_of(pid: int) -> str | None:
    """A checksum of its command, wherever the program is. None for a bare shell or interpreter, which says nothing."""
    words = processes.argv(pid)
    if not words or (_SHELLS.fullmatch(os.path.basename(words[0])) and all(word[:1] == "-" for word in words[1:])):
        return None
    program, args = program_of(words)
    return checksum([os.path.basename(program), args] if program else words[1:])


def checksum(value: object) -> str:
    text = repr(value).encode()
    return f"{zlib.crc32(text):08x}{zlib.adler32(text):08x}"  # hashlib would load OpenSSL into the keeper


class Lookout:
    def __init__(self) -> None:
        self.suspects: set[int] = set()
        self._images: dict[int, bytes] = {}
        self._newer: deque[int] = deque()
        self._older: deque[int] = deque()
        self._last_pids = (0, 0)
        self._listed_at = 0.0
        self._steps: set[tuple[str, float]] = set()
        self._due: float | None = None
        self._patience = 0.0

    def worth_a_look(self, lease: Lease) -> bool:
        steps = watched(lease)
        names = {(step["key"], step["paused_at"]) for step in steps}
        fresh, self._steps = names - self._steps, names
        if not steps:
            return False
        changed = self._begin(min(step["paused_at"] for step in steps)) if fresh else self._changed()
        if fresh and any(returns.of(lease, step) for step in steps):  # a keeper before us may have left work
            self._due = 0.0
        for step in steps if changed else ():
            comeback = returns.of(lease, step)
            if comeback and comeback["times"] > returns.MOST_TIMES:
                continue
            if found := {pid for pid in changed if _resembles(lease, step, pid) and not marker_of(pid)}:
                self.suspects |= found
                if not returns.is_up(comeback):  # or else these are likely its workers
                    self._due, self._patience = 0.0, 0.0
                elif self._due is None:
                    self._due = clock.now() + _SLOWEST_SECOND_LOOK
        return self._due is not None and clock.now() >= self._due

    def looked(self, settled: bool) -> None:
        """What could not be decided or done is looked at again, ever less often."""
        self._patience = min(self._patience * 1.3 + 0.3, _SLOWEST_SECOND_LOOK)
        self._due = None if settled else clock.now() + self._patience
        self.suspects = set() if settled else self.suspects & set(self._images)

    def _begin(self, since: float) -> list[int]:
        self._last_pids, self._listed_at = (_last_pid(),) * 2, clock.now()
        seen = census.everyone()
        self._images = {pid: process.image for pid, process in seen.items()}
        self._newer = deque(pid for pid, process in seen.items() if process.started >= since)
        self._older = deque(pid for pid, process in seen.items() if process.started < since)
        return list(self._newer)

    def _changed(self) -> list[int]:
        """The processes that have begun, or become another program, since they were last looked at."""
        changed = self._look_again(self._newer, _NEWER_EACH_TURN) + self._look_again(self._older, _OLDER_EACH_TURN)
        for pid in self._maybe_new():
            if pid not in self._images and (process := census.glance(pid)):
                self._newer.appendleft(pid)
                self._images[pid] = process.image
                changed.append(pid)
        return changed

    def _maybe_new(self) -> Iterable[int]:
        """Pids are given out in order, and trying a few is much cheaper than listing thousands."""
        # From two turns back, since a pid is given out a moment before its process can be seen.
        first, last = self._last_pids[0], _last_pid()
        self._last_pids = (self._last_pids[1], last)
        if first and first <= last <= first + _MOST_TRIED and clock.now() < self._listed_at + _LIST_EVERY:
            return range(first + 1, last + 1)
        self._listed_at, pids = clock.now(), processes.pids()
        self._images = {pid: self._images[pid] for pid in pids if pid in self._images}
        self._newer = deque(pid for pid in self._newer if pid in self._images)
        return pids

    def _look_again(self, queue: deque[int], most: int) -> list[int]:
        changed = []
        for _turn in range(len(queue)):
            pid = queue.popleft()
            process = census.glance(pid)
            if process is None:  # these do not count, or a host that forks a lot would fill the queue
                self._images.pop(pid, None)
                continue
            if process.image != self._images.get(pid):
                self._images[pid] = process.image
                changed.append(pid)
            queue.append(pid)
            most -= 1
            if not most:
                break
        return changed


def _last_pid() -> int:
    word = (files.read_text("/proc/loadavg") or "").rpartition(" ")[2]
    return int(word) if word.isdigit() else 0


def _resembles(lease: Lease, step: PauseStep, pid: int) -> bool:
    if step["kind"] == "unit" and is_in_unit(pid, step["unit"]):
        return True
    if step["kind"] == "container" and step["container"]:
        known, words = step["container"], processes.argv(pid)
        # Its monitor has its id. docker's does not have its name, so any new container could be its successor.
        successor = "moby" in words if known["engine"] == "docker" else "-n" in words and known["name"] in words
        if successor or known["id"] in words:
            return True
    if (kind := kind_of(pid)) and any(memo["kind"] == kind for memo in step["servers"]):
        return True
    commands = [trait["command"] for trait in lease.marks(step)["traits"] if trait["command"]]
    return bool(commands) and command_of(pid) in commands
