# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_run_info: one run, its log, and how its host was given back. It starts and stops nothing."""

from __future__ import annotations

from contextlib import suppress

from .._lease import policy
from .._record import daemons, joblog, jobs, runs, views, whole_log, work
from .._record.lease import Lease, load
from .._record.runs import Run
from .._record.store import Store
from .._record.tokens import LeaseRef
from .._system import clock, files
from .._system.errors import Failure, bad_argument
from .._system.text import listed, printable
from . import options
from .call import Call, Options

OPTIONS: Options = {
    "lease": {"type": "str"},
    "run": {"type": "raw"},
    "collect": {"type": "bool", "default": False},
    "log": {"type": "bool", "default": False},
    "lines": {"type": "raw"},
    "dest": {"type": "str"},
    "log_rest": {"type": "raw"},
}
# One call waits this long for a restore, and the action plugin calls again.
_ROUND = 10.0


def run(call: Call) -> None:
    store, lines = Store.locate(call.params["state_dir"]), _lines(call.params["lines"])
    chosen = _choose(call, store)
    about = jobs.about(chosen.folder, chosen.job_id)
    call.result.update(chosen.view(), fetch=about.get("fetch", []), receipt=None)
    call.result["log_tail"] = joblog.tail(chosen.state["log_path"])
    if call.params["log"] or call.params["dest"]:
        rest = [whole_log.Span(*span) for span in call.params["log_rest"] or []]
        call.result["log_piece"] = whole_log.piece(chosen.state["log_path"], rest, lines)
    if chosen.is_waiting:
        call.summary.append(views.job_line(chosen.state))
    elif chosen.state["running"]:
        call.summary.append(views.job_line(chosen.state))
        # Whoever follows it next must find its runner.
        clock.wait_for(lambda: "started_time" in jobs.status(chosen.folder, chosen.job_id), daemons.START_TIMEOUT)
    elif call.params["collect"] and not call.check_mode:
        _collect(call, store, chosen)
    else:
        _describe_end(call, store, chosen, _lease_of(chosen))


def _lines(value: object) -> int | None:
    if options.blank(value):
        return None
    if not str(value).strip().isdecimal() or not int(str(value)):
        raise bad_argument("lines", f"{value!r} is not a number of lines. Give 1 or more, or leave it out for all.")
    return int(str(value))


def _choose(call: Call, store: Store) -> Run:
    params = call.params
    name = None if options.blank(params["lease"]) or params["token"] else options.name(params["lease"], "lease")
    beginning = None if options.blank(params["run"]) else options.text(params["run"], "run").strip()
    known = [one for one in runs.of(store) if not params["token"] or LeaseRef("", params["token"]).means(one.folder)]
    chosen = runs.choose(known, name, beginning)
    what = f"the setup of {chosen.name}" if chosen.is_setup else chosen.name
    which = "" if beginning or chosen.state["running"] else ", the next" if chosen.is_waiting else ", the latest"
    when = f", started {chosen.state.get('started_at')}" if chosen.state.get("started_at") else ""
    command = f": {printable(' '.join(text.split()), 200)}" if (text := chosen.state.get("command")) else "."
    notes = [f"Run {chosen.job_id} ({what}{which}){when}{command}"]
    if not beginning:
        if others := [one for one in known if one.state["running"] and one is not chosen and name in (None, one.name)]:
            notes.append(f"Also running: {listed(f'{one.job_id} ({one.name})' for one in others)}.")
        if not chosen.state["running"] and not chosen.is_waiting:
            pending = [one for one in store.leases() if name in (None, one.name) and _awaits_its_job(one)]
            notes += [f"The lease {one.name} is open for a later run, whose job has not started." for one in pending]
    call.result["chosen"] = "\n".join(notes)
    return chosen


def _awaits_its_job(lease: Lease) -> bool:
    return lease.record["job_key"] is not None and not lease.jobs and not lease.closing


def _lease_of(chosen: Run) -> Lease | None:
    return load(chosen.folder)


def _collect(call: Call, store: Store, chosen: Run) -> None:
    """Wait for the host's restore, and note that someone has been told how the run ended."""

    def settled() -> bool:
        lease = _lease_of(chosen)
        return lease is None or not _has_more_to_do(lease, chosen) or any("error" in step for step in lease.steps)

    call.result["restoring"] = False  # for the action plugin, which takes it out
    is_settled = clock.wait_for(settled, _ROUND)
    # A keeper that was killed is started again within moments, or not until a call changes something.
    is_tended = is_settled or clock.wait_for(lambda: daemons.running(chosen.folder, "keeper") or settled(), 3)
    lease = _lease_of(chosen)
    if lease and not is_settled and is_tended:
        call.result["restoring"] = True
        call.summary.append(f"Waiting for the host to give back {_owed(lease) or 'the devices'}.")
        return
    _mark_seen(chosen)
    _describe_end(call, store, chosen, lease)
    if lease and (stuck := [step for step in lease.steps if "error" in step]):
        problems = "\n".join(f"{step['label']}: {step['error']}" for step in stuck)
        pending = [{"name": step["label"], "kind": step["kind"], "error": step["error"]} for step in stuck]
        advice = "Mend the cause and run the restore playbook, or give up on one with restore_forget=<its name>."
        raise Failure("restore_failed", f"Not given back:\n{problems}\n{advice}", pending=pending)
    if lease and not is_settled and lease.pauses and policy.reason_to_release(lease):
        advice = "The lease's keeper is not running. Run the restore playbook."
        raise Failure("restore_failed", f"Not given back: {_owed(lease)}. {advice}")


def _owed(lease: Lease) -> str:
    return listed(step["label"] for step in lease.pauses)


def _has_more_to_do(lease: Lease, chosen: Run) -> bool:
    return bool(policy.reason_to_release(lease)) or any(step["id"] == chosen.job_id for step in lease.jobs)


def _mark_seen(chosen: Run) -> None:
    if not jobs.collected(chosen.folder, chosen.job_id):
        with suppress(OSError), files.keeping_time(chosen.folder):
            jobs.collect(chosen.folder, chosen.job_id)


def _describe_end(call: Call, store: Store, chosen: Run, lease: Lease | None) -> None:
    receipt = None
    try:
        receipt = None if lease else store.receipt(chosen.folder)
    except Failure as failure:  # the job's own files still say how it ended
        call.warnings.append(failure.msg)
    call.result["receipt"] = receipt
    if chosen.outcome == "failed":
        lines = [views.job_line(chosen.state), *(f"| {line}" for line in call.result["log_tail"])]
        call.result["failure"] = {
            "reason": "setup_failed" if chosen.is_setup else jobs.reason_of(chosen.state),
            "msg": "\n".join(lines),
        }
    if chosen.is_setup:
        call.summary.append(views.job_line(chosen.state))
        if chosen.outcome == "succeeded":
            call.summary.append("That was the setup. The job starts only if the playbook that began it still runs.")
    elif receipt:
        call.summary += views.receipt_lines(receipt, chosen.state)
        call.warnings += views.missing_lines(receipt.get("missing", []))
    else:
        call.summary.append(views.job_line(chosen.state))
        if lease:
            call.summary += views.staying_lines(lease, [step for step in lease.work if work.is_alive(lease, step)])
