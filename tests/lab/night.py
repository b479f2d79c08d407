# SPDX-License-Identifier: GPL-3.0-or-later
"""A trainer that is interrupted by its window's end, a yield and a power cut, with nobody following it."""

import json
import time

from . import wait_until

STATE = "/home/alice/.local/state/gpulease"
# A window can close, and open again a little later, if it lasts for the rest of the day.
GAP = 12


def window(closes_in):
    """The lab's hosts are on UTC."""
    closes = time.time() + closes_in
    return "-".join(time.strftime("%H:%M:%S", time.gmtime(at)) for at in (closes + GAP, closes))


def answers(host, port):
    """With a token, and not only to a health check."""
    reply = host.http(f"localhost:{port}/completion", {"prompt": "Once", "n_predict": 1})
    return bool(reply) and "content" in reply.json()


def log(host, run):
    """The longest of its links: a run's log moves from folder to folder."""
    return host.out(f"cat $(ls -S {STATE}/*/*/*/job-{run}.log | head -1) </dev/null", check=False)


def receipts(host):
    """Of the runs that the host has started, by id. The last turn's has the most turns."""
    found = (json.loads(host.read(path)) for path in host.out(f"ls {STATE}/*/leases/*/receipt.json").split())
    return {one["run"]["id"]: one for one in sorted((one for one in found if "run" in one), key=_turns)}


def _turns(receipt):
    return len(receipt["run"]["turns"])


def leftovers(host):
    """Whatever of ours still runs, or would after a reboot."""
    files = f"ls -d {STATE}/*/queue {STATE}/*/leases/*/record.json; find /home/alice/.config -name 'gpulease-*'"
    return host.out(f"{files}; pgrep -af 'gpulease/.*/__main__[.]py'", check=False)


def interrupt_three_times(host, run, port, patience=90):
    """For a run whose window is about to close. Returns its receipt, once nothing is left on the host."""

    def until(condition, what):
        wait_until(condition, patience, lambda: f"{what}:\n{log(host, run)}")

    def resumes(times):
        until(lambda: log(host, run).count("resumed at step") == times, f"resumption {times}")
        assert not answers(host, port)

    until(lambda: "for the end of its window" in log(host, run), "the window's end")
    assert answers(host, port)
    resumes(1)

    yielded = host.call("gpu_yield", duration="1h")
    assert yielded["yielded"] == [run] and answers(host, port), yielded
    host.call("gpu_yield", duration=0)
    resumes(2)

    host.logout("alice")
    host.reboot(power_cut=True)
    until(lambda: not leftovers(host), "the end")
    receipt = receipts(host)[run]
    turns = receipt["run"]["turns"]
    assert [turn["stopped_by"] for turn in turns] == ["window", "yield", "lost", None], log(host, run)
    # The gap after a boot is too short to be sure of catching, but the restore waits for the server's answer.
    assert [[one["healthy"] for one in turn["paused"]] for turn in turns] == [[True]] * 4, turns
    assert [turn["missing"] for turn in turns] == [[]] * 4, turns
    assert receipt["exit_code"] == 0 and answers(host, port)
    return receipt
