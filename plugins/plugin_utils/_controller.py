# SPDX-License-Identifier: GPL-3.0-or-later
"""What only the controller's own process can do: keep its output live, and speak after Ctrl-C. Private."""

from __future__ import annotations

import atexit
import multiprocessing
import os
import signal
import sys
import threading
from functools import cache
from typing import Any, TextIO

from ansible import context

from . import _parting
from ._notes import Standing
from ._screen import setting


@cache
def attend() -> None:
    in_controller = not multiprocessing.parent_process() and threading.current_thread() is threading.main_thread()
    if not in_controller or "forks" not in context.CLIARGS:  # ansible-doc imports plugins too
        return
    ending = _Ending()
    sys.stdout, sys.stderr = _LiveStream(sys.stdout, ending), _LiveStream(sys.stderr, ending)
    if callable(ending.ansibles_handler):
        signal.signal(signal.SIGINT, ending.on_interrupt)
    atexit.register(ending.on_exit)


class _Ending:
    def __init__(self) -> None:
        self.ansibles_handler: Any = signal.getsignal(signal.SIGINT)
        self._is_interrupted = False
        self.is_quiet = False

    def on_interrupt(self, number: int, frame: object) -> None:
        self._is_interrupted = True
        self.ansibles_handler(number, frame)

    def on_closed_pipe(self) -> None:
        """Following a job for nobody could take days. Anything else is short, and better finished."""
        if self.is_quiet or not setting.brief:
            return
        standings = [standing.read() for standing in Standing.of_all()]
        if any(facts.get("stage") == "job" and facts.get("playbook") != "logs" for facts in standings):
            self.is_quiet = True
            os.kill(os.getpid(), signal.SIGINT)

    def on_exit(self) -> None:
        if self._is_interrupted:
            stream = sys.__stderr__ if self.is_quiet else sys.stderr
            lines = _parting.after_interrupt({standing.host: standing.read() for standing in Standing.of_all()})
            print("".join(f"{line}\n" for line in lines), end="", file=stream)


class _LiveStream:
    """Ansible leaves its output in a buffer unless it goes to a terminal, and hangs when a pipe's reader has gone."""

    def __init__(self, stream: TextIO, ending: _Ending) -> None:
        self._stream = stream
        self._ending = ending
        self._is_closed = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            if not self._ending.is_quiet:
                self._stream.write(text)
                self._stream.flush()
        except BrokenPipeError:
            self._is_closed = True
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
        if self._is_closed:
            self._ending.on_closed_pipe()
        return len(text)
