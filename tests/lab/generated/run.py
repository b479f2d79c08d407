# SPDX-License-Identifier: GPL-3.0-or-later
"""`make soak ARGS=--generated`: borrows on hosts that are composed at random. All must answer again, exactly once."""

import argparse
import contextlib
import sys
import threading
import time
import traceback
from collections import Counter, defaultdict

from ..faults import crew
from ..group import Lab
from .launches import LAUNCHES
from .mishaps import MISHAPS
from .oracle import KINDS, Finding
from .plan import draw
from .stage import Stage
from .trial import Trial

COLUMNS = ("borrows", "stopped", "unloaded", "refused", *KINDS)
LEGEND = """\
Each column counts borrows. stopped, unloaded, refused: what the pause did.
Something was down afterwards, and: excused: it was named, and the mishap explains it; named: it was named, and the
mishap does not explain it; lost: nothing named it. false: the host contradicted the product.
From named on, each is a failure."""


def attempt(trial):
    """A trial that raises has failed, and does not end the run."""
    try:
        return trial.run()
    except Exception:
        return [Finding("other", traceback.format_exc(limit=-3))]


def run(stages, plans, say=print, verbose=False):
    """Returns counts by launch, and the failures."""
    table, failures, counting = defaultdict(Counter), [], threading.Lock()

    def one(stage, plan):
        trial, began = Trial(stage, plan), time.monotonic()
        findings = attempt(trial)
        title = f"seed {plan.seed}, borrow {plan.number} ({plan})"
        if wrong := [str(finding) for finding in findings if finding.kind != "excused"]:
            failures.append(f"{title}: {'; '.join(wrong)}")
            say(f"FAILED {failures[-1]}\n{trial.evidence()}")
            stage.discard()
        else:
            if verbose:
                why = [item["why"] for item in trial.facts.pause.get("left", ())] or trial.facts.pause.get("msg")
                say(f"{title}: {trial.outcome} in {time.monotonic() - began:.0f} s. {why or ''}")
            stage.sweep()
        with counting:
            for row in (plan.launch, "all"):
                table[row].update({"borrows", trial.outcome, *(finding.kind for finding in findings)})
            if table["all"]["borrows"] % 50 == 0:
                say(f"{table['all']['borrows']} of {len(plans)} borrows, {len(failures)} failed")

    with contextlib.suppress(KeyboardInterrupt):  # report what has run
        crew.share(stages, plans, one)
    return table, failures


def report(table):
    rows = [row for row in (*LAUNCHES, "all") if row in table]
    lines = [f"{'launch':22}" + "".join(f"{name:>9}" for name in COLUMNS)]
    lines += [f"{row:22}" + "".join(f"{table[row][name]:9}" for name in COLUMNS) for row in rows]
    return "\n".join([*lines, LEGEND])


def main(argv):
    parser = argparse.ArgumentParser(prog="python -m lab.soak --generated", description=__doc__)
    parser.add_argument("--count", type=int, default=500)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--first", type=int, default=1, help="the first borrow's number")
    parser.add_argument("--only", type=int, nargs="+", metavar="NUMBER", help="repeat these borrows")
    parser.add_argument("--launch", choices=LAUNCHES, help="only this one")
    parser.add_argument("--mishap", choices=MISHAPS, help="this one, wherever it applies")
    parser.add_argument("--hosts", type=int, default=4)
    parser.add_argument("--verbose", action="store_true", help="a line for each borrow, with why a server was left")
    options, began = parser.parse_args(argv), time.monotonic()
    sys.stdout.reconfigure(line_buffering=True)
    numbers = options.only or range(options.first, options.first + options.count)
    plans = [draw(options.seed, number, options.launch, options.mishap) for number in numbers]
    with Lab() as lab:
        table, failures = run([Stage(lab) for _count in range(options.hosts)], plans, verbose=options.verbose)
    print("", *failures, report(table), sep="\n")
    done, took = table["all"]["borrows"], time.monotonic() - began
    print(f"Seed {options.seed}: {done} borrows, {len(failures)} failed, in {took:.0f} s.")
    return 1 if failures or done < len(plans) else 0
