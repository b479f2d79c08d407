# SPDX-License-Identifier: GPL-3.0-or-later
"""An AWX cancel kills the playbook, so that no `always` runs. The host must come back by itself."""

import pytest
from lab import awx, story


@pytest.fixture(scope="module")
def box(fresh_for_module):
    host = fresh_for_module(story.PROFILE, name="gpu1")
    host.load_image("busybox", "podman", "alice")
    story.install_swap(host)
    return host


def cancel_midway(host, folder, **given):
    script = f"echo working; while [ ! -e /host/{folder.name} ]; do sleep 0.05; done"
    answers = awx.answers(**story.job(script, train_volumes="/tmp:/host", train_disconnect_timeout="15s", **given))
    with awx.Job(folder, "train.yml", host.lab.inventory(), answers, host.lab.enter) as job:
        job.wait_for("[gpu1] working")
        assert not story.loaded(host)
        assert job.cancel().status == "canceled", job
    assert job.artifacts is None
    assert "Release the lease" not in job.output


def test_a_cancel_stops_the_job_and_the_llm_comes_back(box, tmp_path):
    cancel_midway(box, tmp_path, train_grace="1s")
    story.await_given_back(box)
    receipt = story.last_receipt(box)
    assert receipt["jobs"][0]["stopped_by"] == "disconnect"
    assert [entry["healthy"] for entry in receipt["paused"]] == [True]


def test_a_job_told_to_continue_outlives_the_cancel_and_then_the_llm_comes_back(box, tmp_path):
    cancel_midway(box, tmp_path, train_on_disconnect="continue")
    assert box.out("podman ps --quiet", "alice")
    box.run(["touch", f"/tmp/{tmp_path.name}"], "alice")
    story.await_given_back(box)
    assert story.last_receipt(box)["exit_code"] == 0
