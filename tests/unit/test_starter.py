# SPDX-License-Identifier: GPL-3.0-or-later
"""What ends the starter's sleep."""

import os
import subprocess

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._daemons import starter
from ansible_collections.gpulease.core.plugins.module_utils._record.daemons import Doorbell


@pytest.mark.parametrize("has_pidfd", [True, False])
def test_the_exit_of_a_watched_process_wakes_it_also_in_a_python_without_pidfds(has_pidfd, tmp_path, monkeypatch):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    bell = Doorbell(str(tmp_path), "starter")
    with subprocess.Popen(["sh", "-c", "read line; sleep 0.2"], stdin=subprocess.PIPE) as watched:
        assert starter._sleep(bell, 0.05, [os.getpid(), watched.pid]) == "time"
        watched.stdin.close()
        assert starter._sleep(bell, 20, [os.getpid(), watched.pid]) == "exit"  # though nobody has reaped it
    assert starter._sleep(bell, 20, [watched.pid]) == "exit"
