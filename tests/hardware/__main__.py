# SPDX-License-Identifier: GPL-3.0-or-later
"""Try gpulease on this machine's GPU, with real memory. docs/hardware.md has the details."""

import argparse
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from hardware import REPO, Fault, report, story, wheels


def parse():
    parser = argparse.ArgumentParser(prog="python3 tests/hardware", description=__doc__)
    parser.add_argument("command", nargs="?", default="run", choices=["run", "wheels", "replay"])
    parser.add_argument("--report", type=Path, default=REPO / "hardware-report.json", help="to write, or to replay")
    parser.add_argument("--wheels", type=Path, default=REPO / ".wheels", help="their folder")
    run = parser.add_argument_group("run")
    run.add_argument("--device", help="an index, UUID or PCI address; by default the emptiest")
    run.add_argument("--image", help="a local image with python3 and torch, for the container step")
    run.add_argument("--only", choices=story.NEEDS, metavar="STEP", help="one step and those it needs; never a pass")
    run.add_argument("--minutes", type=float, default=5, help="the time limit")
    download = parser.add_argument_group("wheels")
    download.add_argument("--python", default="3.12", help="the version on the GPU machine")
    download.add_argument("--machine", default="x86_64", choices=["x86_64", "aarch64"], help="its processor")
    return parser.parse_args()


def main():
    options = parse()
    if options.command == "wheels":
        size = wheels.download(options.wheels, options.python, options.machine)
        print(f"{size >> 20} MiB of wheels for Python {options.python} on {options.machine} are in {options.wheels}.")
        return 0
    return report.replay(options.report) if options.command == "replay" else story.tell(options)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except Fault as fault:
        sys.exit(str(fault))
