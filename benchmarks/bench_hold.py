# SPDX-License-Identifier: GPL-3.0-or-later
"""How soon a hold is ready and what it weighs, against `import torch` alone. The vendor's library is simulated."""

from __future__ import annotations

import argparse
import os
import subprocess
import sys
import time
from statistics import median

from lab import Lab
from memory import megabytes, megabytes_on

# From the start of the daemon's process to its last report: the memory is allocated, touched and confirmed.
READY = """
import glob, os, sys, time
started = int(open(f"/proc/{sys.argv[1]}/stat").read().rpartition(") ")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
(status,) = glob.glob("/home/alice/.local/state/gpulease/*/leases/*/hold-*.status")
print(os.stat(status).st_mtime - time.time() + time.clock_gettime(time.CLOCK_BOOTTIME) - started)
"""
PEER = "import torch; print('ready', flush=True); input()"


def holder(host):
    """Seconds and memory of the daemon and its worker together."""
    result = host.module("gpu_hold", size="40GiB")
    assert result["held_bytes"] == 40 << 30, result
    daemon = host.out(["pgrep", "-f", " hold /home/"])
    sizes = megabytes_on(host, daemon, host.out(["pgrep", "-P", daemon]))
    seconds = float(host.out(["python3", "-c", READY, daemon]))
    host.module("gpu_hold", state="released")
    return seconds, *sizes


def peer(python):
    began = time.monotonic()
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([python, "-c", PEER], text=True, **pipes) as child:
        return (time.monotonic() - began, *megabytes(child.pid)) if child.stdout.readline() else None


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument(
        "--torch-python", default=os.environ.get("GPULEASE_TORCH_PYTHON", sys.executable), help="a Python with torch"
    )
    args = parser.parse_args()
    with Lab() as lab:
        host = lab.add(profile="nvidia-1")
        runs = [(holder(host), peer(args.torch_python)) for _count in range(args.runs + 1)][
            1:
        ]  # the first fills caches
    ours = [median(column) for column in zip(*(run[0] for run in runs))]
    print(f"Median of {args.runs}, in turns       seconds       MB   RSS MB   PSS MB")
    print("{:28}{:8.3f} {:8.1f} {:8.1f} {:8.1f}".format("hold, 40 GiB", *ours))
    if not all(run[1] for run in runs):
        print("No peer: give --torch-python a Python that has torch.")
        return
    theirs = [median(column) for column in zip(*(run[1] for run in runs))]
    print("{:28}{:8.3f} {:8.1f} {:8.1f} {:8.1f}".format("import torch (peer)", *theirs))
    print("{:28}{:8.3f} {:8.3f} {:8.3f} {:8.3f}".format("ratio", *(a / b for a, b in zip(ours, theirs))))
    print("{:28}{:8.3f} {:8.3f} {:8.3f} {:8.3f}".format("target", 0.2, 0.1, 0.1, 0.1))


if __name__ == "__main__":
    main()
