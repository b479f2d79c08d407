# SPDX-License-Identifier: GPL-3.0-or-later
"""How soon a clear returns after its last holder exits, and what a play that clears one orphan costs beside a ping."""

from __future__ import annotations

import argparse
import statistics
import time

from lab import Lab, wait_until
from lab.plays import module_play

# Stands in for the interpreter, to note when the module's process has ended.
TIMED = '#!/bin/sh\npython3 "$@"\nstatus=$?\ndate +%s.%N >/tmp/returned\nexit $status\n'
WATCH = """
import os, select, sys, time
holder = os.pidfd_open(int(sys.argv[1]))
print("watching", flush=True)
select.select([holder], [], [])
print(time.time())
"""


def latency(host):
    pid = host.out("simgpu hold 0=40G --term-delay 1 --detach", "alice")
    watcher = host.spawn(["python3", "-c", WATCH, pid])
    wait_until(watcher.output)
    result = host.module("gpu_vram_clear", play={"interpreter": "/tmp/timed"})
    assert [entry["pid"] for entry in result["cleared"]] == [int(pid)], result
    return float(host.read("/tmp/returned")) - float(watcher.output().split()[1])


def seconds(host, play):
    began = time.monotonic()
    run = host.playbook(play, background=True)
    run.process.wait()  # with no timeout, which would poll
    took = time.monotonic() - began
    assert run.rc == 0, run
    return took


def clearing(host, play):
    pid = host.out("simgpu hold 0=40G --detach", "alice")
    took = seconds(host, play)
    assert not host.alive(pid)
    return took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    runs = range(parser.parse_args().runs)
    with Lab() as lab:
        host = lab.add(profile="nvidia-8")
        host.write("/tmp/timed", TIMED, mode=0o755)
        delays = [latency(host) for _unused in runs]
        print(f"return after the last exit: median {statistics.median(delays):.3f} s, worst {max(delays):.3f} s")
        ping, module = module_play("ansible.builtin.ping", {}), module_play("gpulease.core.gpu_vram_clear", {})
        rounds = [
            (seconds(host, ping), clearing(host, module), clearing(host, "gpulease.core.clear")) for _unused in runs
        ]
        peer, task, playbook = map(statistics.median, zip(*rounds))
        print(f"a play of one ping: {peer:.2f} s")
        print(f"a play that clears one orphan: {task:.2f} s, {task / peer:.2f} times the ping")
        print(f"the playbook clear: {playbook:.2f} s, {playbook / peer:.2f} times the ping")


if __name__ == "__main__":
    main()
