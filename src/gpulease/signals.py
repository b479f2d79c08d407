# SPDX-License-Identifier: GPL-3.0-or-later
"""Outlast a signal for long enough to pass it on to Ansible, and to clean up."""

from __future__ import annotations

import signal
import subprocess
import threading
import time
from contextlib import ExitStack

# What Ansible gets, and how many seconds it then has. It cleans up, and says what goes on, only after SIGINT.
_ENDING = ((signal.SIGINT, 10), (signal.SIGTERM, 5), (signal.SIGKILL, 0))
# A terminal sends Ctrl-C to Ansible too, and a second one would cut its cleaning short.
_CTRL_C_PATIENCE = 4


class Signals(ExitStack):
    def __init__(self) -> None:
        super().__init__()
        self.first: int | None = None
        self._came = threading.Event()
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                self.callback(signal.signal, number, signal.signal(number, self._note))

    def wait_for(self, ansible: subprocess.Popen[bytes]) -> int:
        threading.Thread(target=self._pass_on, args=(ansible,), daemon=True).start()
        return ansible.wait()

    def _note(self, number: int, _frame: object) -> None:
        if not self.first:
            self.first = number
            self._came.set()

    def _pass_on(self, ansible: subprocess.Popen[bytes]) -> None:
        # Python runs handlers in the main thread, which a signal that came to this one would not wake.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        self._came.wait()
        time.sleep(_CTRL_C_PATIENCE if self.first == signal.SIGINT else 0)
        for number, patience in _ENDING:
            ansible.send_signal(number)
            time.sleep(patience)
