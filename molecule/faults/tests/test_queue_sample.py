# SPDX-License-Identifier: GPL-3.0-or-later
"""A few fixed points of the queue's stories in `make crashes`, which also run it under systemd and through a boot."""

from lab.faults import crew
from lab.faults.queue_stories import QUEUE_STORIES

STORIES = {str(story): story for story in QUEUE_STORIES}
POINTS = [
    # The next lease is open, and has not yet copied the pause.
    ("queue, power cut, hand-over", "worker rename job-*.log", 1),
    # The job has started, and nobody has heard of that.
    ("queue, kill, start", "worker after systemd-run --unit=gpulease-job-*.service", 1),
    ("queue, kill, yield", "gpu_yield after TERM", 1),
    ("queue, kill, cancellation", "gpu_lease rename receipt.json.new", 1),
]


def test_no_service_is_lost_and_each_run_starts_once_and_has_a_receipt(rigs):
    def trial(rig, point):
        story, label, occurrence = point
        crashed, problems = crew.guarded(rig, lambda: STORIES[story].crash(rig, label, occurrence), broken=True)
        if problems:
            problems.append(rig.evidence())
            rig.rebuild()
        return crashed, problems

    assert dict(zip(POINTS, crew.share(rigs, POINTS, trial))) == dict.fromkeys(POINTS, (True, []))
