# SPDX-License-Identifier: GPL-3.0-or-later
"""The soak's faults. Each strikes a running trial, and returns once it is over."""

import time
from collections.abc import Callable
from typing import NamedTuple

from ..common import wait_until
from .rig import PORTS, is_job, is_module

YEAR = 365 * 86400


class Mishap(NamedTuple):
    strike: Callable
    weight: int
    over_ssh: bool = False  # it hits the connection or the controller
    in_job: bool = False  # it waits for the job, and ends it


def _daemon(entry):
    return lambda argv: argv[4:5] == [entry] and "/code/" in argv[3]


def kill_controller(trial):
    trial.abandon()


def kill_module(trial):
    """The controller lives, and runs `always`."""
    trial.persist(lambda: trial.rig.kill(is_module))


def kill_keeper(trial):
    for _count in range(trial.random.randint(1, 3)):
        trial.persist(lambda: trial.rig.kill(_daemon("loop")))


def kill_job(trial):
    trial.rig.kill(is_job)


def kill_runner(trial):
    trial.rig.kill(_daemon("runner"))


def drop_ssh(trial):
    trial.rig.host.cut_ssh()
    time.sleep(trial.random.uniform(0, 2))
    trial.rig.host.mend_ssh()


def log_out(trial):
    trial.abandon()
    trial.rig.host.logout(trial.rig.user)


def _down(events):
    return {name for name, event in dict(events).items() if event == "TERM"}


def _restart(trial, power_cut):
    """What was paused must return. What was running is its owner's to start again, as after any reboot."""
    rig = trial.rig
    trial.abandon()
    before, long_job = rig.events(), trial.mishap.in_job
    rig.host.power_cut() if power_cut else rig.host.power_off()
    if power_cut:
        before = rig.events()
    # One that was back just before the shutdown ended it was not paused any more. Beside a job, none can be.
    back = set() if long_job else {name for name, event in rig.events()[len(before) :] if event == "start"}
    trial.problems += [f"disturbed: {name}" for name in dict(before) if name not in trial.kinds]
    trial.history = [*before, ("host", "off")]
    rig.call.forget()
    only_acquiring = all(line.startswith("gpu_lease ") for line in rig.trace())
    rig.host.boot()
    if only_acquiring:
        # Nothing was taken yet, and there may be no boot trigger. The empty record is the next call's to remove.
        trial.problems += [f"disturbed: {name}" for name in _down(before) if power_cut]
        rig.call("gpu_lease", state="released", all=True)
    rig.await_quiet()
    rig.start(set(rig.silent()) - (_down(before) - back))
    trial.kinds = list(PORTS)


def fill_disk(trial):
    """It stays full until the verdict."""
    while True:
        trial.rig.fill_disk()
        if trial.over():
            return
        time.sleep(0.1)


def _outage(trial, timeout):
    """Mostly short; sometimes for longer than the product waits."""
    time.sleep(timeout + 2 if trial.random.random() < 0.1 else trial.random.uniform(0.2, 2))


def hang_probe(trial):
    how = trial.random.choice(["hang", "stuck"])
    trial.rig.host.run(f"simgpu fault {how}")
    _outage(trial, 121)  # what a host with eight NVIDIA cards allows
    trial.rig.host.run(f"simgpu fault {how} off; simgpu unstick")


def hang_engine(trial):
    trial.rig.control.engine_hangs = 1
    _outage(trial, 30)
    trial.rig.control.engine_hangs = 0


def shift_clock(trial):
    trial.rig.control.clock_shift = trial.random.choice([-1, 1]) * trial.random.choice([60, 3600, 86400, 10 * YEAR])
    wait_until(trial.over, 300, trial.rig.evidence, 0.2)


MISHAPS = {
    "controller killed": Mishap(kill_controller, 10, over_ssh=True),
    "module killed": Mishap(kill_module, 8),
    "keeper killed": Mishap(kill_keeper, 12),
    "job killed": Mishap(kill_job, 8, in_job=True),
    "job's runner killed": Mishap(kill_runner, 6, in_job=True),
    "SSH dropped": Mishap(drop_ssh, 8, over_ssh=True),
    "logout": Mishap(log_out, 6, over_ssh=True),
    "reboot": Mishap(lambda trial: _restart(trial, False), 2),
    "reboot in the job": Mishap(lambda trial: _restart(trial, False), 2, in_job=True),
    "power cut": Mishap(lambda trial: _restart(trial, True), 4),
    "full disk": Mishap(fill_disk, 12),
    "hung probe": Mishap(hang_probe, 8),
    "hung engine": Mishap(hang_engine, 6),
    "clock jump": Mishap(shift_clock, 8),
}
