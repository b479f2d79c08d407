# SPDX-License-Identifier: GPL-3.0-or-later
"""Paths, and the few helpers that every part of the lab uses."""

import contextlib
import fcntl
import os
import subprocess
import time
from pathlib import Path

HERE = Path(__file__).resolve().parent
REPO = HERE.parent.parent
CACHE = Path(os.environ.get("GPULEASE_LAB_CACHE", "/var/cache/gpulease-lab")).resolve()
LABS = Path("/var/tmp/gpulease-lab")
ROOT = CACHE / "debian"
KEY = CACHE / "key" / "id_ed25519"

# These two have the same path on this machine and in a host.
PYTHON39 = str(CACHE / "python3.9" / "bin" / "python3.9")
RAY = CACHE / "ray"


class LabError(Exception):
    """The lab, or a command in it, failed."""


def call(*argv, **options):
    """Run a command on this machine, and return its output."""
    argv = [str(word) for word in argv]
    done = subprocess.run(argv, check=False, stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    if done.returncode:
        raise LabError(f"{' '.join(argv)} exited {done.returncode}:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def wait_until(condition, timeout=60, what=None, interval=0.05):
    """Return the first true value of condition(). `what` is text, or a function giving text, for the failure."""
    deadline = time.monotonic() + timeout
    while True:
        began = time.monotonic()
        value = condition()
        if value:
            return value
        if began > deadline:
            what = what() if callable(what) else what or getattr(condition, "__qualname__", "a condition")
            raise TimeoutError(f"waited {timeout} s for {what} (last value: {value!r})")
        # A costly condition gets at most half of a core.
        time.sleep(max(interval, min(time.monotonic() - began, 1)))


@contextlib.contextmanager
def locked(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield


def start_time(pid):
    """What tells a live process from a later one with its number; None once it has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except OSError:
        return None
    return None if fields[0] == b"Z" else int(fields[19])


def children(pid):
    found = []
    for path in Path(f"/proc/{pid}/task").glob("*/children"):
        with contextlib.suppress(OSError):
            found += map(int, path.read_text().split())
    return found


def cgroup_root():
    for path in ("/sys/fs/cgroup", "/sys/fs/cgroup/unified"):
        if os.path.exists(f"{path}/cgroup.controllers"):
            return Path(path)
    return None


def in_cgroup(cgroup, argv):
    """A command line that runs argv in that cgroup, under the same pid, with no ignored signals inherited."""
    script = '{ [ -d "$0" ] || mkdir -p "$0"; } && echo $$ >"$0/cgroup.procs" && exec env --default-signal "$@"'
    return ["sh", "-c", script, str(cgroup), *map(str, argv)]


def remove_cgroup(cgroup):
    """Kill everything in a cgroup at once, and remove it."""

    def gone():
        with contextlib.suppress(OSError):
            (cgroup / "cgroup.kill").write_text("1")
            for folder, _unused, _unused in os.walk(cgroup, topdown=False):
                os.rmdir(folder)
        return not cgroup.exists()

    wait_until(gone, what=f"{cgroup} to empty", interval=0.02)


def unavailable():
    """Why this machine cannot run the lab, or None."""
    if os.geteuid() != 0:
        return "the lab needs root"
    if cgroup_root() is None or not os.access(cgroup_root(), os.W_OK):
        return "the lab needs a writable cgroup v2 hierarchy"
    return None
