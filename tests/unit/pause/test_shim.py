# SPDX-License-Identifier: GPL-3.0-or-later
"""The shim starts a recorded process the same way, and never beside itself."""

import json
import os
import subprocess
import sys

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._steps import launch_facts, shim
from ansible_collections.gpulease.core.plugins.module_utils._system import processes
from ansible_collections.gpulease.core.plugins.module_utils._system.clock import wait_for
from ansible_collections.gpulease.core.plugins.module_utils._system.errors import Failure


@pytest.fixture
def children():
    started = []
    yield started
    for child in started:
        child.kill()
        child.wait()


def sleeper(children, folder, **options):
    children.append(subprocess.Popen([b"odd\xff$HOME", b"600"], executable="/bin/sleep", cwd=folder, **options))
    pid = children[-1].pid
    assert wait_for(lambda: processes.argv(pid)[1:] == ["600"] and processes.environment(pid), 30)
    return children[-1]


def test_of_three_starts_at_once_one_becomes_the_server(tmp_path, children):
    with open(tmp_path / "log", "w") as log:
        env = {b"A": b"\xfe\n%h", b"RUNNER_TRACKING_ID": b"1", b"INVOCATION_ID": b"2"}
        original = sleeper(children, tmp_path, env=env, stdout=log, stderr=log, umask=0o027)
    launch = launch_facts.read(original.pid)
    (tmp_path / "record").write_text(json.dumps({"steps": [{"id": "x", "launch": launch}]}))
    command = [sys.executable, "-I", "-S", shim.__file__, tmp_path / "record", "x", tmp_path / "slot", ""]
    starts = [subprocess.Popen(command) for _count in range(3)]
    children += starts
    assert wait_for(lambda: [start.poll() for start in starts].count(0) == 2, 30)
    (server,) = (start for start in starts if start.poll() is None)
    assert wait_for(lambda: processes.argv(server.pid) == processes.argv(original.pid), 30), processes.argv(server.pid)
    assert wait_for(lambda: processes.environment(server.pid), 30)  # the kernel shows it after the command line
    assert processes.environment(server.pid) == {"A": os.fsdecode(b"\xfe\n%h")}
    assert launch_facts.read(server.pid) == launch


def test_a_start_that_comes_after_the_step_is_gone_does_nothing(tmp_path):
    (tmp_path / "record").write_text(json.dumps({"steps": []}))
    subprocess.run([sys.executable, shim.__file__, tmp_path / "record", "x", tmp_path / "slot", ""], check=True)
    assert (tmp_path / "slot").read_text() == ""


def test_a_process_whose_folder_is_gone_is_not_taken(tmp_path, children):
    (tmp_path / "gone").mkdir()
    child = sleeper(children, tmp_path / "gone")
    (tmp_path / "gone").rmdir()
    with pytest.raises(Failure, match=r"its folder, .*/gone, is gone"):
        launch_facts.read(child.pid)
