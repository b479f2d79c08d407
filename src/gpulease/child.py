# SPDX-License-Identifier: GPL-3.0-or-later
"""The ansible-playbook of this Python, wherever its script is, made to end with the command."""

from __future__ import annotations

import atexit
import ctypes
import os
import shutil
import signal
import sys

_PR_SET_PDEATHSIG = 1


def main() -> None:
    """Its arguments are the command's pid, the command's private folder, and ansible-playbook's."""
    command, scratch, *words = sys.argv[1:]
    # If the command is killed, an Ansible that went on would keep a job with on_disconnect=stop alive.
    if sys.platform == "linux":
        signal.signal(signal.SIGUSR2, _interrupt_once)
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGUSR2))
    atexit.register(_tidy, os.getpid(), int(command), scratch)
    if os.getppid() != int(command):
        return
    # Ansible looks for its other programs beside this one.
    sys.argv = [os.path.join(os.path.dirname(sys.executable), "ansible-playbook"), *words]
    # Importing it reads the settings, and registers cleaning of its own that must come before ours.
    from ansible.cli.playbook import main as ansible_playbook

    ansible_playbook()


def _interrupt_once(number: int, _frame: object) -> None:
    """The kernel can signal for each of the command's threads, and a second interrupt would skip the cleaning."""
    signal.signal(number, lambda _number, _frame: None)
    signal.raise_signal(signal.SIGINT)


def _tidy(ansible: int, command: int, scratch: str) -> None:
    if os.getpid() == ansible and os.getppid() != command:
        shutil.rmtree(scratch, ignore_errors=True)
