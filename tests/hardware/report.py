# SPDX-License-Identifier: GPL-3.0-or-later
"""The report: what is printed, what is written, and its replay."""

import contextlib
import json
import os
import platform
import re
import socket
import time

from . import REPO, Fault, readings, require
from .product._record.code import VERSION
from .product._system import files, processes, systemd

FORMAT = 1


def show(text):
    with contextlib.suppress(OSError):  # the terminal may have gone, and the clean-up must go on
        print(text, flush=True)


class Report:
    def __init__(self, private_folder):
        self.began, self.steps, self.readings = time.monotonic(), [], []
        self.versions = {
            "gpulease": ".".join(map(str, VERSION)),
            "commit": _commit(),
            "python": platform.python_version(),
            "kernel": f"{platform.release()} {platform.machine()}",
            "systemd": systemd.booted(),
            "root": os.geteuid() == 0,
        }
        user = processes.user_name(os.geteuid())
        folders = {str(private_folder): "TMP", str(REPO): "CHECKOUT", os.path.expanduser("~"): "HOME"}
        self._private = {**folders, socket.gethostname(): "HOST", **({} if user == "root" else {user: "USER"})}

    def anonymous(self, text):
        for name, mask in self._private.items():
            if len(name) > 1:
                text = re.sub(rf"(?<![\w.]){re.escape(name)}(?!\w)", mask, text)
        return text

    def add(self, name, outcome, seconds, text):
        show(f"{outcome:8}{name:11}{seconds:5.1f}s  " + text.replace("\n", "\n" + " " * 8))
        self.steps.append(
            {"name": name, "outcome": outcome, "seconds": round(seconds, 1), "text": self.anonymous(text)}
        )

    def write(self, path, verdict):
        seconds = round(time.monotonic() - self.began, 1)
        head = {"format": FORMAT, "verdict": verdict, "seconds": seconds, "versions": self.versions}
        head["machine"] = readings.machine(with_tools=not self.readings)
        path.write_text(json.dumps({**head, "steps": self.steps, "readings": self.readings}, indent=1) + "\n")
        show(f"\n{verdict} in {seconds:.0f}s. The report is {path}")


def _commit():
    """Without git, which the machine may lack."""
    head = files.read_text(f"{REPO}/.git/HEAD") or ""
    return (files.read_text(f"{REPO}/.git/{head[5:]}") if head.startswith("ref: ") else head) or None


def replay(path):
    """Give a report's raw readings to today's parsers, and compare. Returns the exit status."""
    try:
        report = json.loads(path.read_text())
        require(report["format"] == FORMAT, f"{path} has format {report['format']}, and this code reads {FORMAT}.")
        require(report["readings"], f"{path} has no readings: the run ended before it took any.")
        found = [(reading, readings.disagreements(reading)) for reading in report["readings"]]
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise Fault(f"{path} cannot be replayed: {error!r}") from None
    for reading, problems in found:
        what = f"{len(reading['devices'])} of {reading['vendor']}'s devices, beside {reading['tool']['name']}"
        show(f"{'FAILED' if problems else 'ok':8}{reading['when']}: {what}" + "".join(f"\n  {p}" for p in problems))
    return int(any(problems for _reading, problems in found))
