# SPDX-License-Identifier: GPL-3.0-or-later
"""Who is ended and who is spared. Pure: the rules say who may be, and this says who must be."""

from __future__ import annotations

from collections.abc import Sequence

from ..._probe.attachments import Container, exclusive
from ..._probe.model import Holder
from .lineage import AGENTS, Process
from .rules import Rules, names
from .terms import Facts, Gauge, Policy, Verdict, gauge, uses


def plan(facts: Facts, policy: Policy) -> list[Verdict]:
    """A verdict for each holder of the chosen devices, and for what must go with them or stands in the way."""
    planner = _Planner(facts, policy)
    chosen = planner.chosen
    holders = [h for h in facts.seen.holders if h.opened & chosen or any(h.memory.get(d, 0) != 0 for d in chosen)]
    verdicts = planner.keep_containers_whole([planner.judge(holder) for holder in holders])
    gauges = [gauge(device, verdicts, policy) for device in facts.seen.devices]
    verdicts = planner.keep_to_evidence(verdicts, [found for found in gauges if found.short])
    agents = planner.launchers(verdicts)
    verdicts = [verdict for verdict in verdicts if not (verdict.holder and verdict.holder.pid in agents)]
    return [*agents.values(), *verdicts, *planner.mounts(verdicts)]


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
        kept = {v.container.id: v for v in verdicts if v.container and not v.end and v.reason != "neighbour"}
        for other in self.elsewhere:
            why = "it uses devices that were not chosen"
            kept.setdefault(other.owner.name or "", Verdict(other, False, "spans", why))
        found = []
        for verdict in verdicts:
            if verdict.whole and verdict.container and (keeper := kept.get(verdict.container.id)) and keeper.holder:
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

    def launchers(self, verdicts: list[Verdict]) -> dict[int, Verdict]:
        """An orphaned agent goes with its workers, or it would start them again."""
        found: dict[int, Verdict] = {}
        ending = {verdict.holder.pid for verdict in verdicts if verdict.holder and verdict.end}
        settled = {v.holder.pid for v in verdicts if v.holder and (v.end or v.protected)}
        for verdict in verdicts:
            worker = verdict.holder
            if not worker or not verdict.end or worker.owner.kind == "container":
                continue
            line = self.lines[worker.pid]
            if line[0].half_dead or not self.orphaned(worker.pid) or self.live_work(worker, line):
                continue
            agents = [m for m in line[1:] if m.called(AGENTS) or m.pid in self.facts.respawners]
            for agent in (agent for agent in agents if agent.pid not in settled):
                others = (h for h in self.holders if h.memory and h.pid not in ending and h.pid != agent.pid)
                if not any(agent in self.lines[other.pid] for other in others):
                    who, name = agent.stat.identity(), agent.stat.name
                    holder = Holder(agent.pid, who, name, agent.uid, {}, frozenset(), worker.owner)
                    found[agent.pid] = Verdict(holder, True, "launcher", "an orphan that starts its workers again")
        return found

    def mounts(self, verdicts: list[Verdict]) -> list[Verdict]:
        """Containers that claim an Ascend chip without using it. They hold no memory, so only `targets` ends them."""
        chips = {device.id for device in exclusive(self.facts.seen.devices)}
        settled = [v.container for v in verdicts if v.whole or v.protected or v.reason == "spans"]
        busy = {holder.owner.name for holder in self.elsewhere}
        found = []
        for container in self.facts.containers.values():
            if container in settled or not chips.intersection(container.devices):
                continue
            verdict = Verdict(None, False, "mounted", "it has the chip mounted", container)
            if container.label in self.facts.markers:
                verdict = verdict._replace(reason="lease", why="it is work of a lease")
            elif _named(container, self.policy.protect) or self.protected_inside(container):
                verdict = verdict._replace(reason="protect", why="it matches protect")
            elif container.id not in busy and _named(container, self.policy.targets):
                verdict = Verdict(None, True, "target", "it matches targets", container, whole=True)
            found.append(verdict)
        return found


def _named(container: Container, patterns: Sequence[str]) -> bool:
    return any(names(pattern, container, None) for pattern in patterns)
