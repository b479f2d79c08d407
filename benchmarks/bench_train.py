# SPDX-License-Identifier: GPL-3.0-or-later
"""A whole train.yml beside ten pings and a playbook written by hand: for time, and under faults."""

from __future__ import annotations

import argparse
import contextlib
import statistics
import subprocess
import sys
import time

from lab import REPO, Lab, story, wait_until
from lab.common import CACHE

BY_HAND = REPO / "benchmarks/by_hand.yml"
TARGET = 1.5  # times ten pings, for train.yml with a process
PEER = "ansible==12.0.0"  # the community package, for containers.podman
PINGS = "- hosts: all\n  gather_facts: false\n  tasks:\n" + "    - ansible.builtin.ping:\n" * 10
COUNTING = '#!/bin/sh\necho >>/tmp/calls\nexec python3 "$@"\n'
UNIT = "[Service]\nEnvironment={}\nExecStart={} 8080\n[Install]\nWantedBy=default.target\n"


def peer_environment():
    folder = CACHE / "community"
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--no-compile"]
        subprocess.run([*pip, "--target", folder, PEER], check=True)
    return {"ANSIBLE_COLLECTIONS_PATH": folder}


def job(script, container=True):
    variables = {"train_need": "60G", "train_command": ["sh", "-c", script]}
    return {**variables, "train_image": story.IMAGE, "train_volumes": ["/tmp:/tmp"]} if container else variables


def answers(host, timeout=30):
    with contextlib.suppress(TimeoutError):
        return wait_until(lambda: story.completes(host, 8080), timeout)
    return False


def seconds(host, play, variables=None, **options):
    began = time.monotonic()
    run = host.playbook(play, variables, background=True, **options)
    run.process.wait()  # with no timeout, which would poll
    took = time.monotonic() - began
    assert run.rc == 0, run
    assert answers(host)
    return took


def speed(host, runs):
    plays = {
        "ten pings": (PINGS, None, {}),
        "train.yml, a process": ("train.yml", job("true", container=False), {}),
        "train.yml, a container": ("train.yml", job("true"), {}),
        "by hand, a container": (BY_HAND, job("true"), {"env": peer_environment()}),
    }
    times = {name: [] for name in plays}
    for _count in range(runs + 1):  # the first round warms the caches
        for name, (play, variables, options) in plays.items():
            times[name].append(seconds(host, play, variables, **options))
    pings = statistics.median(times["ten pings"][1:])
    for name, (play, variables, options) in plays.items():
        host.write("/tmp/calls", "", "alice")
        seconds(host, play, variables, interpreter="/tmp/counting", **options)
        median, calls = statistics.median(times[name][1:]), host.read("/tmp/calls").count("\n")
        print(f"{name}: {median:.2f} s, {median / pings:.2f} times ten pings, {calls} remote calls")
    print(f"target: train.yml with a process takes at most {TARGET} times ten pings")


def until_told(host, play, container=True, code=0, **options):
    host.run("rm -f /tmp/go /tmp/began /tmp/ended")
    script = f"touch /tmp/began; until [ -e /tmp/go ]; do sleep 0.02; done; cat /proc/uptime >/tmp/ended; exit {code}"
    run = host.playbook(play, job(script, container), background=True, **options)
    wait_until(lambda: host.exists("/tmp/began"), what=lambda: run.output)
    return run


def restore_delay(host, container):
    until_told(host, "train.yml", container).kill()
    host.run("touch /tmp/go; sleep 2")  # looking sooner would compete for the CPU
    assert answers(host)
    started = int(host.systemctl("show --value --property=InactiveExitTimestampMonotonic llm", "alice")) / 1e6
    wait_until(lambda: not story.leftovers(host))
    return started - float(host.read("/tmp/ended").split()[0])


def survives(host, fault, play, **options):
    run = until_told(host, play, code=int(fault == "job fails"), **options)
    acts = {"Ctrl-C": run.interrupt, "controller killed": run.kill, "SSH dropped": host.cut_ssh, "reboot": host.reboot}
    acts.get(fault, lambda: None)()
    if fault in ("Ctrl-C", "controller killed"):
        run.wait()
    host.run("touch /tmp/go")
    back = answers(host, timeout=15)
    run.kill()
    host.mend_ssh()
    host.systemctl("start llm", "alice")
    assert answers(host)
    wait_until(lambda: not story.leftovers(host))
    return "back" if back else "DOWN"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--only", choices=["speed", "restore", "faults"])
    options = parser.parse_args()
    with Lab() as lab:
        host = lab.add(profile=story.PROFILE)
        host.load_image("busybox", "podman", "alice")
        host.write("/tmp/counting", COUNTING, mode=0o755)
        settings = " ".join(f"{name}={value}" for name, value in story.memory("100G").items())
        host.unit("llm", UNIT.format(settings, story.SERVER), "alice", enable=True)
        assert answers(host)
        if options.only in (None, "speed"):
            speed(host, options.runs)
        for container in (False, True) if options.only in (None, "restore") else ():
            delays = [restore_delay(host, container) for _count in range(options.runs)]
            kind = "container" if container else "process"
            median, worst = statistics.median(delays), max(delays)
            print(f"from a {kind}'s exit to the unit's start: median {median:.2f} s, worst {worst:.2f} s")
        faults = ["job fails", "Ctrl-C", "controller killed", "SSH dropped", "reboot"]
        for fault in faults if options.only in (None, "faults") else ():
            ours, theirs = survives(host, fault, "train.yml"), survives(host, fault, BY_HAND, env=peer_environment())
            print(f"{fault}: the LLM is {ours} with train.yml, and {theirs} by hand")


if __name__ == "__main__":
    main()
