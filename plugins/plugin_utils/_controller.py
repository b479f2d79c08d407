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
from ._notes import Note, Standing
from ._screen import setting

_LONGEST_EXIT = 20.0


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


def leave_if_unread() -> None:
    """In a worker that follows a job, which could take days. Any other task is short, and better finished."""
    controller = multiprocessing.parent_process()
    if controller and controller.pid == os.getppid() and _unread().claim():
        # Not from the controller, which would hang if its signal found this worker writing to their queue.
        os.kill(os.getppid(), signal.SIGINT)


def _unread() -> Note:
    return Note("closed pipe")


class _Ending:
    def __init__(self) -> None:
        self.ansibles_handler: Any = signal.getsignal(signal.SIGINT)
        self._is_interrupted = False
        self._has_lost_its_reader = False
        self._has_parted = False

    @property
    def is_quiet(self) -> bool:
        """Ansible would call the interruption an error."""
        return self._is_interrupted and setting.brief and not self._has_parted

    def on_interrupt(self, number: int, frame: object) -> None:
        if multiprocessing.parent_process() and self.ansibles_handler is not signal.default_int_handler:
            os._exit(1)  # a new worker, which has not set its own handler yet
        self._is_interrupted = True
        try:
            self.ansibles_handler(number, frame)
        finally:
            if not multiprocessing.parent_process():
                signal.signal(signal.SIGINT, self._on_impatience)
                # Ansible hangs if a worker was ended as it handed in its result.
                watchdog = threading.Timer(_LONGEST_EXIT, signal.pthread_kill, [threading.get_ident(), signal.SIGINT])
                watchdog.daemon = True
                watchdog.start()

    def _on_impatience(self, number: int, _frame: object) -> None:
        """A second Ctrl-C ends Ansible at once, but not in silence."""
        signal.signal(number, signal.SIG_DFL)
        try:
            self.on_exit()
        finally:
            os.kill(os.getpid(), number)

    def on_closed_pipe(self) -> None:
        if setting.brief and not self._has_lost_its_reader:
            self._has_lost_its_reader = True
            _unread().write(True)

    def on_exit(self) -> None:
        if self._is_interrupted and not self._has_parted:
            self._has_parted = True
            lines = _parting.after_interrupt({standing.host: standing.read() for standing in Standing.of_all()})
            print("".join(f"{line}\n" for line in lines), end="", file=sys.stderr)


class _LiveStream:
    """Ansible leaves its output in a buffer unless it goes to a terminal, and hangs when a pipe's reader has gone."""

    def __init__(self, stream: TextIO, ending: _Ending) -> None:
        self._stream = stream
        self._ending = ending

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    def write(self, text: str) -> int:
        try:
            if not self._ending.is_quiet:
                self._stream.write(text)
                self._stream.flush()
        except BrokenPipeError:
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
            self._ending.on_closed_pipe()
        return len(text)
