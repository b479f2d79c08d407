# SPDX-License-Identifier: GPL-3.0-or-later
"""`make crashes`: SIGKILL the real code at every write and every act of a story, and judge the host after each."""

import argparse
import itertools
import random
import sys
import time
from collections import Counter
from typing import NamedTuple

from ..common import wait_until
from ..group import Lab
from . import crew
from .borrow import Borrow
from .queue_stories import QUEUE_STORIES, QueueStory
from .rig import DEVICES, KINDS, PATIENCE

TRIES = 2
MODULES = ("gpu_lease", "llm_pause", "gpu_process", "gpu_container", "gpu_hold")
DAEMONS = ("keeper", "runner", "shim", "hold")


class Story(NamedTuple):
    kind: str
    leases: int
    released_by: str  # `module` or `keeper`, which is also the side that crashes
    hold: bool = False

    @property
    def name(self):
        return self.kind + " with a hold" * self.hold

    @property
    def container_job(self):
        return self.kind == "container" and self.leases == 1

    @property
    def roles(self):
        return MODULES if self.released_by == "module" else DAEMONS

    def __str__(self):
        return f"{self.name}, {self.leases} lease{'s' * (self.leases > 1)}, in the {self.released_by}"

    def rehearse(self, rig):
        """The trace of a run with no crash."""
        rig.reset()
        self.play(rig)
        wait_until(lambda: (self.hold and rig.skip_idle_time()) or not rig.busy(), PATIENCE, rig.evidence)
        problems = rig.verdict([self.kind], self.container_job)
        assert not problems and (self.kind, "TERM") in rig.events(), f"{self}: {problems}\n{rig.evidence()}"
        return rig.trace()

    def crash(self, rig, label, occurrence):
        """Whether the crash happened, and the verdict."""
        rig.reset()
        rig.crash_at(label, occurrence)
        self.play(rig)
        problems = rig.verdict([self.kind], self.container_job)
        return bool(rig.control.crashed), problems

    def play(self, rig):
        devices, by_keeper = DEVICES[self.kind], self.released_by == "keeper"
        if self.leases == 1:
            borrow = Borrow(rig, "one", devices, self.container_job)
            borrow.acquire()
            borrow.pause()
            if self.hold:
                borrow.hold()
            borrow.job(release_on_exit=by_keeper)
            if not by_keeper:
                borrow.release()
            return
        # Two controllers: one goes on when the other has crashed.
        borrows = [Borrow(rig, name, [device]) for name, device in zip(("one", "two"), devices)]
        for borrow in borrows:
            borrow.acquire(record=False)
            borrow.pause()
        for borrow in borrows:
            if by_keeper:
                borrow.job(release_on_exit=True)
            else:
                borrow.release()


class Point(NamedTuple):
    story: Story | QueueStory
    label: str
    occurrence: int

    def __str__(self):
        return f"{self.story}: {self.label} #{self.occurrence}"


STORIES = [Story(*parts) for parts in itertools.product(KINDS, (1, 2), ("module", "keeper"))]
STORIES += [Story("unit", 1, side, hold=True) for side in ("module", "keeper")]


def discover(rig, story):
    """The points of a run with no crash, so a new write in the product becomes a new point by itself."""
    trace = story.rehearse(rig)
    if any(".draft" in label for label in trace):  # a host's first borrow also copies the code
        return discover(rig, story)
    counts = Counter(label for label in trace if label.split()[0] in story.roles)
    return [Point(story, label, number) for label, count in counts.items() for number in range(1, count + 1)]


def attempt(rig, point):
    """Whether the crash happened, and the verdict. Where a module and the keeper race, a run can miss a point."""
    for _count in range(TRIES):
        crashed, problems = point.story.crash(rig, point.label, point.occurrence)
        if problems or crashed:
            break
    return crashed, problems


def run(rigs, stories=STORIES, each=None, seed=0, only="", say=print):
    """Crash at every point of the stories, or at `each` of each. Returns a tally, and the failures."""
    tally, failures, points = Counter(), [], []
    for story, found in zip(stories, crew.share(rigs, stories, discover)):
        found = [point for point in found if only in str(point)]
        tally["found"] += len(found)
        tally[story, "found"] = len(found)
        points += random.Random(seed).sample(found, min(each, len(found))) if each else found
    random.Random(seed).shuffle(points)
    say(f"{len(points)} of {tally['found']} points to try")

    def trial(rig, point):
        crashed, problems = crew.guarded(rig, lambda: attempt(rig, point), broken=True)
        tally["crashed" if crashed else "missed"] += 1
        tally[point.story] += crashed
        if problems:
            failures.append(f"{point} ({rig.user}): {'; '.join(problems)}")
            say(f"FAILED {failures[-1]}\n{rig.evidence()}")
            rig.rebuild()
        elif not crashed:
            say(f"missed {point}")
        if (done := tally["crashed"] + tally["missed"]) % 100 == 0:
            say(f"{done} of {len(points)} points, {len(failures)} failed")

    try:
        crew.share(rigs, points, trial)
    except KeyboardInterrupt:  # report what has run
        failures.append("The run was interrupted.")
    return tally, failures


def main():
    parser = argparse.ArgumentParser(prog="python -m lab.faults.crashes", description=__doc__)
    parser.add_argument("--each", type=int, help="only this many points of each story")
    parser.add_argument("--only", default="", help="only the points whose names contain this")
    parser.add_argument("--kind", choices=KINDS, help="only this service's stories")
    parser.add_argument("--story", default="", help="only the stories whose names contain this, such as queue")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--hosts", type=int, default=4)
    options, began = parser.parse_args(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    stories = [story for story in (*STORIES, *QUEUE_STORIES) if options.kind in (None, story.kind)]
    stories = [story for story in stories if options.story in str(story)]
    with Lab() as lab:
        tally, failures = run(crew.rigs(lab, options.hosts), stories, options.each, options.seed, options.only)
    print(f"\n{'story':44} {'points':>8} {'crashes':>8}")
    for story in stories:
        print(f"{story!s:44} {tally[story, 'found']:8} {tally[story]:8}")
    print(*failures, sep="\n")
    counts = f"{tally['found']} points found, {tally['crashed']} crashes, {tally['missed']} points not reached again"
    print(f"{counts}, {len(failures)} failed, in {time.monotonic() - began:.0f} s.")
    return 1 if failures or not tally["crashed"] else 0


if __name__ == "__main__":
    sys.exit(main())
