# SPDX-License-Identifier: GPL-3.0-or-later
"""`make soak`: many borrows, each struck by a random fault at a random moment. Every service must come back."""

import argparse
import contextlib
import random
import sys
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

from .common import wait_until
from .faults import crew, rounds
from .faults.borrow import NEED, Borrow, job_command
from .faults.mishaps import MISHAPS
from .faults.rig import DEVICES, IDLE_TIMEOUT, KINDS, SECRET, is_job, servers_on
from .generated import run as generated
from .group import Lab

# Of the borrows that go through ansible-playbook, which costs several times the rest of a borrow.
PLAYBOOK_SHARE = {True: 0.12, False: 0.03}  # by whether the fault hits the controller or its connection
# About how many writes and acts a borrow makes, and how many more for each service.
POINTS, POINTS_EACH = 115, 17
COLUMNS = ("borrows", "playbook", "payload", "struck", "paused", "lost", "other")


class Trial:
    """One borrow. The seed and its number fix all but the timing, and which host it runs on."""

    def __init__(self, rig, seed, number, fault=None, playbook=None):
        self.rig, self.random = rig, random.Random(f"{seed}/{number}")
        chance = self.random.random
        (drawn,) = self.random.choices(list(MISHAPS), [mishap.weight for mishap in MISHAPS.values()])
        self.fault = fault or drawn
        self.mishap = MISHAPS[self.fault]
        self.kinds = self.random.sample(KINDS, 1 if chance() < 0.85 else self.random.randint(2, 3))
        if self.fault == "hung engine" and "container" not in self.kinds:
            self.kinds[0] = "container"
        self.playbook = chance() < PLAYBOOK_SHARE[self.mishap.over_ssh] if playbook is None else playbook
        self.leases = 2 if chance() < 0.12 and not self.playbook and not self.mishap.in_job else 1
        self.container_job = chance() < (0.5 if self.fault == "hung engine" else 0.08)
        self.wait = chance() < 0.5
        self.seconds = 600 if self.mishap.in_job else round(self.random.uniform(0.05, 0.4), 2)
        self.moment = self.random.randint(1, self.leases * (POINTS + POINTS_EACH * len(self.kinds)))
        self.play, self.borrows, self.controllers, self.problems = None, [], [], []
        self.struck = self.paused = False
        self.history = []  # the witnesses' events, where a reboot has added its own

    def __str__(self):
        way = "train.yml" if self.playbook else f"{self.leases} lease{'s' * (self.leases > 1)} by payload"
        job = f"{'container' if self.container_job else 'process'} job, {'awaited' if self.wait else 'detached'}"
        return f"{self.fault} at point {self.moment}; {way}; {job}; {self.rig.user}"

    def run(self):
        rig = self.rig
        rig.state_dir, rig.over_ssh = None, self.mishap.over_ssh
        if self.fault == "full disk":
            rig.use_small_disk()
        rig.reset()
        with ThreadPoolExecutor(2) as pool:
            self._begin(pool)
            wait_until(lambda: self._due() or self.over(), 300, rig.evidence, 0.02)
            self.struck = not self.over()
            self.mishap.strike(self)
            for controller in self.controllers:
                controller.result()
        self.problems += rig.verdict(self.kinds, self.container_job)
        self.paused = any(event == "TERM" for _unused, event in self.history or rig.events())
        rig.free_disk()
        return self, self.problems

    def _begin(self, pool):
        devices = [index for kind in self.kinds for index in DEVICES[kind]]
        if self.playbook:
            container = {"image": self.rig.image, "engine": self.rig.engine, "network": "host"}
            settings = {
                **(container if self.container_job else {}),
                "command": job_command(self.seconds),
                "secret_env": {"TOKEN": SECRET},
                "wait": self.wait,
                "devices": devices,
                "need": NEED,
                "servers": servers_on(devices) or [],
                "idle_timeout": IDLE_TIMEOUT,
                "disconnect_timeout": 10,
                "state_dir": self.rig.state_dir or "",
            }
            variables = {f"train_{name}": value for name, value in settings.items()}
            self.play = self.rig.host.playbook("train.yml", variables, user=self.rig.user, background=True)
            self.controllers = [pool.submit(self.play.wait)]
            return
        for number in range(self.leases):
            ours = devices[number :: self.leases]
            self.borrows.append(Borrow(self.rig, f"soak{number}", ours, self.container_job))
        self.controllers = [pool.submit(self._control, borrow) for borrow in self.borrows]

    def _control(self, borrow):
        borrow.acquire()
        borrow.pause()
        borrow.job(self.seconds, release_on_exit=True, state="finished" if self.wait else "started")
        borrow.always()

    def _due(self):
        if self.mishap.in_job:
            return any(map(is_job, self.rig.processes().values()))
        return len(self.rig.trace()) >= self.moment

    def over(self):
        if not all(controller.done() for controller in self.controllers):
            return False
        self.rig.skip_idle_time()
        return not self.rig.open_leases()

    def persist(self, attempt):
        """Until it works, or there is nothing left to strike."""
        wait_until(lambda: attempt() or self.over(), 300, self.rig.evidence)

    def abandon(self):
        """The controller dies: no further call is made, not even `always`."""
        for borrow in self.borrows:
            borrow.abandoned = True
        if self.play:
            with contextlib.suppress(ProcessLookupError):
                self.play.kill()


