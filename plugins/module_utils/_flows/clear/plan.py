# SPDX-License-Identifier: GPL-3.0-or-later
"""Who is ended and who is spared. Pure: the rules say who may be, and this says who must be."""

from __future__ import annotations

from collections.abc import Sequence

from ..._probe.attachments import Container, exclusive
from ..._probe.model import Holder
from .ci import job_in, own_part
from .lineage import ENGINES, Process, is_supervised, kept
from .rules import Rules, names
from .terms import CONTAINER, Facts, Gauge, Policy, Verdict, gauge, uses


def plan(facts: Facts, policy: Policy) -> list[Verdict]:
    """A verdict for each holder of the chosen devices, and for what must go with them or stands in the way."""
    planner = _Planner(facts, policy)
    pools = planner.chosen | planner.siblings
    holders = [h for h in facts.seen.holders if h.opened & pools or any(h.memory.get(d, 0) != 0 for d in pools)]
    verdicts = planner.keep_containers_whole([planner.judge(holder) for holder in holders])
    gauges = [gauge(device, verdicts, policy, facts.seen) for device in facts.seen.devices]
    verdicts = planner.keep_to_evidence(verdicts, [found for found in gauges if found.short])
    kin = planner.kin(verdicts)
    verdicts = [verdict for verdict in verdicts if not (verdict.holder and verdict.holder.pid in kin)]
    return [*kin.values(), *verdicts, *planner.idle_containers(verdicts)]


def keep_reasons(verdicts: list[Verdict], earlier: list[Verdict]) -> list[Verdict]:
    """Once a device is clear, nobody on it is needed. Why a holder was spared while it mattered says more."""
    spared = {v.holder.identity: v for v in earlier if v.holder and v.reason in ("no_memory", "only_open")}
    found = []
    for verdict in verdicts:
        if verdict.reason == "not_needed" and verdict.holder and (first := spared.get(verdict.holder.identity)):
            verdict = verdict._replace(reason=first.reason, why=first.why)
        found.append(verdict)
    return found


