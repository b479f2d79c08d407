# SPDX-License-Identifier: GPL-3.0-or-later
"""Whether policy allows one holder to be ended, and if not, why. Pure."""

from __future__ import annotations

import re
from fnmatch import fnmatchcase

from ..._probe.attachments import Container
from ..._probe.model import Holder
from . import ci
from .lineage import AGENTS, DAEMONS, ENGINES, Process, is_supervised, kept, line_of, of_desktop, watcher
from .terms import CONTAINER, Claim, Facts, Policy, Unit, Verdict, uses

# People log in or type through these, so what runs in them is not their work.
_LOGIN_UNITS = r"(sshd?|dropbear|.*getty|gnome-terminal-server|.*konsole.*)([@-].*)?\.service"


def matches(pattern: str, process: Process) -> bool:
    """A pid, port or kind of server; a wildcard for a whole name or command line; or plain text anywhere in them."""
    if pattern.startswith(CONTAINER):
        return False
    if pattern == process.server or pattern in (f"port:{port}" for port in process.ports):
        return True
    if pattern.isdecimal():
        return pattern == str(process.pid)
    texts = (*process.names, process.command)
    return any(fnmatchcase(text, pattern) if re.search(r"[*?]", pattern) else pattern in text for text in texts)


def names(pattern: str, container: Container | None, unit: str | None) -> bool:
    if pattern.startswith(CONTAINER):
        pattern, unit = pattern.removeprefix(CONTAINER), None
    if container and (fnmatchcase(container.name, pattern) or (pattern[11:] and container.id.startswith(pattern))):
        return True
    if container and pattern in (f"port:{port}" for port in container.ports):
        return True
    return bool(unit and (fnmatchcase(unit, pattern) or fnmatchcase(unit, f"{pattern}.service")))


