# SPDX-License-Identifier: GPL-3.0-or-later
"""What the watch and the audit cost on a host with 2,000 processes, beside the same code without them.

A third version is the last commit that had neither them nor ownership by structure, and a fifth less code to ship.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from lab import REPO, Lab, wait_until
from lab.llm import await_health, leases, llama

BEFORE = "24d91f2"
TARGET_SECONDS, TARGET_PERCENT = 0.3, 0.5
CROWD = "for n in $(seq {}); do sleep 100000 & done >/dev/null 2>&1"
# Every second a process begins, and ten seconds later it ends.
CHURN = "sh -c 'while sleep 1; do sleep 10 & done'"
SHIPPED_THE_AUDIT = """
test -e $(ls -td ~/.local/state/gpulease/*/code/*/ /var/lib/gpulease/*/code/*/ | head -1)gpulease/_lease/inventory.py
"""
TRAIT = {"command": None, "devices": "", "address": "", "folder": "", "uid": 0, "our_network": True}
# In place of their files, which are then not shipped either.
WITHOUT = {
    "_lease/audit.py": "note_before = waive = conclude = lambda *args: None\n",
    "_lease/vigil.py": "clear_the_way = spare = lambda *args: None\n",
    "_steps/return_signs.py": "class Lookout:\n    worth_a_look = lambda *args: False\n",
    "_steps/returned.py": f"trait_of = lambda pid: {TRAIT}\n",
}
# Nanoseconds on a processor: of each daemon's threads, and of the children that it has waited for.
USED = """
import glob, os, sys
total = 0
for pid in sys.argv[1:]:
    total += sum(int(open(path).read().split()[0]) for path in glob.glob(f"/proc/{pid}/task/*/schedstat"))
    fields = open(f"/proc/{pid}/stat").read().rpartition(") ")[2].split()
    total += (int(fields[13]) + int(fields[14])) * 10**9 // os.sysconf("SC_CLK_TCK")
print(total)
"""


def checkout(commit, folder, replaced=None):
    """The environment in which Ansible uses that commit's collection, with some files replaced."""
    root = folder / "ansible_collections/gpulease/core"
    root.mkdir(parents=True)
    archive = subprocess.run(["git", "-C", REPO, "archive", commit], check=True, stdout=subprocess.PIPE).stdout
    subprocess.run(["tar", "-x", "-C", root], input=archive, check=True)
    for name, text in (replaced or {}).items():
        (root / "plugins/module_utils" / name).write_text(text)
    return {"ANSIBLE_COLLECTIONS_PATH": str(folder)}


def train(host, user, env, **variables):
    """Seconds for a whole play."""
    play = "- {hosts: all, gather_facts: false, roles: [gpulease.core.train]}\n"
    variables = {"train_need": "60G", "train_exclusive": True, **variables}
    began = time.monotonic()
    run = host.playbook(play, variables, user=user, env=env, background=True)
    run.process.wait()  # with no timeout, which would poll
    took = time.monotonic() - began
    assert run.rc == 0, run.output
    return took


def settle(host, user):
    wait_until(lambda: not leases(host, user) and not host.ok("pgrep --full 'gpuleas[e]/.*/code/'"))
    await_health(host, 8080)


def borrow_seconds(host, user, versions, runs):
    times = {name: [] for name in versions}
    for _count in range(runs + 1):  # the first round warms the caches
        for name, env in versions.items():
            times[name].append(train(host, user, env, train_command="true"))
            settle(host, user)
            assert host.ok(SHIPPED_THE_AUDIT, user) == (name == "now"), f"{name} ran the wrong code"
    for name, taken in times.items():
        median, fastest = statistics.median(taken[1:]), min(taken[1:])
        print(f"a borrow as {user}, {name}: median {median:.2f} s, fastest {fastest:.2f} s")
    added = {
        name: statistics.median(now - other for now, other in zip(times["now"][1:], times[name][1:]))
        for name in ("without", "before")
    }
    print(f"the watch and the audit add {added['without']:.2f} s (target: at most {TARGET_SECONDS} s)")
    print(f"all changes since the earlier commit add {added['before']:.2f} s; each is the median of {runs} pairs")


def daemons_percent(host, user, env, seconds):
    """Of one core, by program."""
    train(host, user, env, train_command="sleep 100000", train_wait=False)
    time.sleep(5)  # past their start
    found = {name: host.out(f"pgrep --full '__main__.p[y] {name} '").split() for name in ("loop", "runner", "recorder")}

    def used():
        return {name: int(host.out(["python3", "-", *pids], stdin=USED)) for name, pids in found.items()}

    before, began = used(), time.monotonic()
    time.sleep(seconds)
    after, took = used(), time.monotonic() - began
    host.call("gpu_lease", user=user, state="released", all=True)
    settle(host, user)
    return {name: (after[name] - before[name]) / 1e7 / took for name in found}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=9)
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--processes", type=int, default=2000)
    parser.add_argument("--user", default="alice", choices=["alice", "root"])
    parser.add_argument("--before", default=BEFORE, help="the commit to compare with")
    parser.add_argument("--only", choices=["borrow", "daemons"])
    options = parser.parse_args()
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        versions = {
            "before": checkout(options.before, Path(folder, "before")),
            "without": checkout("HEAD", Path(folder, "without"), WITHOUT),
            "now": checkout("HEAD", Path(folder, "now")),
        }
        host = lab.add(profile="nvidia-1")
        host.unit("llm", llama(8080, "0=50G"), "alice")
        host.run(CROWD.format(options.processes), "alice")
        host.spawn(CHURN, "alice")
        await_health(host, 8080)
        print(f"{host.out('ls -d /proc/[0-9]* | wc -l')} processes, and two new ones a second")
        if options.only != "daemons":
            borrow_seconds(host, options.user, versions, options.runs)
        for name, env in list(versions.items())[1:] if options.only != "borrow" else ():
            shares = daemons_percent(host, options.user, env, options.seconds)
            parts = ", ".join(f"{program.replace('loop', 'keeper')} {share:.2f}" for program, share in shares.items())
            print(f"the daemons, {name}: {sum(shares.values()):.2f}% of a core ({parts}; target: {TARGET_PERCENT})")


if __name__ == "__main__":
    main()
