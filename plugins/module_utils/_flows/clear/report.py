# SPDX-License-Identifier: GPL-3.0-or-later
"""What clearing tells a person and a CI job: its results, why it failed, and the diagnostics."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from ..._probe import attachments
from ..._probe.model import Device, Holder
from ..._system import commands, files, processes
from ..._system.errors import Failure
from ..._system.quantities import show_size
from ..._system.text import MASK, SHORTEST_SECRET, listed, printable
from .terms import Facts, Gauge, Policy, Verdict, uses

_TOOLS = {
    "nvidia": (["nvidia-smi"],),
    "amd": (["amd-smi", "process"], ["rocm-smi", "--showmeminfo", "vram", "--showpids"]),
    "ascend": (["npu-smi", "info"],),
}
_TOOL_TIMEOUT = 8.0
_MOST_ZOMBIES = 50
_SECRET_NAME = r"[\w.-]{0,40}(?:key|token|secret|passw(?:or)?d|pass|pwd|credentials?|auth(?:orization)?)"
_SECRETS = (
    rf"""(?i)({_SECRET_NAME}(?:[_-](?:id|value))?["']?\s?[=:]\s?["']?(?:(?:bearer|basic) )?)[^\s"']+""",
    rf"(?i)((?:^|\s)--?{_SECRET_NAME}s? )\S+",
    r"(?i)(bearer )\S+",
    r"(://)[^/\s@]+(?=@)",
    r"()\b(?:hf_|sk-|gh[pousr]_|github_pat_|glpat-|xox[a-z]-|AKIA)[\w-]{8,}",
)


def masked(text: str, secrets: Sequence[str] = ()) -> str:
    for secret in sorted(secrets, key=len, reverse=True):
        text = text.replace(secret, MASK)
    for pattern in _SECRETS:
        text = re.sub(pattern, rf"\1{MASK}", text)
    return text


def entry(verdict: Verdict, ids: list[str]) -> dict[str, Any]:
    holder, container = verdict.holder, verdict.container
    there = [d for d in ids if d in holder.memory or d in holder.opened] if holder else []
    sizes = [holder.memory[device] for device in there if device in holder.memory] if holder else []
    return {
        "pid": holder.pid if holder else container and container.pid,
        "name": holder.name if holder else container and container.name,
        "user": processes.user_name(holder.uid) if holder and holder.uid is not None else None,
        "used_bytes": None if not sizes or None in sizes else sum(size or 0 for size in sizes),
        "devices": there if holder or not container else [d for d in ids if d in container.devices],
        "owner": holder.owner._asdict() if holder else None,
        "container": container.name if container else None,
        "reason": verdict.reason,
        "why": verdict.why,
    }


def describe(verdict: Verdict, ids: list[str]) -> str:
    holder, container = verdict.holder, verdict.container
    if holder is None:
        return f"the container {container.name if container else ''}"
    where = f" in the container {container.name}" if container else ""
    held = f", {show_size(holder.bytes_on(ids))}" if holder.bytes_on(ids) else ""
    return f"{holder.name or 'an unknown process'} (pid {holder.pid}{where}{held})"


def grounds(verdicts: Sequence[Verdict], ids: list[str]) -> str:
    return "".join(f"\n- {describe(verdict, ids)}: {verdict.why}" for verdict in verdicts)


def _reasons(verdicts: Sequence[Verdict], ids: list[str]) -> str:
    return grounds(verdicts[:8], ids) + (f"\n- and {len(verdicts) - 8} more" if verdicts[8:] else "")


def shortfall(
    found: Gauge, verdicts: list[Verdict], policy: Policy, gaps: list[str], pool: Sequence[str] = ()
) -> Failure:
    """Why a device is not clear: someone we may not end, memory that nobody holds, or too little of it."""
    device, ids = found.device, list(pool) or [found.device.id]
    if policy.need is None:
        stale = show_size(found.short + policy.max_used.of(device.total_bytes or 0))
        state = f"{device.label} has {stale} in use beyond idle and protected memory; max_used is {policy.max_used}."
    else:
        state = f"{device.label} has {show_size(device.free_bytes)} free; need is {policy.need}."
    state = state[0].upper() + state[1:]
    spared = [(v, v.holder) for v in verdicts if v.holder and v.holder.identity and not v.end]
    users = [v for v, holder in spared if any(uses(holder, one) for one in ids) and (policy.need or not v.protected)]
    suspects = [verdict for verdict in found.suspects if not verdict.end]
    advice = "Wait for them, choose other devices, or widen devices, scope or targets; llm_pause pauses servers."
    if needy := [str(v.holder.pid) for v in users or suspects if v.holder and v.needs_root]:
        of_root = f"Only root can end what another account left: clear as root, with the targets {','.join(needy)}."
        advice = of_root if len(needy) == len(users or suspects) else f"{advice} {of_root}"
    if users and (not found.leaks or found.blocking >= found.short or found.unexplained < found.short):
        return Failure("blocked", f"{state}\nThese were spared:{_reasons(users, ids)}\n{advice}")
    if not found.leaks:
        cause = "The rest is system memory that other programs use" if device.unified else "The driver keeps the rest"
        return Failure("not_enough_memory" if policy.need else "unattributed_memory", f"{state} {cause}: ask for less.")
    if suspects:
        return Failure("blocked", f"{state}\nThese may hold it, and were spared:{_reasons(suspects, ids)}\n{advice}")
    nobody = f"{state} No process that can be seen holds {show_size(found.unexplained)} of it."
    if gaps:
        return Failure("unattributed_memory", f"{nobody} The view is partial, so it may be in use: {' '.join(gaps)}")
    # An Ascend chip keeps up to a tenth for itself, and how much depends on its model and firmware.
    if device.vendor == "ascend" and found.unexplained + device.idle_bytes <= (device.total_bytes or 0) // 10:
        return Failure("unattributed_memory", f"{nobody} An idle chip can use that much: ask for less.")
    if device.keeps_freed:
        return Failure("unattributed_memory", f"{nobody} This device can keep memory after an exit: try again.")
    advice = "The driver has leaked it, and no signal can free it: the host needs a reboot."
    return Failure("unattributed_memory", f"{nobody} {advice}", host_fault=True)


def unkillable(survivors: list[Holder]) -> Failure:
    stuck = [_state(holder.pid) for holder in survivors]
    names = listed(f"{one['name']} (pid {one['pid']}, state {one['state']}, wchan {one['wchan']})" for one in stuck)
    advice = "A process that outlives SIGKILL is stuck in the kernel; if it stays, the host needs a reboot."
    return Failure("unkillable", f"SIGKILL did not end {names}. {advice}", host_fault=True, unkillable=stuck)


def respawning(verdicts: list[Verdict], facts: Facts, rounds: int) -> Failure:
    sources = []
    for verdict in verdicts:
        holder, container = verdict.holder, verdict.container
        parent = facts.table.get(facts.table[holder.pid].stat.ppid) if holder and holder.pid in facts.table else None
        if container and (verdict.whole or not parent or parent.pid not in facts.respawners):
            sources.append(f"the container {container.name}")
        elif holder:
            sources.append(str(parent) if parent and parent.pid in facts.respawners else holder.owner.name or "")
    who = listed(dict.fromkeys(filter(None, sources))) or "Something"
    return Failure("blocked", f"{who} started new holders after each of {rounds} rounds. Stop it, then clear again.")


def _state(pid: int) -> dict[str, Any]:
    found = processes.stat(pid)
    return {
        "pid": pid,
        "name": printable(found.name) if found else None,
        "state": found.state if found else None,
        "ppid": found.ppid if found else None,
        "wchan": printable(files.read_text(f"/proc/{pid}/wchan") or "") or None,
    }


def diagnostics(facts: Facts, verdicts: list[Verdict]) -> dict[str, Any]:
    devices = facts.seen.devices
    ids, holders = [device.id for device in devices], []
    for verdict in verdicts:
        if verdict.holder:
            pid = verdict.holder.pid
            more = {**_state(pid), "command": _command(pid)} if verdict.holder.identity else {}
            holders.append({**more, **entry(verdict, ids)})
    zombies = [pid for pid, found in processes.table().items() if found.state == "Z"]
    containers = {**{found.id: found for found in attachments.running(devices)}, **facts.containers}
    return {
        "devices": [device.view() for device in devices],
        "holders": holders,
        "zombies": [_state(pid) for pid in zombies[:_MOST_ZOMBIES]],
        "containers": [container.view() for container in containers.values()],
        "vendor_tools": _vendor_views(devices),
        "gaps": facts.seen.gaps,
    }


def _command(pid: int) -> str:
    env = processes.environment(pid) or {}
    argv = processes.argv(pid)
    secrets = [value for name, value in env.items() if re.fullmatch(_SECRET_NAME, name, re.I) and "PWD" not in name]
    # Whole arguments, since a secret can hold spaces.
    for word, following in zip(argv, [*argv[1:], ""]):
        name, equals, value = word.partition("=")
        if re.fullmatch(_SECRET_NAME, name, re.I) and (equals or word.startswith("-")):
            secrets.append(value if equals else following)
    return printable(masked(" ".join(argv)[:4000], [text for text in secrets if len(text) >= SHORTEST_SECRET]))


def _vendor_views(devices: list[Device]) -> dict[str, str]:
    views = {}
    for vendor in dict.fromkeys(device.vendor for device in devices):
        for name, *args in _TOOLS.get(vendor, ()):
            if program := files.which(name, ["/opt/rocm/bin"]):
                output = commands.run([program, *args], timeout=_TOOL_TIMEOUT)
                lines = (output.out + output.err).splitlines()[:200]
                views[name] = "\n".join(masked(printable(line)) for line in lines)
                break
    return views
