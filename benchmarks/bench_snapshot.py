# SPDX-License-Identifier: GPL-3.0-or-later
"""A full snapshot of 8 devices among 2,000 processes beside `fuser` on one node, and the cost of more descriptors."""

from __future__ import annotations

import io
import tarfile

from lab import REPO, Lab

ROOT = "/tmp/probe"
# Each snapshot is the first of a new process with no bytecode, as in a module call.
SNAPSHOT = f"""
import sys, time
sys.path.insert(0, "{ROOT}")
from module_utils._probe.snapshot import snapshot
began = time.perf_counter()
seen = snapshot()
assert len(seen.devices) == len(seen.holders) == 8 and seen.complete
print(time.perf_counter() - began)
"""
COMPARE = """
import statistics, subprocess, sys, time
def fuser():
    began = time.perf_counter()
    subprocess.run(["fuser", "/dev/nvidia0"], capture_output=True, check=True)
    return time.perf_counter() - began
rounds = [(float(subprocess.check_output([sys.executable, "-B", "-c", sys.argv[1]])), fuser()) for _ in range(9)]
print(*map(statistics.median, zip(*rounds)))
"""
# 20 processes with 1,000 descriptors each. The file's name has no suffix, so that each costs a stat: the worst case.
DESCRIPTORS = """
import os
for _ in range(1000):
    os.set_inheritable(os.open("/etc/passwd", os.O_RDONLY), True)
for _ in range(20):
    if not os.fork():
        os.close(1), os.close(2)
        os.execvp("sleep", ["sleep", "3600"])
"""


def install(host):
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w") as tar:
        for path in (REPO / "plugins/module_utils").rglob("*.py"):
            tar.add(path, path.relative_to(REPO / "plugins"))
    host.run(f"mkdir {ROOT} && tar -C {ROOT} -x", stdin=archive.getvalue())


def main():
    with Lab() as lab:
        host = lab.add(profile="nvidia-8")
        install(host)
        host.run("for n in $(seq 0 7); do simgpu hold $n=10G --detach; done", "alice")
        host.run("for n in $(seq 2000); do sleep 3600 >/dev/null 2>&1 </dev/null & done", "alice")
        times = []
        for more in (0, 20_000, 40_000):
            if more:
                host.run(["python3", "-c", DESCRIPTORS], "alice")
            ours, peer = map(float, host.out(["python3", "-c", COMPARE, SNAPSHOT]).split())
            times.append(ours)
            print(f"{more} more descriptors: snapshot {ours:.3f} s, fuser {peer:.3f} s, {ours / peer:.2f} times fuser")
        print(f"the first 20,000 cost {times[1] - times[0]:.3f} s, and the next {times[2] - times[1]:.3f} s")


if __name__ == "__main__":
    main()
