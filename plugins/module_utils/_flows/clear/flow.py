# SPDX-License-Identifier: GPL-3.0-or-later
"""gpu_vram_clear: end what holds stale device memory, and wait until the memory is back."""

from __future__ import annotations

from ..._probe import apu, attachments, memory_wait, selection
from ..._probe.devices import read_devices, warnings
from ..._probe.model import CPU, Device, Holder
from ..._record import calls
from ..._record.lease import Lease
from ..._record.store import Store, visible_stores
from ..._system import clock, processes
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import show_size
from ..._system.text import listed
from .. import options
from ..call import Call, Options
from . import ending, overview, report
from .arguments import read_policy
from .facts import gather
from .lineage import AGENTS, line_of
from .plan import keep_reasons, plan
from .terms import Facts, Gauge, Verdict, gauge

ROUNDS = 3
# How long memory that nobody holds gets to come back by itself, when this call ended nothing.
SETTLE = 5.0
# How long to watch a launcher that outlived its workers.
RESPAWN_WINDOW = 1.5

OPTIONS: Options = {
    "need": {"type": "raw"},
    "max_used": {"type": "raw"},
    "scope": {"type": "str", "default": "orphans", "choices": ["orphans", "user", "all", "targets"]},
    "targets": {"type": "raw"},
    "protect": {"type": "raw"},
    "grace": {"type": "raw", "default": "60s"},
    "timeout": {"type": "raw", "default": "30s"},
    "remove_containers": {"type": "bool", "default": False},
    "count_servers_as_free": {"type": "bool", "default": False},
}


def run(call: Call) -> None:
    call.result.update(cleared=[], spared=[], devices=[], freed_bytes=0, spared_bytes=0, complete=False, diagnostics={})
    clearing, problem = None, ""
    try:
        clearing = _Clearing(call)
        with calls.in_progress(None if call.check_mode else clearing.lease):
            clearing.look()
            clearing.check()
            if call.check_mode:
                clearing.predict()
            else:
                clearing.clear()
    except Failure as failure:
        if clearing and clearing.gone and not call.check_mode:
            failure.msg += f"\nEnded before that:{report.grounds(clearing.gone, clearing.ids)}"
        problem = failure.msg
        failure.details.setdefault("host_fault", failure.reason == "probe_failed")
        if failure.reason == "probe_failed":
            call.result["diagnostics"] = {"gaps": [failure.msg]}
        elif clearing and clearing.looked:
            call.result["diagnostics"] = report.diagnostics(clearing.facts, clearing.verdicts)
        raise
    finally:
        call.warnings += warnings()
        if clearing and clearing.looked:
            clearing.tell(problem)


def _own_lease(call: Call, store: Store) -> Lease | None:
    """Clearing needs none, so a damaged record does not stop it."""
    ref = options.lease_ref(call.params, call.check_mode)
    lease = next((lease for lease in store.leases() if ref.means(lease.folder) and not lease.closing), None)
    ref.require_open(lease)
    return lease


