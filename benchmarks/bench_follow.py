# SPDX-License-Identifier: GPL-3.0-or-later
"""What following a job costs, controller and host together, and how late its lines are shown.

CPU time comes from the cgroups of the controller and of the lab host, so other load on this machine does not count.
It includes the job itself, its runner, the keeper and the usage recorder.
"""

from __future__ import annotations

import argparse
import contextlib
import re
import statistics
import tempfile
import time
from collections import Counter
from pathlib import Path

from lab import Lab, awx, story, wait_until
from lab.common import in_cgroup

TARGET_CORES, TARGET_DELAY = 0.1, 1.5
PASSWORD = "lab-password"
WARM_UP = 4
JOB = """\
import os, sys, time
print("begun")
number = 0
while not os.path.exists("/tmp/stop"):
    time.sleep(1)
    number += 1
    if sys.argv[1] == "chatty":
        print("line", number, time.time(), "end")
"""
# The peer: Ansible's own way to wait for a job, at about the same pace. It shows no lines at all.
ASYNC = """
- hosts: all
  gather_facts: false
  tasks:
    - {ansible.builtin.command: python3 /tmp/job.py silent, async: 600, poll: 2}
"""
# The floor: Ansible waits for one task, and nothing is polled.
ONE_TASK = ASYNC.replace(", async: 600, poll: 2", "")
SUDO = {"ansible_user": "bob", "ansible_become": True}
SUDO_PASSWORD = {**SUDO, "ansible_user": "carol", "ansible_become_password": PASSWORD}
CASES = {
    "chatty": {},
    "silent": {"job": "silent"},
    "become": {"variables": SUDO},
    "become-password": {"variables": SUDO_PASSWORD},
    "runner": {"runner": True},
    "runner-become-password": {"runner": True, "variables": SUDO_PASSWORD},
    "no-config": {"config": False},
    "no-config-silent": {"config": False, "job": "silent"},
    "no-config-become-password": {"config": False, "variables": SUDO_PASSWORD},
    "peer-async": {"playbook": ASYNC},
    "peer-one-task": {"playbook": ONE_TASK},
    "peer-one-task-no-config": {"playbook": ONE_TASK, "config": False},
}


def prepare(host):
    host.write("/tmp/job.py", JOB, mode=0o644)
    host.write("/etc/sudoers.d/bench", "bob ALL=(ALL) NOPASSWD: ALL\ncarol ALL=(ALL) ALL\n", mode=0o440)
    host.run("chpasswd", stdin=f"carol:{PASSWORD}\n")


@contextlib.contextmanager
def started(host, folder, job="chatty", variables=None, runner=False, config=True, playbook="train.yml"):
    lab = host.lab
    variables = {"train_command": f"python3 -u /tmp/job.py {job}", "train_need": "1GiB", **(variables or {})}
    host.run("rm -f /tmp/stop")
    host.logout()  # so that the SSH master starts again, in the controller's cgroup
    if runner:
        run = awx.Job(folder, playbook, lab.inventory(), variables, lambda argv: in_cgroup(lab.controller, argv))
    else:
        (folder / "empty.cfg").touch()
        defaults = {"ANSIBLE_CONFIG": folder / "empty.cfg", "ANSIBLE_COLLECTIONS_PATH": "collections"}
        run = host.playbook(playbook, variables, background=True, env={} if config else defaults)
    job_runs = "pgrep --full '^python3.* /tmp/job.py'"
    wait_until(lambda: run.process.poll() is not None or host.ok(job_runs), 120, lambda: run.output)
    assert run.process.poll() is None, run
    time.sleep(WARM_UP)
    yield run
    host.run("touch /tmp/stop")
    assert run.wait().process.returncode == 0, run
    wait_until(lambda: not host.ok("pgrep --full 'gpuleas[e]/.*/code/'"), what="the keeper to leave")


def cgroup_seconds(cgroup):
    return int(re.search(r"usage_usec (\d+)", (cgroup / "cpu.stat").read_text())[1]) / 1e6


def process_seconds(pid):
    """All of its threads, without its children."""
    return sum(int(path.read_text().split()[0]) for path in Path(f"/proc/{pid}/task").glob("*/schedstat")) / 1e9


def main_process(lab):
    """Workers have the same command line, and are younger."""
    found = []
    for pid in (lab.controller / "cgroup.procs").read_text().split():
        with contextlib.suppress(OSError):
            if b"ansible-playbook" in Path(f"/proc/{pid}/cmdline").read_bytes():
                started_at = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19])
                found.append((started_at, pid))
    return min(found)[1]


def spent(host, pid):
    controller, main = cgroup_seconds(host.lab.controller), process_seconds(pid)
    return Counter(main=main, rest=controller - main, host=cgroup_seconds(host.cgroup))


def lines_in(run):
    return re.findall(r"\] line (\d+) (\S+) end", run.output)


def measure(host, run, seconds):
    """Cores by part, and the delay of each line that was shown meanwhile."""
    pid = main_process(host.lab)
    seen, delays = len(lines_in(run)), []
    before, began = spent(host, pid), time.monotonic()
    while time.monotonic() < began + seconds:
        time.sleep(0.05)
        new = lines_in(run)[seen:]
        seen += len(new)
        delays += [time.time() - float(printed) for _unused, printed in new]
    used, took = spent(host, pid) - before, time.monotonic() - began
    return {part: used[part] / took for part in before}, delays


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=f"of {', '.join(CASES)}")
    parser.add_argument("--seconds", type=float, default=30)
    options = parser.parse_args()
    print(f"Target: {TARGET_CORES} of a core in all, and a median delay of {TARGET_DELAY} s.")
    print("main: Ansible's main process. rest: its worker, ssh and ansible-runner. host: all that runs there.")
    print(f"{'':26} {'cores':>6} {'main':>6} {'rest':>6} {'host':>6} {'median s':>9} {'worst s':>8}")
    with Lab() as lab:
        host = lab.add(profile=story.PROFILE)
        prepare(host)
        for name in options.cases:
            with tempfile.TemporaryDirectory() as folder:
                with started(host, Path(folder), **CASES[name]) as run:
                    cores, delays = measure(host, run, options.seconds)
                numbers = [int(number) for number, _unused in lines_in(run)]
            assert numbers == list(range(1, len(numbers) + 1)), f"lines were lost or doubled: {numbers}"
            row = f"{name:26} {sum(cores.values()):6.3f} " + " ".join(f"{share:6.3f}" for share in cores.values())
            if delays:
                row += f" {statistics.median(delays):9.2f} {max(delays):8.2f}"
            print(row, flush=True)


if __name__ == "__main__":
    main()
