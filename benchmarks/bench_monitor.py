# SPDX-License-Identifier: GPL-3.0-or-later
"""What the keeper and the recorder cost for 8 simulated devices at 1 s, and how long a report takes."""

from __future__ import annotations

import argparse
import tempfile
import time
from pathlib import Path

from ansible_collections.gpulease.core.plugins.module_utils._steps.recorder import MAX_BYTES
from ansible_collections.gpulease.core.plugins.module_utils._usage import reading, summary
from ansible_collections.gpulease.core.plugins.module_utils._usage.rows import HEADER, line
from ansible_collections.gpulease.core.plugins.plugin_utils._report import render
from lab import Lab, wait_until
from lab.browser import Browser
from lab.made_up_usage import borrow_events, rows, run_of
from memory import megabytes_on

# The peer: the loop that one would write with NVIDIA's own binding.
PEER = """
import time, pynvml as n
n.nvmlInit()
cards = [n.nvmlDeviceGetHandleByIndex(i) for i in range(n.nvmlDeviceGetCount())]
while True:
    for c in cards:
        print(time.time(), n.nvmlDeviceGetUtilizationRates(c).gpu, n.nvmlDeviceGetMemoryInfo(c).used,
              n.nvmlDeviceGetPowerUsage(c), n.nvmlDeviceGetTemperature(c, 0), flush=True)
    time.sleep(1)
"""


def cpu_seconds(host, pid):
    return int(host.read(f"/proc/{pid}/schedstat").split()[0]) / 1e9


def daemons(seconds):
    with Lab() as lab:
        host = lab.add(profile="nvidia-8")
        path = host.module("gpu_monitor")["path"]
        pids = {
            name: host.out(["pgrep", "-f", f" {entry} /home/"])
            for name, entry in (("keeper", "loop"), ("recorder", "recorder"))
        }
        peer = host.spawn(["python3", "-c", PEER], "alice", env={"PYTHONPATH": "/opt/lab/sim-build/python"})
        wait_until(lambda: peer.output().count("\n") > 8)
        pids["pynvml loop (peer)"] = peer.pid
        before, began = {name: cpu_seconds(host, pid) for name, pid in pids.items()}, time.monotonic()
        time.sleep(seconds)
        elapsed = time.monotonic() - began
        costs = {
            name: [*megabytes_on(host, pid), 100 * (cpu_seconds(host, pid) - before[name]) / elapsed]
            for name, pid in pids.items()
        }
        both = megabytes_on(host, pids["keeper"], pids["recorder"])
        assert host.read(path).count("\n") > 8 * seconds * 0.9, "the recorder was not sampling"
    costs["keeper + recorder"] = [*both, costs["keeper"][-1] + costs["recorder"][-1]]
    print(f"{'':20} {'MB':>7} {'RSS MB':>7} {'PSS MB':>7} {'% of a core':>12}    (target for both: 25 MB, 0.5%)")
    for name, (together, rss, pss, cpu) in costs.items():
        print(f"{name:20} {together:7.1f} {rss:7.1f} {pss:7.1f} {cpu:12.3f}")
    ratios = (ours / theirs for ours, theirs in zip(costs["recorder"], costs["pynvml loop (peer)"]))
    print("{:20} {:6.2f}x {:6.2f}x {:6.2f}x {:11.2f}x".format("recorder / peer", *ratios))


def timed(what, function):
    began = time.monotonic()
    value = function()
    print(f"{what}: {time.monotonic() - began:.2f} s")
    return value


def show(page):
    with Browser() as browser:
        browser.open(page)
        browser.wait_for("""!!document.querySelector('canvas[height="8"]')""")
        browser.screenshot()


def report(folder):
    path, page = folder / "usage.csv", folder / "report.html"
    with open(path, "w") as file:
        file.write(HEADER)
        file.writelines(map(line, rows("gpu1", 8, 86400, 5)))
    size = f"{path.stat().st_size / 2**20:.0f} MiB (the limit is {MAX_BYTES >> 20})"
    timed(f"Summarising a file of {size}", lambda: summary.of_file(path, borrow_events(86400)))
    run = run_of("gpu1", reading.read(path), borrow_events(86400))
    for hosts in (1, 100):
        results = {f"gpu{n}": {"runs": [{**run, "usage_path": str(n)}]} for n in range(hosts)}
        page.write_text(timed(f"Writing a day's report for {hosts} x 8 devices", lambda: render(results, "Usage")))  # noqa: B023
        what = f"Starting Chromium and showing its {page.stat().st_size / 1e6:.1f} MB"
        timed(what, lambda: show(page))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=60, help="how long to watch the daemons")
    daemons(parser.parse_args().seconds)
    with tempfile.TemporaryDirectory() as scratch:
        report(Path(scratch))
