# SPDX-License-Identifier: GPL-3.0-or-later
"""`make test`: every check, several at a time, each one's output kept together, and one total at the end."""

import argparse
import contextlib
import os
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from xml.etree import ElementTree

from . import bytecode
from .common import REPO, unavailable

# Lab tests spend part of their time waiting, so it takes three to nearly fill two cores.
WORKERS = 3
# Checks that do not depend on timing run beside them, in the time that they leave. Most kernels share the
# processor between sessions first, so the step's own session is lowered as well.
SPARE_TIME = ["sh", "-c", '{ echo 10 >/proc/self/autogroup; } 2>/dev/null; exec nice "$@"', "sh"]
# The slowest come first, so that the workers end together. A scenario not named here goes before them all.
ORDER = ["pause", "story", "shared", "fleet", "faults", "monitor", "clear", "daily", "hardware", "released", "default"]
# Ends a step that hangs. The longest, sanity, needs up to 13 minutes in spare time, and more on a slow machine.
TIMEOUT = 30 * 60
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
MAKE = ["make", "--no-print-directory"]
# What of tests/local also runs on the oldest and the newest ansible-core. Between them they use every role.
SLICE = "tests/local/test_packaging.py tests/local/test_runner.py tests/local/test_command.py"
SLICE += " tests/local/test_work_folder.py -k 'fleet_playbook or surveys_answers or byte_for_byte or lock_out'"
# tests/local is two steps, so that neither comes near the timeout. These files are about half of it.
DAILY = [f"tests/local/test_{name}.py" for name in ("coming_back", "command", "following", "output", "work_folder")]
# Molecule finds its shared settings by itself only in a git checkout.
MOLECULE = [sys.executable, "-m", "molecule", "--base-config", str(REPO / ".config/molecule/config.yml")]
MOLECULE += ["test", "--no-command-borders", "--no-report", "--scenario-name"]


def count(report):
    """The outcomes in a JUnit report."""
    outcomes = Counter()
    for case in ElementTree.parse(report).iter("testcase") if report.exists() else ():
        tags = {child.tag for child in case}
        outcomes["failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"] += 1
    return outcomes


def summary(outcomes):
    return ", ".join(f"{outcomes[name]} {name}" for name in ("passed", "failed", "skipped"))


