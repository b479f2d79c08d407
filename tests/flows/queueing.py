# SPDX-License-Identifier: GPL-3.0-or-later
"""What the tests of waiting runs share. A job `NAME` runs until `finish(host, NAME)`, and saves on SIGTERM."""

import json
import os
import signal
import time

from .host import alive, pids_with, wait_until

JOB = """
trap 'date +%s.%N >>$0.saved; exit 0' TERM
echo "$0 $GPULEASE_RUN $GPULEASE_RESTARTS" >>starts
echo "$0 starts"
until [ -s $0.go ]; do sleep 0.02; done
exit $(cat $0.go)
"""


def options(job, *, need="60G", devices=0, job_options=None, acquire=None, pause=None, **more):
    """As the train role gives them. The run's name is the job's, unless `lease` says otherwise."""
    return {
        "lease": job,
        "devices": devices,
        "acquire": {"need": need or "unknown", "record": False, **(acquire or {})},
        "pause": {"need": need, **(pause or {})},
        "job": {"command": ["sh", "-c", JOB, job], "grace": 5, **(job_options or {})},
        **more,
    }


def submit(host, job, *, queue=True, state="submitted", **more):
    return host.call("queue", queue=queue, state=state, **options(job, **more))


def begin(host, job, **more):
    """Returns the run's id, once its job has begun."""
    run = submit(host, job, **more)["job_id"]
    await_start(host, job)
    return run


def starts(host):
    """The job's name, its run's id and its count of restarts, for each start."""
    path = host.folder / "starts"
    return [tuple(line.split()) for line in path.read_text().splitlines()] if path.exists() else []


def order(host):
    return [start[0] for start in starts(host)]


def await_start(host, job, times=1):
    wait_until(lambda: order(host).count(job) >= times, lambda: f"the start of {job}:\n{status(host)['summary']}")


def finish(host, job, exit_code=0):
    (host.folder / f"{job}.go").write_text(str(exit_code))


def status(host):
    return host.call("info")


def waits_for(host, run):
    return next(one["waits_for"] for one in status(host)["queue"] if one["job_id"] == run)


def ending(host, run):
    """Waits for it, and gives the result of gpu_run_info."""
    wait_until(lambda: not ticket_folder(host, run), lambda: f"the end of {run}:\n{status(host)['summary']}")
    return host.call("run", run=run)


def ticket_folder(host, run):
    return next(host.state_dir.glob(f"*/queue/{run}"), None)


def edit_ticket(host, run, **fields):
    """Nobody may be writing it. The starter reads it at its next look."""
    path = ticket_folder(host, run) / "ticket.json"
    path.write_text(json.dumps({**json.loads(path.read_text()), **fields}))


def stored_pid(host, pattern):
    """Of the `identity` in a lock or status file."""
    (path,) = host.state_dir.glob(pattern)
    return json.loads(path.read_text())["identity"][1]


def freeze_starter(host):
    """Returns its pid, once no look at the queue is under way."""
    pid = stored_pid(host, "*/queue/starter.lock")
    os.kill(pid, signal.SIGSTOP)
    wait_until(lambda: pids_with("starter") == [pid] and not pids_with("dispatch"), "the end of the starter's look")
    return pid


def await_nothing_left(host):
    wait_until(lambda: not list(host.state_dir.glob("*/queue")), lambda: status(host)["summary"])
    wait_until(lambda: not any(map(alive, pids_with("-I", "-S"))), "every daemon to exit")
    assert host.open_leases() == []


def clock_time(seconds_from_now):
    return time.strftime("%H:%M:%S", time.localtime(time.time() + seconds_from_now))
