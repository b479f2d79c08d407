# SPDX-License-Identifier: GPL-3.0-or-later
"""What queued runs cost in time and memory, beside task-spooler on the same host. That frees and restores nothing."""

from __future__ import annotations

import argparse
import shutil
import sys
import time
from pathlib import Path
from statistics import median

from lab import Lab, night, wait_until
from lab.llm import await_health, held, llama
from memory import megabytes_on

PORT = 8080
NEED = {"need": "60GiB"}
NOW = "date +%s.%N"
# It lasts long enough for the last run's receipt to be written.
JOB = ["sh", "-c", f"{NOW} >>times; until [ -e go ]; do sleep 0.1; done; sleep 3; {NOW} >>times"]


def submit(host, name, command=JOB, **options):
    result = host.call(
        "gpu_queue", lease=name, queue=True, acquire=NEED, pause=NEED, job={"command": command}, **options
    )
    assert not result.get("failed"), result


def times(host, count):
    """From the file that the jobs write. Waiting on the host would take the processor from what is timed."""
    path = "/home/alice/times"

    def logs():
        return f"{count} times:\n" + host.out(f"tail {path} {night.STATE}/*/*/*/job-*.log", check=False)

    wait_until(lambda: host.exists(path) and len(host.read(path).split()) >= count, 10 * count, logs, interval=5)
    found = [float(word) for word in host.read(path).split()]
    host.run(["rm", "-f", path, "/home/alice/go"])
    return found


def gaps(host, enqueue, runs):
    """From each job's last line to the next one's first."""
    for number in range(runs + 2):
        enqueue(number)
    host.write("go", "", "alice")
    stamps = times(host, 2 * (runs + 2))
    return [start - end for end, start in zip(stamps[1::2], stamps[2::2])][1:]  # the first fills caches


def after_a_pause(host):
    """From the end of the server's stop, which its unit notes."""
    host.run("rm -f /home/alice/times")
    submit(host, "paused", ["sh", "-c", f"{NOW} >>times"], at="+2s")
    stopped, started = times(host, 2)
    wait_until(lambda: not night.leftovers(host))
    return started - stopped


def after_a_colleague(host):
    """From the exit of a job that had the memory. Nothing needs to be paused."""
    colleague = host.spawn("simgpu hold 0=60G", "carol")
    wait_until(lambda: held(host))
    submit(host, "next", ["sh", "-c", f"{NOW} >>times"])
    time.sleep(2)
    exited = float(host.out(f"kill {colleague.pid}; {NOW}"))
    (started,) = times(host, 1)
    wait_until(lambda: not night.leftovers(host))
    return started - exited


def cost(host, pid, seconds):
    """Megabytes, and the share of a core that it and its children take."""

    def used():
        own = int(host.read(f"/proc/{pid}/schedstat").split()[0]) / 1e9
        return own + sum(map(int, host.read(f"/proc/{pid}/stat").rpartition(") ")[2].split()[13:15])) / 100

    time.sleep(3)
    before, began = used(), time.monotonic()
    time.sleep(seconds)
    return megabytes_on(host, pid)[0], (used() - before) / (time.monotonic() - began) * 100


def waiting_costs(host, seconds):
    found, queued = {}, 0
    for count in (1, 100):
        for number in range(queued, count):
            submit(host, f"later{number}", at="+9h")
        queued = count
        found[f"{count} for a start time"] = cost(host, starter(host), seconds)
    host.call("gpu_lease", state="released", all=True)
    wait_until(lambda: not night.leftovers(host))
    host.spawn("simgpu hold 0=60G", "carol")
    wait_until(lambda: held(host))
    for number in range(10):
        submit(host, f"behind{number}")
    found["10 for a colleague's memory"] = cost(host, starter(host), seconds)
    host.call("gpu_lease", state="released", all=True)
    return found


def starter(host):
    return host.out(["pgrep", "-f", "__main__.py starter"])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--seconds", type=int, default=60, help="for each cost of waiting; 0 leaves them out")
    args = parser.parse_args()
    peer = shutil.which("tsp") or sys.exit("The peer is missing: install task-spooler.")
    with Lab() as lab:
        host = lab.add(profile="nvidia-1")
        host.write("/usr/local/bin/tsp", Path(peer).read_bytes(), mode=0o755)
        unit = f"[Service]\nExecStart=/usr/bin/{llama(PORT, '0=60G')}\n"
        host.unit("llm", unit + "ExecStopPost=sh -c 'if [ -e noting ]; then date +%%s.%%N >>times; fi'\n", "alice")
        await_health(host, PORT)

        def spool(*words):
            host.run(["sh", "-c", 'tsp "$@" >/dev/null 2>&1', "sh", *words], "alice", cwd="/home/alice")

        theirs = gaps(host, lambda _number: spool(*JOB), args.runs)
        ours = gaps(host, lambda number: submit(host, f"run{number}"), args.runs)
        wait_until(lambda: not night.leftovers(host))
        host.write("noting", "", "alice")
        paused = [after_a_pause(host) for _count in range(args.runs)]
        host.run("rm /home/alice/noting")
        host.systemctl("stop llm", "alice")
        freed = [after_a_colleague(host) for _count in range(args.runs)]

        print(f"Median of {args.runs}                         seconds    worst   target  times tsp")
        for what, found, target in (
            ("task-spooler, exit to next start", theirs, "-"),
            ("exit to next start", ours, 1),
            ("server stopped to start", paused, 0.5),
            ("colleague's exit to start", freed, 0.5),
        ):
            print(f"{what:34}{median(found):9.3f}{max(found):9.3f}{target:>9}{median(found) / median(theirs):11.0f}")
        if args.seconds:
            spool("sleep", "86400")
            spool("true")
            costs = {"task-spooler's server": cost(host, host.out("pgrep -o -x tsp"), args.seconds)}
            print("\nWaiting (targets: 15 MB, 0.1%)         MB  % of a core")
            for what, (size, share) in {**costs, **waiting_costs(host, args.seconds)}.items():
                print(f"{what:34}{size:8.1f}{share:11.4f}")


if __name__ == "__main__":
    main()
