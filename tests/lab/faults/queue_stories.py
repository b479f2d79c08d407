# SPDX-License-Identifier: GPL-3.0-or-later
"""The stories of `make crashes` with runs that the host starts. Each has a part in which the crash happens."""

import contextlib
from collections.abc import Callable
from typing import NamedTuple

from .queued import Queue
from .rig import DEVICES

KIND = "unit"
ONE = DEVICES[KIND][:1]


def submission(queue, crashing):
    with crashing():
        queue.submit("a", ONE, notify=True)


def sleeping(queue, crashing):
    """The starter has a run for tomorrow, and so no reason of its own to look."""
    queue.submit("later", ONE, at="+24h")
    queue.await_rest()
    with crashing():
        queue.submit("a", ONE)
        queue.open_gates("a")
        queue.until(lambda: not queue.has_ticket("a"))
        queue.await_rest()
        queue.cancel("later", run=queue.runs["later"].id)
    if queue.has_ticket("later") and not queue.is_ending("later"):
        queue.cancel("later", all=True)


def start(queue, crashing):
    """And its end, up to its notice and the starter's exit."""
    with crashing():
        queue.submit("a", ONE, notify=True)
        queue.await_job("a")
        queue.await_end()


def hand_over(queue, crashing):
    queue.submit("a", ONE, name="train")
    queue.await_job("a")
    queue.submit("b", ONE, name="train")
    queue.await_rest()
    with crashing():
        queue.open_gates("a")
        queue.await_job("b")
        queue.until(lambda: not queue.has_ticket("a"))


def interruption(queue, crashing):
    queue.submit("a", ONE, resumable=True)
    queue.await_job("a")
    queue.await_rest()
    with crashing():
        if queue.interrupt():
            queue.until(lambda: queue.count("a", "holding") > 1 or not queue.has_ticket("a"))
            queue.await_rest()


def cancellation(queue, crashing):
    """Of a resumable run and the one behind it, by their name."""
    queue.submit("a", ONE, name="train", resumable=True)
    queue.await_job("a")
    queue.submit("b", ONE, name="train")
    queue.await_rest()
    with crashing():
        queue.cancel("a", "b", lease="train")
        queue.await_end()


class QueueStory(NamedTuple):
    name: str
    play: Callable
    roles: tuple[str, ...]  # the processes that crash
    power_cut: bool = False  # or else only that process dies
    kind: str = KIND

    def __str__(self):
        return f"queue, {'power cut' if self.power_cut else 'kill'}, {self.name}"

    def rehearse(self, rig):
        """The trace of that part, with no crash."""
        trace, problems = self._run(rig, "", 0)
        assert not problems and (KIND, "TERM") in rig.events(), f"{self}: {problems}\n{rig.evidence()}"
        if self.play is hand_over:
            assert rig.life_of(KIND) == ["TERM", "start"], f"The pause was not handed over.\n{rig.evidence()}"
        if self.play is interruption:
            assert rig.life_of(KIND) == ["TERM", "start"] * 2, f"The run did not yield.\n{rig.evidence()}"
        # How often the starter looks varies, and each look begins with this question.
        return [label for label in trace if label != "look after systemctl is-system-running"]

    def crash(self, rig, label, occurrence):
        """Whether the crash happened, and the verdict."""
        problems = self._run(rig, label, occurrence)[1]
        return bool(rig.control.crashed), problems

    def _run(self, rig, label, occurrence):
        trace, control = [], rig.control

        @contextlib.contextmanager
        def crashing():
            began = len(rig.trace())
            control.cuts_power = self.power_cut
            rig.crash_at(label, occurrence)
            yield
            trace.extend(rig.trace()[began:])

        def on_tick(queue):
            if control.crashed and control.cuts_power:
                queue.restart(power_cut=True)
            elif control.crashed and label.startswith("runner ") and not (self.power_cut or queue.runs["a"].may_fail):
                queue.runs["a"].may_fail = True
                control.skipped += 30  # for which a start waits for its runner

        return trace, Queue(rig, [KIND], on_tick).verdict(lambda queue: self.play(queue, crashing))


STARTING = ("starter", "look", "worker")
_KILLS = [
    QueueStory("submission", submission, ("gpu_queue",)),
    QueueStory("calls while it sleeps", sleeping, ("gpu_queue", "gpu_lease")),
    QueueStory("start", start, (*STARTING, "runner", "sender")),
    QueueStory("hand-over", hand_over, (*STARTING, "keeper")),
    QueueStory("yield", interruption, (*STARTING, "gpu_yield", "keeper", "runner")),
    QueueStory("cancellation", cancellation, (*STARTING, "gpu_lease", "keeper")),
]
QUEUE_STORIES = [*_KILLS, *(story._replace(power_cut=True) for story in _KILLS)]