def run(rigs, trials, say=print):
    """Each trial is the arguments of a Trial. Returns counts by fault, and the failures."""
    table, failures = defaultdict(Counter), []

    def one(rig, arguments):
        trial = Trial(rig, *arguments)
        _unused, problems = crew.guarded(rig, trial.run, broken=None)
        lost = sum(problem.startswith("lost") for problem in problems)
        counts = (1, trial.playbook, not trial.playbook, trial.struck, trial.paused, lost, len(problems) > lost)
        for row in (trial.fault, "all"):
            table[row].update(dict(zip(COLUMNS, map(int, counts))))
        if problems:
            failures.append(f"borrow {arguments[1]} ({trial}): {'; '.join(problems)}")
            say(f"FAILED {failures[-1]}\n{rig.evidence()}")
            trial.abandon()
            rig.rebuild()
        if table["all"]["borrows"] % 50 == 0:
            say(f"{table['all']['borrows']} of {len(trials)} borrows, {len(failures)} failed")

    with contextlib.suppress(KeyboardInterrupt):  # report what has run
        crew.share(rigs, trials, one)
    return table, failures


def report(table):
    lines = [f"{'fault':20}" + "".join(f"{name:>9}" for name in COLUMNS)]
    lines += [f"{row:20}" + "".join(f"{table[row][name]:9}" for name in COLUMNS) for row in (*MISHAPS, "all")]
    legend = "struck: the borrow was under way. paused: a service was stopped. lost: services. other: failed borrows."
    return "\n".join([*lines, legend])


def run_rounds(rigs, trials, say=print):
    """Each trial is the arguments of a Round. Returns what was done, the mishaps that struck, and the failures."""
    did, struck, failures = Counter(), Counter(), []

    def one(rig, arguments):
        trial = rounds.Round(rig, *arguments)
        _unused, problems = crew.guarded(rig, trial.run, broken=None)
        did.update(trial.did, rounds=1, lost=sum(problem.startswith("lost") for problem in problems))
        struck.update(trial.struck)
        if problems:
            failures.append(f"round {arguments[1]} ({trial}): {'; '.join(problems)}")
            say(f"FAILED {failures[-1]}\n{rig.evidence()}")
            rig.rebuild()
        if did["rounds"] % 10 == 0:
            say(f"{did['rounds']} of {len(trials)} rounds, {len(failures)} failed")

    with contextlib.suppress(KeyboardInterrupt):  # report what has run
        crew.share(rigs, trials, one)
    return did, struck, failures


def _soak_queue(trials, options):
    began = time.monotonic()
    with Lab() as lab:
        did, struck, failures = run_rounds(crew.rigs(lab, options.hosts), trials)
    print("", *failures, f"{'mishap':20}{'struck':>9}", sep="\n")
    print(*(f"{name:20}{struck[name]:9}" for name in rounds.MISHAPS), sep="\n")
    print(", ".join(f"{did[name]} {name}" for name in ("runs", "starts", "resumed", "yields", "cancelled")) + ".")
    counts = f"{did['rounds']} rounds, {len(failures)} failed, {did['lost']} services lost"
    print(f"Seed {options.seed}: {counts}, in {time.monotonic() - began:.0f} s.")
    return 1 if failures or did["rounds"] < options.count else 0


def main():
    if "--generated" in sys.argv:
        return generated.main([word for word in sys.argv[1:] if word != "--generated"])
    parser = argparse.ArgumentParser(prog="python -m lab.soak", description=__doc__)
    parser.add_argument("--generated", action="store_true", help="compose the hosts at random; has its own --help")
    queued = "--queue" in sys.argv
    parser.add_argument("--queue", action="store_true", help="rounds of queued runs, yields and cancellations")
    parser.add_argument("--count", type=int, default=200 if queued else 1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=1, help="the first borrow's number, to repeat one that failed")
    parser.add_argument("--fault", choices=rounds.MISHAPS if queued else MISHAPS, help="only this one")
    parser.add_argument("--hosts", type=int, default=4)
    options, began = parser.parse_args(), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    trials = [(options.seed, options.first + number, options.fault) for number in range(options.count)]
    if queued:
        return _soak_queue(trials, options)
    with Lab() as lab:
        table, failures = run(crew.rigs(lab, options.hosts), trials)
    print("", *failures, report(table), sep="\n")
    total, took = table["all"], time.monotonic() - began
    print(f"Seed {options.seed}: {total['borrows']} borrows, {total['lost']} services lost, in {took:.0f} s.")
    return 1 if failures or total["borrows"] < options.count else 0


if __name__ == "__main__":
    sys.exit(main())
