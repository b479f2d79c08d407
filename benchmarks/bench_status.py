# SPDX-License-Identifier: GPL-3.0-or-later
"""What a look at a host with 100 receipts costs beside a ping: status and logs, as playbooks and as commands."""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

from lab import Lab, command
from lab.common import in_cgroup
from lab.plays import module_play

RECEIPTS = 100
# Copies of one real run, each with ids of its own.
COPY = """
import glob, os, sys
(first,) = glob.glob(os.path.expanduser("~/.local/state/gpulease/*/leases/*"))
lease, job = first[-16:], glob.glob(first + "/job-*.log")[0][-16:-4]
for _unused in range(int(sys.argv[1])):
    new_lease, new_job = os.urandom(8).hex(), os.urandom(6).hex()
    renamed = lambda text: text.replace(lease, new_lease).replace(job, new_job)
    os.mkdir(renamed(first), 0o700)
    for path in glob.glob(first + "/*"):
        with open(os.open(renamed(path), os.O_WRONLY | os.O_CREAT, 0o600), "w") as copy:
            copy.write(renamed(open(path).read()))
"""


def playbook(host, play):
    began = time.monotonic()
    run = host.playbook(play, background=True)
    run.process.wait()  # with no timeout, which would poll
    took = time.monotonic() - began
    assert run.rc == 0, run
    return took


def verb(argv, folder):
    began = time.monotonic()
    subprocess.run(argv, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, check=True)
    return time.monotonic() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs = range(parser.parse_args().runs)
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        host, program = lab.add(profile="nvidia-8"), command.install(Path(folder))
        first = host.playbook("train.yml", {"train_command": "seq -f 'step %g loss 0.25' 1000"})
        assert first.rc == 0, first
        host.run(["python3", "-c", COPY, str(RECEIPTS - 1)], "alice")
        where = [host.name, "-i", first.folder / "inventory.json"]
        ways = {"a play of one ping": partial(playbook, host, module_play("ansible.builtin.ping", {}))}
        for name in ("status", "logs"):
            ways[f"the playbook {name}"] = partial(playbook, host, f"gpulease.core.{name}")
        for name in ("ps", "logs"):
            ways[f"gpulease {name}"] = partial(verb, in_cgroup(lab.controller, [program, name, *where]), folder)
        _warm_up, *rounds = [[way() for way in ways.values()] for _unused in [None, *runs]]
        medians = list(map(statistics.median, zip(*rounds)))
        for name, seconds in zip(ways, medians):
            print(f"{name}: {seconds:.2f} s, {seconds / medians[0]:.2f} times the ping")


if __name__ == "__main__":
    main()