class Rules:
    def __init__(self, facts: Facts, policy: Policy) -> None:
        self.facts, self.policy = facts, policy
        self.chosen = {device.id for device in facts.seen.devices}
        self.lines = {pid: line_of(pid, facts.table) for pid in facts.table}
        self.holders = [holder for holder in facts.seen.holders if holder.identity and holder.pid in facts.table]
        self.elsewhere = [h for h in self.holders if any(uses(h, d) for d in set(h.memory) - self.chosen)]
        self.siblings = {device.id for device in facts.seen.siblings}
        self.abandoned: dict[int, str] = {}  # by the holder's pid: why even a server or a nohup is an orphan
        self.in_live_jobs: set[int] = set()
        for holder in self.holders:
            self.trace(holder)

    def trace(self, holder: Holder) -> None:
        facts, line = self.facts, self.lines[holder.pid]
        own = ci.own_part(line)
        if self.boxed(holder) or is_supervised(own, facts.callers) or self.managed(holder, line, ray=False):
            return
        runs = None if kept(line) and not line[-1].works else ci.runs(line, facts.table, facts.callers)
        if holder.owner.kind == "container" or (runs is False and line[-1].stat.ppid in (0, *facts.table)):
            gone = "its container has gone" if holder.owner.kind == "container" else "its CI job has ended"
            self.lines[holder.pid], self.abandoned[holder.pid] = own, f"an orphan: {gone}"
        elif runs and not line[-1].works and not line[0].half_dead and not self.of_our_job(line):
            self.in_live_jobs.add(holder.pid)

    def of_our_job(self, line: list[Process]) -> bool:
        """A job may clear up after its own earlier steps."""
        return ci.job_in(line) in (self.facts.table[pid].job for pid in self.facts.callers if pid in self.facts.table)

    def attended(self, container: Container | None) -> str | None:
        """Why it stays, if another job that still runs is attached to it."""
        facts = self.facts
        for line in (self.lines[pid] for pid in facts.clients.get(container.id if container else "", ())):
            claim = next((facts.markers[m.marker] for m in line if m.marker and m.marker in facts.markers), None)
            if claim and not claim.ours:
                return f"a job of the lease {claim.name!r} is attached to the container, through {line[0]}"
            job = ci.job_in(line)
            if job and job.id and not self.of_our_job(line) and ci.runs(line, facts.table, facts.callers) is not False:
                return f"a CI job that still runs is attached to the container, through {line[0]}"
        return None

    def boxed(self, holder: Holder) -> bool:
        return holder.owner.kind == "container" and holder.owner.name not in self.facts.defunct

    def judge(self, holder: Holder) -> Verdict:
        """What policy allows, whether or not it is needed."""
        if holder.identity is None or holder.pid not in self.facts.table:
            return Verdict(holder, False, "unmatched", "the driver lists it, but no process here matches it")
        line, owner, policy = self.lines[holder.pid], holder.owner, self.policy
        container = self.facts.containers.get(owner.name or "")
        unit = owner.service

        def spare(reason: str, why: str) -> Verdict:
            claim = self.claim_on(holder, line, container)
            returns = bool(line[0].server or (claim and claim.ours))
            foreign = reason in ("other_user", "not_permitted") and self.facts.uid != 0 and not self.boxed(holder)
            needs_root = foreign and self.orphaned(holder.pid)
            if needs_root:
                why = f"it is another account's, and {self.abandoned.get(holder.pid, 'an orphan')}"
            measures = reason == "lease" and bool(re.search(r" recorder .*/leases/", line[0].command))
            return Verdict(holder, False, reason, why, container, False, returns, needs_root, measures)

        by_name = any(names(pattern, container, unit) for pattern in policy.targets)
        targeted = by_name or any(matches(pattern, line[0]) for pattern in policy.targets)
        if found := self.untouchable(holder, line, container, unit):
            return spare(*found)
        if any(uses(holder, device) for device in self.siblings) and not any(uses(holder, d) for d in self.chosen):
            return spare("sibling", "it works on another instance, which shares this one's memory")
        if found := (not targeted and self.live_work(holder, line)) or self.shared(holder, line):
            return spare(*found)
        whole = self.boxed(holder) and (by_name or not targeted)
        if whole and (pattern := self.protected_inside(container)):
            return spare("protect", f"its container also runs {pattern!r}, which protect has")
        if whole and (why := self.attended(container)):
            return spare("supervised", why)
        if found := self.out_of_scope(holder, container, targeted) or self.beyond_us(holder, container, whole):
            return spare(*found)
        if targeted:
            return Verdict(holder, True, "target", "it matches targets", container, whole)
        if not whole and holder.uid == self.facts.uid and self.orphaned(holder.pid):
            why = "its main thread has exited" if line[0].half_dead else self.abandoned.get(holder.pid, "an orphan")
            return Verdict(holder, True, "orphan", why)
        return Verdict(holder, True, "scope", f"scope is {policy.scope}", container, whole)

    def protected_inside(self, container: Container | None) -> str | None:
        inside = self.facts.container_processes.get(container.id, ()) if container else ()
        return next((pattern for pattern in self.policy.protect if any(matches(pattern, p) for p in inside)), None)

    def orphaned(self, pid: int) -> bool:
        return self.watcher(pid) is None

    def watcher(self, pid: int) -> tuple[str, str] | None:
        if pid in self.abandoned:
            return None
        found = watcher(self.lines[pid], self.facts.table, self.facts.callers)
        return found or (("supervised", "a CI job that still runs started it") if pid in self.in_live_jobs else None)

    def claim_on(self, holder: Holder, line: list[Process], container: Container | None) -> Claim | None:
        for marker in (container.label if container else None, *(member.marker for member in line)):
            if marker and marker in self.facts.markers:
                return self.facts.markers[marker]
        for claim in self.facts.claims:
            there = any(uses(holder, device) or device in holder.opened for device in claim.devices)
            if there and not claim.ours and claim.uid == holder.uid and line[0].stat.started >= claim.since:
                return claim
        return None

    def untouchable(
        self, holder: Holder, line: list[Process], container: Container | None, unit: str | None
    ) -> tuple[str, str] | None:
        for pattern in self.policy.protect:
            if names(pattern, container, unit) or any(matches(pattern, member) for member in line):
                return "protect", f"protect has {pattern!r}"
        if holder.pid in self.facts.callers or holder.pid == 1:
            return "ancestor", "this task runs under it"
        if line[0].called(DAEMONS):
            return "daemon", "it is a driver or monitoring daemon"
        patterns = (pattern for pattern in self.policy.targets if pattern.removeprefix(CONTAINER).strip("*?"))
        named = any(matches(pattern, line[0]) or names(pattern, container, unit) for pattern in patterns)
        if of_desktop(line, bool(holder.memory) and not holder.computes, named):
            return "desktop", "it is part of the desktop"
        if claim := self.claim_on(holder, line, container):
            return "lease", f"it is work of the lease {claim.name!r}"
        return None

    def live_work(self, holder: Holder, line: list[Process]) -> tuple[str, str] | None:
        if line[0].server and holder.pid not in self.abandoned:
            return "llm_server", f"it is an LLM server ({line[0].server}), which llm_pause can bring back"
        return self.managed(holder, line)

    def managed(self, holder: Holder, line: list[Process], ray: bool = True) -> tuple[str, str] | None:
        owner = holder.owner
        if owner.kind == "kubernetes":
            return "kubernetes", f"it is in the pod {owner.name}"
        if owner.kind == "slurm":
            return "slurm", f"it is in the Slurm job {owner.name}"
        ray = ray and not line[0].half_dead and holder.pid not in self.abandoned
        if ray and any(member.called("raylet") for member in line):
            return "ray", "it is live work of Ray"
        name = owner.unit if owner.kind == "container" else owner.name
        if name and not re.fullmatch(_LOGIN_UNITS, name):
            unit = self.facts.units.get((owner.uid, name), Unit(True))
            members = line[:1] if line[0].half_dead else line
            led = self.boxed(holder) or not unit.leaders or any(m.pid in unit.leaders for m in members)
            if unit.active and led:
                parent = f", under {line[1]}" if line[1:] else ""
                return "service", f"it is live work of {name}{parent}"
        return None

    def shared(self, holder: Holder, line: list[Process]) -> tuple[str, str] | None:
        """Ending it would harm work on a device that was not chosen."""
        user = any(uses(holder, device) for device in self.chosen)
        if holder in self.elsewhere:
            return ("spans", "it also uses devices that were not chosen") if user else self.neighbour("it")
        agents = [member for member in line[1:] if self.restarts(member) or member.server in ENGINES]
        for other in self.elsewhere:
            theirs = self.lines[other.pid]
            if not user and (theirs[0] in line or line[0] in theirs):
                return self.neighbour(str(theirs[0]))
            if line[0] in theirs or any(agent in theirs for agent in agents):
                return "spans", f"its job also uses devices that were not chosen, through {theirs[0]}"
        return None

    def restarts(self, launcher: Process) -> bool:
        return launcher.called(AGENTS) or launcher.pid in self.facts.respawners

    @staticmethod
    def neighbour(who: str) -> tuple[str, str]:
        return "neighbour", f"it only has the device open; {who} computes on another"

    def out_of_scope(self, holder: Holder, container: Container | None, targeted: bool) -> tuple[str, str] | None:
        scope, owner = self.policy.scope, holder.owner
        if targeted or scope == "all":
            return None
        if scope == "targets":
            return "not_targeted", "it does not match targets, and scope is targets"
        if self.boxed(holder):
            if owner.uid not in (None, self.facts.uid) or not container:
                return "other_user", "it is in a container that no engine of this account knows"
            return ("container", "it is in a container, and scope is orphans") if scope == "orphans" else None
        if holder.uid != self.facts.uid:
            return "other_user", f"it is another account's, and scope is {scope}"
        return self.watcher(holder.pid) if scope == "orphans" else None

    def beyond_us(self, holder: Holder, container: Container | None, whole: bool) -> tuple[str, str] | None:
        if whole and not container:
            return "not_permitted", "no engine that this account can reach knows its container"
        if not whole and self.facts.uid not in (0, holder.uid):
            return "not_permitted", "this account may not signal it"
        if not holder.confirmed and not (container and self.chosen.intersection(container.devices)):
            return "unconfirmed", "it cannot be checked that this is the process that the driver means"
        return None
