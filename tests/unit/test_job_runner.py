# SPDX-License-Identifier: GPL-3.0-or-later
"""The job's parent, in a process of its own: it signals only what descends from it."""

import json
import os
import subprocess
import sys

from lab import REPO

RUN = """
import json, os, sys, time
from ansible_collections.gpulease.core.plugins.module_utils._daemons.runner import Runner

class SlowDisk(Runner):
    def run(self):
        write, stalls = self.log.write, [float(sys.argv[3])]
        self.log.write = lambda data: (time.sleep(stalls.pop() if stalls else 0), write(data))
        super().run()

    def _watch(self):
        os.waitid(os.P_PID, self.child.pid, os.WEXITED | os.WNOWAIT)
        return super()._watch()

SlowDisk(sys.argv[1], "1", json.loads(sys.argv[2]), -1).run()
"""


def start(folder, script, stall=0):
    spec = {"name": "job", "argv": ["sh", "-c", script], "env": dict(os.environ), "chdir": str(folder), "umask": 0o77}
    spec.update(secrets=[], limits={}, engine=None, grace=1, max_time=None, disconnect_timeout=None)
    spec.update(command="sh", lending=None, is_queued=False, resuming=None)
    env = {**os.environ, "PYTHONPATH": str(REPO / "collections")}
    return subprocess.Popen([sys.executable, "-c", RUN, folder, json.dumps(spec), str(stall)], env=env)


def test_the_last_lines_reach_a_disk_that_stalls(tmp_path):
    assert start(tmp_path, "echo first; sleep 0.2; echo last", stall=3).wait(60) == 0
    assert (tmp_path / "job-1.log").read_text() == "first\nlast\n"


def test_a_stranger_who_keeps_the_output_open_does_not_hold_up_the_end(tmp_path):
    os.mkfifo(tmp_path / "pid")
    runner = start(tmp_path, "echo $$ >pid; until [ -e go ]; do sleep 0.02; done; echo last")
    with open(f"/proc/{int((tmp_path / 'pid').read_text())}/fd/2", "wb"):
        (tmp_path / "go").touch()
        assert runner.wait(25) == 0
    assert (tmp_path / "job-1.log").read_text() == "last\n"
