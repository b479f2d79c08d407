# SPDX-License-Identifier: GPL-3.0-or-later
"""What the train role decides about a run on several hosts. Private to this collection."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from ansible.errors import AnsibleConnectionFailure

from ..module_utils._system.errors import Failure
from ._live import Result
from ._watch import Watch, is_running

RUNNING = "running"
WAITING = "waiting"
SUCCEEDED = "succeeded"
FAILED = "failed"
UNREACHABLE = "unreachable"
PEER_FAILED = "peer_failed"

# Ansible acts on these when a task returns them, so a later task must not return them again.
_TOLD_ONCE = ("ansible_facts", "deprecations", "exception", "invocation", "warnings")
_OF_A_WAIT = ("waiting", "waits_for")


def outcome_of(result: Result) -> str:
    """Of a result from gpu_process or gpu_container."""
    if result.get("failed"):
        return FAILED
    return WAITING if result.get("waiting") else RUNNING if result.get("running") else SUCCEEDED


def require_lockstep(strategy: str, hosts: int) -> None:
    """Where each host goes at its own pace, one that is late cannot be told from one that will never come."""
    if hosts > 1 and strategy.endswith(("free", "host_pinned")):
        problem = f"train_distributed needs the hosts in step, which the strategy {strategy} does not keep."
        raise Failure("bad_argument", f"{problem} Use strategy: linear for this play.")


def require_everyone(roll_call: str, answered: Mapping[str, str | None]) -> None:
    """`answered` has each host of the run, with the last roll call that it answered."""
    missing = sorted(host for host, last in answered.items() if last != roll_call)
    if missing:
        problem = "No job was started, because these hosts failed or are not in this batch"
        raise Failure("peer_failed", f"{problem}: {', '.join(missing)}.")


def dropped_out(outcomes: Mapping[str, str | None]) -> list[str]:
    """The hosts that a distributed job has lost. One with no outcome has left the play, or never started its job."""
    return [host for host, outcome in outcomes.items() if outcome not in (RUNNING, SUCCEEDED, PEER_FAILED)]


def take_turn(watch: Watch, deadline: float, lost_peers: Callable[[], list[str]] | None, follow: bool = True) -> Result:
    """What is new about a running job by the deadline. Given `lost_peers`, it is stopped once that names a host."""
    result: Result = {"running": True}
    try:
        if follow and not (lost_peers and lost_peers()):
            result = watch.follow(deadline, lost_peers)
        if is_running(result) and lost_peers and (lost := lost_peers()):
            return _stop(watch, deadline, lost)
    except AnsibleConnectionFailure as error:
        return {"outcome": UNREACHABLE, "reason": "unreachable", "unreachable": True, "msg": str(error)}
    return {**result, "outcome": outcome_of(result)}


def _stop(watch: Watch, deadline: float, lost: list[str]) -> Result:
    result = watch.stop(deadline)
    if result.get("stopped_by") != "request":  # it had ended by itself, or the stop did not get through
        return {**result, "outcome": outcome_of(result)}
    msg = f"The job was stopped, because these hosts failed or became unreachable: {', '.join(lost)}."
    return {**result, "outcome": PEER_FAILED, "reason": "peer_failed", "msg": msg}


def after_turn(job: Result, news: Result) -> Result:
    """The job's result so far. Its task never fails: the role does, once the host is restored."""
    stale = (*_TOLD_ONCE, *(_OF_A_WAIT if news and not news.get("waiting") else ()))
    result = {key: value for key, value in job.items() if key not in stale}
    result["changed"] = False
    result.update(news, failed=False)
    result.pop("exception", None)
    turns = result.pop("turns", 0) + 1
    result.pop("next_turns", None)
    if result["outcome"] in (RUNNING, WAITING):
        result.update(turns=turns, next_turns=next_turns(turns))
    return result


def next_turns(taken: int) -> int:
    """How many turns to queue at once.

    Each batch is included by the one before, and Ansible cannot nest without limit, so batches grow. They grow slowly,
    because what is left of the last one is run through after the job has ended.
    """
    return int((3 * taken) ** (2 / 3))