class _Planner(Rules):
    def keep_containers_whole(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Stopping a container ends everything in it, so whatever is spared there spares it."""
        keepers = {v.container.id: v for v in verdicts if v.container and not v.end and v.reason != "neighbour"}
        for other in self.elsewhere:
            why = "it uses devices that were not chosen"
            keepers.setdefault(other.owner.name or "", Verdict(other, False, "spans", why))
        found = []
        for verdict in verdicts:
            if verdict.whole and verdict.container and (keeper := keepers.get(verdict.container.id)) and keeper.holder:
                why = f"its container also runs pid {keeper.holder.pid}: {keeper.why}"
                verdict = verdict._replace(end=False, whole=False, reason=keeper.reason, why=why)
            found.append(verdict)
        return found

    def keep_to_evidence(self, verdicts: list[Verdict], short: list[Gauge]) -> list[Verdict]:
        """Of those that may be ended, end only what frees memory on a device that is short of it."""
        ids = {found.device.id for found in short}
        users = [v for v in verdicts if v.end and v.holder and any(uses(v.holder, device) for device in ids)]
        ended = [self.facts.table[v.holder.pid] for v in users if v.holder]
        stopped = [v.container for v in users if v.whole]
        leaking = {found.device.id for found in short if found.leaks}

        def weigh(verdict: Verdict) -> Verdict:
            holder = verdict.holder
            if not verdict.end or not holder or verdict in users or (verdict.whole and verdict.container in stopped):
                return verdict
            if verdict.whole and verdict.container and _named(verdict.container, self.policy.targets):
                return verdict  # it would go even if it were idle
            line, spared = self.lines[holder.pid], verdict._replace(end=False, whole=False)
            if any(uses(holder, device) for device in self.chosen) or not holder.opened & ids:
                return spared._replace(reason="not_needed", why="its device is clear without ending it")
            if holder.computes and any(holder.memory.get(device) is not None for device in ids):
                return spared._replace(reason="no_memory", why="the driver says that it holds no memory")
            # A fork keeps its parent's memory alive, under the parent's pid, even once the parent has died.
            stray = verdict.reason in ("orphan", "target") or (not verdict.whole and self.orphaned(holder.pid))
            kin = any(user in line or (stray and user.stat.group == line[0].stat.group) for user in ended)
            if kin or (stray and holder.opened & leaking and not self.forked_from_spared(line, verdicts)):
                return verdict
            return spared._replace(reason="only_open", why="it has the device open, but is not known to hold memory")

        return [weigh(verdict) for verdict in verdicts]

    def forked_from_spared(self, line: list[Process], verdicts: list[Verdict]) -> bool:
        above = {member.pid for member in line[1:]}
        return any(v.holder and v.holder.pid in above and v.holder.memory and not v.end for v in verdicts)

    def kin(self, verdicts: list[Verdict]) -> dict[int, Verdict]:
        """What goes with the holders that are ended: their orphaned launchers, and the rest of the same program."""
        ending = {v.holder.pid: v for v in verdicts if v.holder and v.end}
        wanted: dict[int, tuple[Holder, str, str]] = {}
        for pid, verdict in ending.items():
            worker, line = verdict.holder, self.lines[pid]
            if not worker or self.boxed(worker) or line[0].half_dead:
                continue
            managed = self.managed(worker, line)
            if managed and managed[0] != "service":
                continue
            launchers = self.rest_of_service(worker, line) if managed else self.orphaned_launchers(verdict, line)
            heads = line if pid in self.abandoned else [member for member in launchers if member.server in ENGINES]
            for other, theirs in self.lines.items():
                # A killed server's other workers have no parent left, but still share its process group.
                stray = line[-1].works and theirs[-1].works and theirs[-1].stat.group == line[-1].stat.group
                if theirs[0] in launchers:
                    wanted[other] = (worker, "launcher", f"{'it' if managed else 'an orphan that'} launched pid {pid}")
                elif stray or any(head in theirs for head in heads):
                    wanted.setdefault(other, (worker, "orphan", f"an orphan of the same job as pid {pid}"))
        found = {}
        holders = {holder.pid: holder for holder in self.facts.seen.holders}
        for pid, (worker, reason, why) in wanted.items():
            line, stat = self.lines[pid], self.facts.table[pid].stat
            holder = holders.get(pid) or Holder(
                pid, stat.identity(), stat.name, line[0].uid, {}, frozenset(), worker.owner
            )
            if pid not in ending and holder.identity and self.may_follow(holder, worker):
                found[pid] = Verdict(holder, True, reason, why)
        # A launcher stays for the sake of anything below it that stays.
        staying = {*wanted, *(holder.pid for holder in self.holders if holder.memory)} - {*ending, *found}
        needed = {member.pid for pid in staying for member in self.lines[pid]}
        return {pid: verdict for pid, verdict in found.items() if pid not in needed}

    def rest_of_service(self, worker: Holder, line: list[Process]) -> list[Process]:
        """Without its worker a service would stay active and do nothing. Servers like Ollama load a model again."""
        if any(names(pattern, None, worker.owner.service) for pattern in self.policy.targets if pattern.strip("*?")):
            return line[1:] if line[0].server in (None, *ENGINES) else []
        return [member for member in line[1:] if member.server in ENGINES]

    def orphaned_launchers(self, verdict: Verdict, line: list[Process]) -> list[Process]:
        """Any orphan takes an agent, which would start it again. A target takes more."""
        watcher = self.watcher(line[0].pid)
        if watcher is None:
            if line[0].pid in self.abandoned:
                return line[1:]
            is_target = verdict.reason == "target" and line[0].server in (None, *ENGINES)
            return [member for member in line[1:] if is_target or self.restarts(member)]
        is_detached = watcher[0] in ("nohup", "kept") and verdict.reason == "target"
        return [member for member in line[1:] if is_detached and member.server in ENGINES]

    def may_follow(self, holder: Holder, worker: Holder) -> bool:
        """It is ended with no evidence of its own, so nothing may speak for it."""
        line = self.lines[holder.pid]
        if holder.uid != worker.uid or holder in self.elsewhere or is_supervised(own_part(line), self.facts.callers):
            return False
        if (job := job_in(line)) and job.id is None and job != job_in(self.lines[worker.pid]):  # it asked to be kept
            return False
        if kept(line) and not kept(self.lines[worker.pid]) and not line[-1].works:
            return False
        is_own_work = holder.memory and worker.pid not in self.abandoned and line[0] not in self.lines[worker.pid]
        return not is_own_work and not self.untouchable(holder, line, None, None)

    def idle_containers(self, verdicts: list[Verdict]) -> list[Verdict]:
        """They hold no memory, so only `targets` ends them. One that has an Ascend chip mounted keeps others off it."""
        chips = {device.id for device in exclusive(self.facts.seen.devices)}
        judged = [v.container for v in verdicts]
        settled = [v.container for v in verdicts if v.whole or v.protected or v.reason == "spans"]
        busy = {holder.owner.name for holder in self.elsewhere}
        found = []
        for container in self.facts.containers.values():
            claims = container.pid is not None and not chips.isdisjoint(container.devices)
            meant = self.policy.targets if claims else self.meant_for(container)
            apart = container.id in busy or (container.kept_to and self.chosen.isdisjoint(container.kept_to))
            targeted = not apart and _named(container, meant)
            if container in (settled if claims else judged) or container.id in self.facts.defunct:
                continue
            verdict = Verdict(None, False, "mounted", "it has the chip mounted", container)
            if container.label in self.facts.markers:
                verdict = verdict._replace(reason="lease", why="it is work of a lease")
            elif _named(container, self.policy.protect) or self.protected_inside(container):
                verdict = verdict._replace(reason="protect", why="it matches protect")
            elif container.id == self.facts.own_container:
                verdict = verdict._replace(reason="ancestor", why="this task runs in it")
            elif why := self.attended(container):
                verdict = verdict._replace(reason="mounted" if claims else "supervised", why=why)
            elif targeted:
                verdict = Verdict(None, True, "target", "it matches targets", container, whole=True)
            if claims or targeted:
                found.append(verdict)
        return found

    def meant_for(self, idle: Container) -> list[str]:
        """The targets that can reach it. A bare `*` means holders, and one with only other devices is not ours."""
        targets = [one.removeprefix(CONTAINER) for one in self.policy.targets]
        if idle.devices:
            return [one for one in targets if one.strip("*?") and not self.chosen.isdisjoint(idle.devices)]
        return [one for one in targets if not one.startswith(("*", "?", "port:"))]


def _named(container: Container, patterns: Sequence[str]) -> bool:
    return any(names(pattern, container, None) for pattern in patterns)