class Suite:
    def __init__(self, folder, require_lab):
        self.folder, self.require_lab = folder, require_lab
        self.packed = tempfile.mkdtemp(dir=folder)
        self.results = {}
        self.processes = []
        self.printing = threading.Lock()

    def run(self, name, argv, *, tests=True, required=False, more_env=()):
        """Run one step, and say whether it passed. A step that fails with no failed test counts as one failure."""
        folder, began = Path(tempfile.mkdtemp(dir=self.folder)), time.monotonic()
        report = folder / "junit.xml"
        env = {
            **os.environ,
            "PYTEST_ADDOPTS": f"{os.environ.get('PYTEST_ADDOPTS', '')} --junitxml={shlex.quote(str(report))}",
            "MOLECULE_GLOB": "molecule/*/molecule.yml",
            "NO_COLOR": "1",
            # Without collections/, which Ansible would search there and so hide a broken install.
            "PYTHONPATH": str(REPO / "tests"),
            "GPULEASE_LAB_PACK_IN": self.packed,
            "GPULEASE_LAB_OWNER": str(os.getpid()),
            **dict(more_env),
        }
        with open(folder / "output", "ab") as output:
            streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
            process = subprocess.Popen(argv, cwd=REPO, env=env, start_new_session=True, **streams)
        self.processes.append(process)
        try:
            problem = f"exit status {process.returncode}" if process.wait(TIMEOUT) else None
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            problem = f"killed after {TIMEOUT} s"
        outcomes = count(report)
        if tests and not outcomes:
            problem = problem or "no test ran"
        if required and self.require_lab and outcomes["skipped"]:
            problem = problem or "these tests may not be skipped"
        if problem and not outcomes["failed"]:
            outcomes["failed"] = 1
        verdict = f"FAILED ({problem})" if outcomes["failed"] else "ok"
        counts = f": {summary(outcomes)}" if tests else ""
        line = f"{name}: {verdict} in {time.monotonic() - began:.0f} s{counts}"
        with self.printing:
            print(f"\n==== {name}\n{(folder / 'output').read_text(errors='replace')}---- {line}", flush=True)
            self.results[line] = outcomes
        return not outcomes["failed"]

    def after(self, built, name, argv, **options):
        if built.result():
            self.run(name, argv, **options)

    def submit(self, pool, beside, names):
        """Queue the named scenarios, or everything."""
        found = sorted(path.parent.name for path in REPO.glob("molecule/*/molecule.yml"))
        scenarios = names or sorted(found, key=lambda name: ORDER.index(name) if name in ORDER else -1)
        jobs = []
        # For the plays that ansible-lint and Molecule run themselves.
        hook = str(bytecode.for_this_machine())
        lint = {"PYTHONPATH": hook}
        molecule = {"GPULEASE_LAB_HOOK": hook, "GPULEASE_LAB_PACKED": self.packed}
        if not unavailable():
            jobs.append(pool.submit(self.run, "lab build", [sys.executable, "-m", "lab", "build"], tests=False))
        if not names:
            tools = pool.submit(self.run, "environments", [*MAKE, "environments"], tests=False)
            argv = [*SPARE_TIME, *MAKE, "-k", "linters"]
            jobs += [tools, beside.submit(self.run, "lint", argv, tests=False, more_env=lint)]
            jobs.append(pool.submit(self.run, "tests/unit", [*PYTEST, "tests/unit"]))
            jobs.append(pool.submit(self.run, "tests/flows", [*PYTEST, "-n", "4", "tests/flows"], required=True))
            jobs.append(pool.submit(self.run, "tests/promises", [*PYTEST, "tests/promises"], required=True))
            rest = ["tests/local", *(f"--ignore={path}" for path in DAILY)]
            for name, paths in (("tests/local, daily work", DAILY), ("tests/local, the rest", rest)):
                jobs.append(pool.submit(self.after, tools, name, [*PYTEST, *paths]))
        with_conda = not names and (self.require_lab or shutil.which("micromamba"))
        if with_conda:
            argv = [*SPARE_TIME, *MAKE, "sanity", "ARGS="]
            jobs.append(beside.submit(self.after, tools, "sanity", argv, tests=False))
        for name in scenarios:
            if unavailable():
                # The tests skip themselves, so they are counted.
                argv = [*PYTEST, f"molecule/{name}/tests"]
                jobs.append(pool.submit(self.run, f"scenario {name}", argv, required=True))
            else:
                # Molecule keeps its state there, in one folder for this scenario and one for the default.
                argv = ["env", f"ANSIBLE_HOME={self.folder}/{name}", *MOLECULE, name]
                jobs.append(
                    pool.submit(self.after, jobs[0], f"scenario {name}", argv, required=True, more_env=molecule)
                )
        if with_conda:
            for core in ("oldest", "newest"):
                argv = [*MAKE, "versions", f"CORES={core}", f"ARGS={SLICE}"]
                jobs.append(pool.submit(self.after, tools, f"{core} ansible-core", argv))
        return jobs

    def interrupt(self):
        for process in self.processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGINT)


def main():
    parser = argparse.ArgumentParser(prog="python -m lab.suite", description=__doc__)
    parser.add_argument("scenarios", nargs="*", help="run only these")
    parser.add_argument(
        "--require-lab", action="store_true", help="fail if a test of the lab, a flow or a release is skipped"
    )
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory(prefix="gpulease-test-") as folder,
        ThreadPoolExecutor(WORKERS) as pool,
        ThreadPoolExecutor(1) as beside,
    ):
        suite = Suite(folder, options.require_lab)
        try:
            for job in suite.submit(pool, beside, options.scenarios):
                job.result()
        except KeyboardInterrupt:
            for executor in (pool, beside):
                executor.shutdown(wait=False, cancel_futures=True)
            suite.interrupt()
            return 130
    print("", *suite.results, sep="\n")
    if unavailable():
        print(f"The Molecule scenarios were skipped: {unavailable()}.")
    if not options.scenarios and not shutil.which("micromamba"):
        print("Sanity, and the oldest and the newest ansible-core, were not run: micromamba is not on PATH.")
    total = sum(suite.results.values(), Counter())
    print(summary(total))
    return 1 if total["failed"] else 0


if __name__ == "__main__":
    sys.exit(main())