class _Clearing:
    facts: Facts

    def __init__(self, call: Call) -> None:
        params = call.params
        self.call, self.policy = call, read_policy(params)
        self.policy = self.policy._replace(removes_exited=params["remove_containers"])
        self.grace, self.timeout = options.duration(params, "grace"), options.duration(params, "timeout")
        self.stores = visible_stores(params["state_dir"])
        self.lease = _own_lease(call, self.stores[0])
        self.wanted = options.devices(params, self.lease)
        if CPU in selection.parse(self.wanted):
            raise bad_argument("devices", "clearing refuses cpu, since every process holds system memory.")
        self.looked = False
        self.before: list[Device] = []
        self.devices: list[Device] = []
        self.verdicts: list[Verdict] = []
        self.ended: list[Verdict] = []
        self.launchers: set[processes.Identity] = set()  # of what was ended
        self.survivors: list[Holder] = []

    @property
    def ids(self) -> list[str]:
        return [device.id for device in self.devices]

    @property
    def gone(self) -> list[Verdict]:
        return [verdict for verdict in self.ended if verdict.holder not in self.survivors]

    def look(self) -> None:
        facts = gather(self.wanted, self.stores, self.lease, self.policy)
        self.devices = self.measurable(facts.seen.devices)
        self.wanted, self.before = self.ids, self.before or self.devices
        again = frozenset(pid for pid, process in facts.table.items() if process.stat.identity() in self.launchers)
        self.facts = facts._replace(seen=facts.seen._replace(devices=self.devices), respawners=again)
        self.verdicts, self.looked = keep_reasons(plan(self.facts, self.policy), self.verdicts), True

    def measurable(self, devices: list[Device]) -> list[Device]:
        """Unknown is not clean, and no reason to kill. But `all` need not fail for a display chip's sake."""
        unknown = [d for d in devices if None in (d.total_bytes, d.free_bytes if self.policy.need else d.used_bytes)]
        if not unknown:
            return devices
        problem = f"The memory of {listed(device.label for device in unknown)} cannot be read"
        of_lease = self.lease is not None and self.wanted == self.lease.devices
        if not (of_lease or selection.ALL in selection.parse(self.wanted)) or unknown == devices:
            advice = "Choose other devices; gpu_info shows the holders."
            raise Failure("probe_failed", f"{problem}, so it cannot be called clear. {advice}", host_fault=False)
        self.call.warnings.append(f"{problem}, so it was left out.")
        return [device for device in devices if device not in unknown]

    def check(self) -> None:
        for device in self.devices:
            total = device.total_bytes or 0
            most = total if device.unified else (device.free_bytes or 0) + (device.used_bytes or 0)
            if self.policy.need and self.policy.need.of(total) > most:
                size = f"{device.label} can give at most {show_size(most)}"
                problem = f"need is {self.policy.need}, but {size}.{apu.limit_advice(device)}"
                raise Failure("not_enough_memory", f"{problem} Nothing was ended.")

    def gauges(self) -> list[Gauge]:
        return [gauge(device, self.verdicts, self.policy, self.facts.seen) for device in self.devices]

    def shortfall(self, found: Gauge) -> Failure:
        seen = self.facts.seen
        return report.shortfall(found, self.verdicts, self.policy, seen.gaps, seen.pool_of(found.device))

    def predict(self) -> None:
        self.ended = [verdict for verdict in self.verdicts if verdict.end]
        self.call.changed = bool(self.ended)
        for found in self.gauges():
            heirs = any(verdict.end for verdict in found.suspects)
            left = found.short - found.ending - (found.unexplained if heirs else 0)
            if left > found.returning:
                raise self.shortfall(found._replace(short=left))
        self.require_unmounted()

    def clear(self) -> None:
        rounds, deadline = 0, clock.now() + min(SETTLE, self.timeout)
        while True:
            stuck = {holder.identity for holder in self.survivors}
            due = [v for v in self.verdicts if v.end and not (v.holder and v.holder.identity in stuck)]
            if due and rounds == ROUNDS:
                raise report.respawning(due, self.facts, ROUNDS)
            if due:
                rounds += 1
                deadline = self.end(due)
                watched = self.may_respawn(due)
                # Under a foreign pid, the driver may have listed what was just ended.
                unsure = any(verdict.reason == "unmatched" for verdict in self.verdicts)
                if self.drained(0) and not (watched or self.survivors or unsure):
                    self.verdicts = [verdict for verdict in self.verdicts if not verdict.end]
                    break
                self.watch(watched)
            elif (patience := self.patience(deadline)) > 0:
                if self.drained(min(1.0, patience)):
                    break
            else:
                break
            self.look()
        self.verify()

    def patience(self, deadline: float) -> float:
        """How much longer to wait for memory that nobody holds, which may be on its way back."""
        leaking = [found for found in self.gauges() if found.short and found.leaks]
        if any(found.short > found.returning for found in leaking):
            return deadline - clock.now()
        # A pause can meet the need, so this wait only spares a server.
        return min(deadline, deadline - self.timeout + SETTLE) - clock.now() if leaking and self.ended else 0

    def end(self, due: list[Verdict]) -> float:
        """End them all at once. Returns the deadline for their memory."""
        ending.require_permission(due)
        holders = [verdict.holder for verdict in due if verdict.holder]
        for holder in holders:
            self.launchers.update(member.stat.identity() for member in line_of(holder.pid, self.facts.table)[1:])
        self.call.changed = True
        self.ended += due
        self.policy = self.policy._replace(removes_exited=False)  # one that cannot be removed is only a warning
        started = clock.now()
        self.call.warnings += ending.end(due, self.grace, self.timeout, self.call.params["remove_containers"])
        deadline = min(clock.now(), started + self.grace) + self.timeout
        identities = [holder.identity for holder in holders if holder.identity]
        clock.wait_for(lambda: not any(map(processes.alive, identities)), deadline - clock.now())
        self.survivors += [holder for holder in holders if holder.identity and processes.alive(holder.identity)]
        return deadline

    def may_respawn(self, due: list[Verdict]) -> list[processes.Identity | None]:
        """The launchers that outlive what was ended and may start it again. None stands for a service manager."""
        found: list[processes.Identity | None] = []
        for verdict in due:
            holder = verdict.holder
            if holder and verdict.reason == "target" and holder.owner.service:
                found.append(None)
            if holder and not verdict.whole and not self.facts.table[holder.pid].half_dead:
                for member in line_of(holder.pid, self.facts.table)[1:]:
                    if verdict.reason == "orphan" or member.called(AGENTS) or member.pid in self.facts.respawners:
                        found.append(member.stat.identity())
        return [launcher for launcher in found if launcher is None or processes.alive(launcher)]

    def watch(self, launchers: list[processes.Identity | None]) -> None:
        """Until they have all gone, or memory is taken again."""
        used = sum(device.used_bytes or 0 for device in self.devices)

        def settled() -> bool:
            gone = not any(launcher is None or processes.alive(launcher) for launcher in launchers)
            return gone or sum(device.used_bytes or 0 for device in read_devices(self.ids)) > used

        clock.wait_for(settled, RESPAWN_WINDOW)

    def drained(self, patience: float) -> bool:
        """Whether the goal is met, by the devices alone: far cheaper than another look at every process."""

        def met(devices: list[Device]) -> bool:
            self.devices = self.measurable(devices)
            return not any(found.short for found in self.gauges())

        return memory_wait.until(self.ids, met, patience)[0]

    def verify(self) -> None:
        alive = [holder for holder in self.survivors if holder.identity and processes.alive(holder.identity)]
        if alive:
            raise report.unkillable(alive)
        for found in self.gauges():
            if found.short > found.returning:
                raise self.shortfall(found)
        self.require_unmounted()

    def require_unmounted(self) -> None:
        if mounted := [v.container for v in self.verdicts if v.reason == "mounted" and v.container]:
            raise attachments.claimed(mounted, self.devices)

    def tell(self, problem: str) -> None:
        """`problem` is the message of a failure, which follows the summary."""
        call, ids = self.call, [*self.ids, *(device.id for device in self.facts.seen.siblings)]
        ended = self.gone
        spared = [verdict for verdict in self.verdicts if not verdict.end]
        pools = {found.device.pool: found for found in self.gauges()}.values()
        if call.check_mode:
            freed = sum(found.ending for found in pools)
        else:
            pairs = {old.pool: (old, new) for old, new in zip(self.before, self.devices if self.ended else [])}
            freed = sum(max(0, (old.used_bytes or 0) - (new.used_bytes or 0)) for old, new in pairs.values())
        held = sum(v.holder.bytes_on(ids) for v in spared if v.holder and v.holder.identity)
        unsure = [found for found in pools if found.leaks and any(not v.end for v in found.suspects)]
        call.result.update(
            cleared=[report.entry(verdict, ids) for verdict in ended],
            spared=[report.entry(verdict, ids) for verdict in spared],
            devices=[device.view() for device in self.devices],
            freed_bytes=freed,
            spared_bytes=held,
            complete=self.facts.seen.complete,
        )
        if ended and "Ended before that:" in problem:
            call.summary.append(f"Freed {show_size(freed)}.")
        elif ended:
            act = "Would end" if call.check_mode else "Ended"
            call.summary.append(f"{act} these, freeing {show_size(freed)}:{report.grounds(ended, ids)}")
        elif "Nothing was ended." not in problem:
            call.summary.append("Nothing was ended.")
        doubt = "The driver does not say who has {}; what was spared may hold it."
        doubts = [doubt.format(show_size(sum(found.unexplained for found in unsure)))] if unsure else []
        if "devices" in call.result["diagnostics"]:
            call.summary += [*overview.lines(call.result["diagnostics"], problem), *doubts]
            return
        suspects = [verdict for found in unsure for verdict in found.suspects]
        if kept := [v for v in spared if not v.holder or v.holder.bytes_on(ids) or v in suspects]:
            call.summary.append(f"Spared {listed(f'{report.describe(v, ids)} [{v.reason}]' for v in kept)}.")
        if held:
            call.summary.append(f"What was spared still holds {show_size(held)}.")
        call.summary += doubts
        free = listed(f"{show_size(device.free_bytes)} on {device.label}" for device in self.devices)
        call.summary.append(f"Free now: {free}.")
