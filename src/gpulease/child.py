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
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGINT))
    atexit.register(_tidy, os.getpid(), int(command), scratch)
    if os.getppid() != int(command):
        return
    # Ansible looks for its other programs beside this one.
    sys.argv = [os.path.join(os.path.dirname(sys.executable), "ansible-playbook"), *words]
    # Importing it reads the settings, and registers cleaning of its own that must come before ours.
    from ansible.cli.playbook import main as ansible_playbook

    ansible_playbook()


def _tidy(ansible: int, command: int, scratch: str) -> None:
    if os.getpid() == ansible and os.getppid() != command:
        shutil.rmtree(scratch, ignore_errors=True)
