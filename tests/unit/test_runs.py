# SPDX-License-Identifier: GPL-3.0-or-later
"""Root lists other users' runs, from files that those users can replace."""

import json
import os

from ansible_collections.gpulease.core.plugins.module_utils._record import runs
from ansible_collections.gpulease.core.plugins.module_utils._record.store import Store

STATUS = {"name": "train", "started": 1, "started_time": 1, "ended": 2, "ended_time": 2, "exit_code": 0}


def test_links_pipes_and_damage_hide_no_other_run_and_are_not_followed(tmp_path):
    lease, elsewhere = tmp_path / "leases/train.0", tmp_path / "elsewhere"
    for folder in (lease, elsewhere):
        folder.mkdir(parents=True)
    (lease / "job-good.status").write_text(json.dumps(STATUS))
    (lease / "job-damaged.status").write_text(json.dumps({**STATUS, "command": [1]}))
    (elsewhere / "job-private.status").write_text(json.dumps({**STATUS, "command": "private"}))
    (lease / "job-link.status").symlink_to(elsewhere / "job-private.status")
    os.mkfifo(lease / "job-pipe.status")
    (tmp_path / "leases/linked.0").symlink_to(elsewhere)
    found = {run.job_id: (run.outcome, run.state["command"]) for run in runs.of(Store(str(tmp_path)))}
    assert found == {"good": ("succeeded", None), "link": ("failed", None), "pipe": ("failed", None)}
