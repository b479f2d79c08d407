# SPDX-License-Identifier: GPL-3.0-or-later
"""Carry out verdicts, all at once: processes by signal, containers through their engine."""

from __future__ import annotations

import signal
from concurrent.futures import ThreadPoolExecutor

from ..._probe.attachments import Container
from ..._system import clock, processes
from ..._system.errors import Failure
from .terms import Verdict

# An engine needs a moment of its own after the container's last process has gone.
_ENGINE_TIME = 10.0


def require_permission(due: list[Verdict]) -> None:
    for target in _signalled(due):
        try:
            processes.send(target, 0)
        except PermissionError:
            raise Failure("blocked", f"This account may not signal pid {target.pid}. Run as root.") from None


def end(due: list[Verdict], grace: float, timeout: float, remove: bool) -> list[str]:
    """Returns warnings. The caller finds out who survived."""
    containers = {verdict.container.id: verdict.container for verdict in due if verdict.whole and verdict.container}
    if not containers:
        processes.terminate(_signalled(due), grace, timeout)
        return []

    def stop(container: Container) -> str | None:
        engine, patience = container.engine, grace + max(timeout, _ENGINE_TIME)
        output = engine.run("stop", "-t", str(int(grace + 0.999)), "--", container.id, timeout=patience)
        if output.ok or container.id not in engine.containers():
            return _remove(container) if remove else None
        if any(_dying(verdict.holder.pid) for verdict in due if verdict.holder and verdict.container == container):
            return None
        raise Failure("engine_failed", f"{engine.name} did not stop {container.name}: {output.complaint}")

    with ThreadPoolExecutor(len(containers)) as pool:
        stops = pool.map(stop, containers.values())
        processes.terminate(_signalled(due), grace, timeout)
        return [warning for warning in stops if warning]


def _signalled(due: list[Verdict]) -> list[processes.Identity]:
    return [v.holder.identity for v in due if v.holder and v.holder.identity and not v.whole]


def _remove(container: Container) -> str | None:
    engine = container.engine
    output = engine.run("rm", "--", container.id)
    # The engine may be removing it by itself, for --rm.
    if output.ok or clock.wait_for(lambda: not engine.inspect(container.id), _ENGINE_TIME, slowest=0.5):
        return None
    return f"{engine.name} did not remove {container.name}: {output.complaint}"


def _dying(pid: int) -> bool:
    """Whether SIGKILL is pending: the engine did its part, and the process is stuck."""
    status = processes.status(pid)
    return any(int(status.get(mask, "0"), 16) >> (signal.SIGKILL - 1) & 1 for mask in ("SigPnd", "ShdPnd"))
