# SPDX-License-Identifier: GPL-3.0-or-later
"""A systemd unit, stopped together with its dependants and whatever would activate it."""

from __future__ import annotations

import os
from contextlib import suppress

from .._record.lease import Lease
from .._record.record_types import Return
from .._record.step_types import UnitStep
from .._system import census, clock, processes
from .._system.errors import Failure
from .._system.systemd import Manager, lingers
from .._system.text import listed
from . import arrival, ending, serving, transient, unit_graph

_DOWN = ("inactive", "failed")
_LONGEST_STOP = 600.0
# One restart can be the memory that had not drained yet. A second is a loop.
_MOST_RESTARTS = 2


def stop(step: UnitStep) -> None:
    manager, names = Manager(step["uid"]), [*step["triggers"], *step["units"]]
    # An LLM server can sit on TERM, and has nothing to save. Any other unit gets the time that it asks for.
    impatient = bool(step["servers"]) and all(memo["kind"] for memo in step["servers"])
    output = manager.systemctl("stop", "--", *names, timeout=max(1, step["grace"]) if impatient else _LONGEST_STOP)
    if output.code is None and impatient:
        manager.systemctl("kill", "--signal=KILL", "--", step["unit"])
        output = manager.systemctl("stop", "--", *names, timeout=_LONGEST_STOP)
    if not output.ok and (left := [f["Id"] for f in unit_graph.show(manager, names) if f["ActiveState"] not in _DOWN]):
        raise Failure("blocked", f"systemd did not stop {listed(left)}: {output.complaint}")
    # KillMode=process leaves the workers, and no KillMode reaches into a container.
    if survivors := ending.end(serving.identities(step), step["grace"]):
        raise Failure("unkillable", f"{step['unit']} has stopped, but pid {survivors[0].pid} still runs.")
    ending.finish_removal(arrival.homes(step))


def finish_pause(lease: Lease, step: UnitStep) -> None:
    if lease.same_boot and not _logged_out(step["uid"]):
        (now,) = unit_graph.show(Manager(step["uid"]), [step["unit"]])
        if now["InvocationID"] == step["invocation"] or not unit_graph.running(now):
            with suppress(Failure):  # what cannot be stopped must still get its dependants back
                stop(step)


def bring_back(lease: Lease, step: UnitStep) -> Return:
    if _logged_out(step["uid"]):
        lease.note(f"{step['label']} was not started: its user has logged out, which would have ended it too.")
        return {"healthy": False}
    began, complaint = clock.now(), None
    if step["triggers"]:
        complaint = _start(lease, step, step["triggers"], [])
    if step["units"]:
        complaint = _start(lease, step, step["units"], step["only_with"] or []) or complaint
    try:
        seen = arrival.await_all(lease, step, _Watcher(step, complaint).look, began)
    except serving.Late as late:
        # A restart of ours would cut off whatever else it serves, at every try.
        advice = f"The unit is still active. See: {_tool('journalctl', step)} -u {step['unit']}"
        restart = f"{_tool('systemctl', step)} restart {step['unit']}"
        raise Failure(late.reason, f"{late.msg} {advice}. Once the cause is mended: {restart}") from None
    _verify(lease, step, complaint)
    return seen


def _start(lease: Lease, step: UnitStep, names: list[str], needs: list[str]) -> str | None:
    """Returns systemd's complaint, if it had one. Starting what runs already does nothing."""
    manager = Manager(step["uid"])
    if any(name in step["transient"] for name in names):
        for facts in unit_graph.show(manager, names):
            if facts["LoadState"] == "not-found" and facts["Id"] in step["transient"]:
                transient.recreate(lease, manager, facts["Id"], step["transient"][facts["Id"]])
    alone = ["--job-mode=ignore-requirements"] if step["only_with"] is not None and lease.same_boot else []
    arguments = ["start", *alone, "--", *needs, *names]
    output = manager.systemctl(*arguments, timeout=step["health_timeout"])
    if output.code:  # a few borrows in a row can reach the unit's start limit
        serving.require_owed(lease, step)
        manager.systemctl("reset-failed", "--", *names)
        output = manager.systemctl(*arguments, timeout=step["health_timeout"])
    return None if output.ok else output.complaint


def _verify(lease: Lease, step: UnitStep, complaint: str | None) -> None:
    names = [name for name in (*step["triggers"], *step["units"]) if name != step["unit"] or not step["servers"]]
    for facts in unit_graph.show(Manager(step["uid"]), names):
        if unit_graph.running(facts) or (facts["Type"], facts["ActiveState"]) == ("oneshot", "inactive"):
            continue
        served = unit_graph.show(Manager(step["uid"]), unit_graph.related(facts, "Triggers"))
        if not facts["Id"].endswith(".socket") or not any(map(unit_graph.running, served)):
            raise Failure("restore_failed", f"{facts['Id']} did not start: {complaint or facts['ActiveState']}")
        lease.note(f"{facts['Id']} cannot start while its service runs, which was started without it meanwhile.")


def _tool(name: str, step: UnitStep) -> str:
    return name if step["uid"] is None else f"{name} --user"


def _logged_out(uid: int | None) -> bool:
    if uid in (None, os.geteuid()) or lingers(processes.user_name(uid or 0)):
        return False
    return Manager().show(f"user@{uid}.service", "ActiveState")["ActiveState"] in _DOWN


def _in_control_group(group: str) -> set[int]:
    return {pid for below in census.groups_in_use(group) for pid in census.members(below)}


class _Watcher:
    """The unit's processes while it starts. systemd is asked again only now and then, or when the main one ends."""

    def __init__(self, step: UnitStep, complaint: str | None) -> None:
        self.step, self.complaint = step, complaint
        self.facts: dict[str, str] = {}
        self.main: processes.Identity | None = None
        self.asked = 0.0
        self.first_restart: int | None = None

    def look(self) -> serving.ServiceProcesses:
        if clock.now() > self.asked + 0.5 or (self.main and not processes.alive(self.main)):
            self._ask()
        pids = _in_control_group(self.facts["ControlGroup"]) if self.facts["ControlGroup"] else set()
        if self.main:
            pids.add(self.main.pid)
        return serving.ServiceProcesses(processes.family(pids))

    def _ask(self) -> None:
        (self.facts,) = unit_graph.show(Manager(self.step["uid"]), [self.step["unit"]])
        self.asked, self.main = clock.now(), processes.identify(int(self.facts["MainPID"] or 0))
        restarts = int(self.facts["NRestarts"] or 0)
        self.first_restart = restarts if self.first_restart is None else self.first_restart
        looping = restarts - self.first_restart >= _MOST_RESTARTS
        if looping or self.facts["ActiveState"] in _DOWN:
            what = "keeps exiting" if looping else f"is {self.facts['ActiveState']} after its start"
            advice = self.complaint or f"See: {_tool('journalctl', self.step)} -u {self.step['unit']}"
            raise Failure("restore_failed", f"It {what}. {advice}")
