# SPDX-License-Identifier: GPL-3.0-or-later
"""What is up on the host, as far as this account can see. Looking starts nothing and wakes nothing."""

from __future__ import annotations

import hashlib
import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

from .._probe.owners import owner_of, parse_cgroup
from .._record.marker import marker_of
from .._record.record_types import Service
from .._servers import recognise, sockets
from .._system import census, clock, files, processes, systemd
from .._system.engines import LABEL, Engine
from .._system.text import printable

# Ours; a login's; one connection's; a command or a desktop program that was run as a unit.
_PASSING_UNITS = re.compile(
    r"gpulease-.*|(user|user-runtime-dir|(\w+-)?getty|autovt)@.*|.*@\d+-.*|run-.*|app-.*|dbus(-broker|-:.*)?\.service"
)
_FORWARDERS = ("sshd", "sshd-session", "ssh", "dropbear")
_X11_FORWARDS = range(6010, 6100)
_LOOPBACK = ("127.0.0.1", "::1")
# Finding who has a port means reading descriptors, and some processes have a million.
_OWNER_SECONDS = 0.5
_CROWD = 50
_ENGINE_TIMEOUT = 3.0


def everything() -> list[Service]:
    seen = census.everyone()
    return [*_owned_ports(seen), *units(), *containers(seen)]


def port_numbers() -> set[int]:
    return set(_listeners())


def units() -> list[Service]:
    """The services that have a process, of the managers that this account can ask."""
    found: dict[tuple[int | None, str], Service] = {}
    for group in census.groups_in_use() if systemd.booted() else ():
        owner = parse_cgroup(f"0::{group}")
        name, uid = owner.name or "", owner.uid
        is_desktop = "/session.slice/" in group or "/background.slice/" in group
        if not owner.kind.endswith("_unit") or is_desktop or _PASSING_UNITS.fullmatch(name):
            continue
        if (uid is None or os.geteuid() in (0, uid)) and not _is_transient_task(name, uid):
            found[uid, name] = {"kind": "unit", "name": name, "uid": uid}
    return list(found.values())


def containers(seen: dict[int, census.Glance]) -> list[Service]:
    """By the monitor process that each has. Only docker is asked, for names, and only if its daemon runs."""
    monitors = {pid for pid, process in seen.items() if process.name in ("conmon", "containerd-shim")}
    found: dict[str, Service] = {}
    for pid in sorted((pid for pid in seen if seen[pid].ppid in monitors), key=lambda pid: seen[pid].started):
        if container := _container(pid, seen[pid].ppid):
            found.setdefault(container["id"], container)
    daemons = (pid for pid, process in seen.items() if process.name == "dockerd")
    has_docker = any(container["engine"] == "docker" for container in found.values())
    if has_docker and any(processes.uid(pid) in (0, os.geteuid()) for pid in daemons):
        layout = f'--format={{{{.ID}}}} {{{{.Names}}}} {{{{.Label "{LABEL}"}}}}'
        rows = Engine("docker").run("ps", "--no-trunc", layout, timeout=_ENGINE_TIMEOUT).out.splitlines()
        for row in (row for row in map(str.split, rows) if len(row) > 1 and row[0] in found):
            found[row[0]]["name"] = printable(row[1], 100)
            if row[2:]:  # a lease's own
                del found[row[0]]
    return list(found.values())


def _container(pid: int, monitor: int) -> Service | None:
    words, uid, who = processes.argv(monitor), processes.uid(monitor), processes.identify(pid)
    option = dict(zip(words, words[1:]))
    engine, container_id = ("docker", option.get("-id")) if "moby" in words else ("podman", option.get("-c"))
    visible = os.geteuid() in (0, uid) or uid == 0
    if not (container_id and who and visible) or "--exec-process-spec" in words or marker_of(pid):
        return None
    if owner_of(pid).kind == "kubernetes":
        return None
    return {
        "kind": "container",
        "name": printable(option.get("-n", container_id[:12]), 100),
        "uid": uid or None,
        "engine": engine,
        "id": container_id,
        "identity": who,
        "command": hashlib.sha256(repr(processes.argv(pid)).encode()).hexdigest()[:16],
    }


def _is_transient_task(name: str, uid: int | None) -> bool:
    """Once it has ended, systemd no longer knows what it was."""
    runtime = "/run" if uid is None else f"/run/user/{uid}"
    path = f"{runtime}/systemd/transient/{name}"
    return (
        os.path.isfile(path) and os.path.getsize(path) < 1 << 20 and "\nType=oneshot" in (files.read_text(path) or "")
    )


def _listeners() -> dict[int, sockets.Listener]:
    """By port. Those that the kernel hands out differ at each start."""
    bounds = (files.read_text("/proc/sys/net/ipv4/ip_local_port_range") or "32768 60999").split()
    low, high = max(int(bounds[0]), 32768), int(bounds[1])  # a range that was widened takes in chosen ports too
    return {one.port: one for one in sockets.listeners(os.getpid()) if one.port and not low <= one.port <= high}


def _owned_ports(seen: dict[int, census.Glance]) -> Iterator[Service]:
    listeners = _listeners()
    owners = _owners(listeners, seen)
    for port, listener in sorted(listeners.items()):
        service: Service = {"kind": "port", "name": str(port), "port": port}
        pid = owners.get(port)
        if pid is None:
            # sshd hides its descriptors even from the user whose ports it forwards.
            if not (listener.host in _LOOPBACK and (port in _X11_FORWARDS or listener.uid == os.geteuid() != 0)):
                yield service
        elif not _is_passing(pid, seen[pid].name):
            kind = recognise.kind_of(pid)
            yield {**service, "owner": kind or printable(seen[pid].name), "pid": pid, "is_server": bool(kind)}


def _is_passing(pid: int, name: str) -> bool:
    """A job's, a login's, or a worker's that its server starts and ends as it likes."""
    top = recognise.top_of(pid)
    forwards = name in _FORWARDERS and "/session-" in census.group_of(pid)
    return forwards or bool(marker_of(pid)) or (top is not None and top[0] != pid)


def _owners(listeners: dict[int, sockets.Listener], seen: dict[int, census.Glance]) -> dict[int, int]:
    """The pid for each port. Of another user's processes, only a server that was told the port can be found."""
    owners: dict[int, int] = {}
    left, deadline = dict(listeners), clock.now() + _OWNER_SECONDS
    alike = Counter(process.name for process in seen.values())
    # The oldest has a socket that others inherit. A crowd of one program is the least likely to listen.
    for pid in sorted(seen, key=lambda pid: (alike[seen[pid].name] > _CROWD, seen[pid].started)):
        if not left or clock.now() > deadline:
            break
        with suppress(OSError):
            uid = os.stat(f"/proc/{pid}").st_uid
            theirs = [port for port, listener in left.items() if listener.uid == uid]
            if theirs and os.geteuid() in (0, uid):
                inodes = sockets.inodes([pid])
                theirs = [port for port in theirs if left[port].inode in inodes]
            elif theirs and uid:
                words = [word.rpartition(":")[2].rpartition("=")[2] for word in processes.argv(pid)]
                theirs = [port for port in theirs if str(port) in words and recognise.server_of(pid)]
            else:
                continue
            for port in theirs:
                owners[port] = pid
                del left[port]
    return owners
