# SPDX-License-Identifier: GPL-3.0-or-later
"""The order of the steps, what a failure means for the others, and the clean-up."""

import contextlib
import signal
import time
import traceback

from . import Fault, NotRun, require
from .product._system.errors import Failure
from .report import Report
from .stage import Stage
from .steps import RECORDING, Steps

# Each step, and the one that must have passed. After each chapter, what it started is ended.
CHAPTERS = (
    {"driver": None, "tools": "driver", "choose": "tools", "read": "choose", "record": "choose"},
    {"serve": "choose", "attribute": "serve", "pause": "serve", "train": "pause", "kill": "train", "restore": "kill"},
    {"hold": "choose", "lend": "hold", "take_back": "lend"},
    {"keep_free": "choose"},
    {"clear": "choose"},
    {"container": "choose"},
    {"usage": "record"},
)
NEEDS = {name: needed for chapter in CHAPTERS for name, needed in chapter.items()}
OPTIONAL = {"container"}
# Of the time limit, this much is kept for the clean-up.
CLEAN_UP_SECONDS = 20
EXIT_STATUS = {"PASSED": 0, "FAILED": 1, "INCOMPLETE": 3}
STOPS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


def tell(options):
    """Returns the exit status."""
    require(options.report.parent.is_dir(), f"There is no folder {options.report.parent} for the report.")
    stage = Stage(options.minutes * 60 - CLEAN_UP_SECONDS)
    report = Report(stage.folder)
    steps, outcomes = Steps(stage, report, options), {}
    wanted = _with_needs(options.only) if options.only else NEEDS
    try:
        for number in STOPS:
            if number == signal.SIGINT or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, _interrupt)
        for chapter in CHAPTERS:
            for name, needed in chapter.items():
                if name in wanted and (needed is None or outcomes.get(needed) == "ok"):
                    outcomes[name] = _step(report, name, getattr(steps, name))
            if steps.sample:
                _between(stage, steps)
        _ignore_stops()
    except KeyboardInterrupt:
        report.add("interrupt", "FAILED", 0, "Interrupted. Cleaning up.")
    stage.deadline = time.monotonic() + 120  # however late it is
    cleaned = _step(report, "clean_up", lambda: _clean_up(stage, steps)) == "ok"
    if missed := [name for name in NEEDS if name not in outcomes]:
        report.add("others", "not run", 0, ", ".join(missed))
    allowed = {name: ("ok", "not run") if name in OPTIONAL and not options.only else ("ok",) for name in wanted}
    sound = cleaned and all(outcomes.get(name) in allowed[name] for name in wanted)
    verdict = "FAILED" if not sound else "INCOMPLETE" if missed else "PASSED"
    report.write(options.report, verdict)
    return EXIT_STATUS[verdict]


def _with_needs(name):
    return [name, *_with_needs(NEEDS[name])] if name else []


def _ignore_stops():
    for number in STOPS:
        signal.signal(number, lambda *_: None)  # children would inherit SIG_IGN


def _interrupt(*_):
    _ignore_stops()
    raise KeyboardInterrupt


def _step(report, name, act):
    began = time.monotonic()
    try:
        outcome, text = "ok", act()
    except NotRun as reason:
        outcome, text = "not run", str(reason)
    except Fault as fault:
        outcome, text = "FAILED", str(fault)
    except Failure as failure:
        outcome, text = "FAILED", f"{failure.reason}: {failure.msg}"
    except Exception:  # the other steps and the clean-up still matter
        outcome, text = "FAILED", traceback.format_exc(-4).strip()
    report.add(name, outcome, time.monotonic() - began, text)
    return outcome


def _between(stage, steps):
    """What does not end here is for the clean-up to report."""
    with contextlib.suppress(Fault):
        stage.tidy(keep=[f"gpu_monitor.{RECORDING}"])
        stage.wait(lambda: steps.used() <= steps.idle + steps.slack, "", 10)
        steps.idle = steps.used()


def _clean_up(stage, steps):
    try:
        stage.remove()
    except Fault as fault:
        raise Fault(f"{fault} The leases are in {stage.state}, and end by themselves.") from None
    finally:
        for engine, image in steps.images:
            engine.remove_labelled(image, 1)
            engine.run("rmi", "--", image)
    return "All that was started has ended, and its files are removed."
