# SPDX-License-Identifier: GPL-3.0-or-later
"""What started a process and would have to stop it, from its cgroup."""

from __future__ import annotations

import re

from .._system import processes
from .._system.files import read_link, read_text
from .model import Owner

PROCESS = Owner("process")
_ID = "([0-9a-f]{64})"
_CONTAINERS = (
    (rf"/docker[-/]{_ID}", "docker"),
    (rf"/libpod-(?:payload-)?{_ID}", "podman"),
    (rf":docker:{_ID}", "docker"),
    (rf"[/:](?:nerdctl|cri-containerd|crio)[-:]{_ID}", None),
)


def owner_of(pid: int) -> Owner:
    owner = parse_cgroup(read_text(f"/proc/{pid}/cgroup") or "")
    if owner.kind in ("container", "kubernetes"):
        # If init is in it too, we are inside, and it is our host.
        init = parse_cgroup(read_text("/proc/1/cgroup") or "")
        if owner.kind == "kubernetes" and owner.name == init.name:  # a pod's containers can share one init
            init = parse_cgroup(read_text("/proc/self/cgroup") or "")
        return PROCESS if owner == init else owner
    if owner.kind != "slurm" and read_link(f"/proc/{pid}/ns/mnt") not in (None, read_link("/proc/self/ns/mnt")):
        return _under_conmon(pid) or owner
    return owner


def _under_conmon(pid: int) -> Owner | None:
    """A podman container has no cgroup of its own on cgroup v1 without root, or with no user session."""
    for parent in (one for one in processes.ancestors(pid) if one.name == "conmon"):
        if match := re.search(rf" (?:-c|--cid) {_ID}", " ".join(processes.argv(parent.pid))):
            return Owner("container", match[1], processes.uid(parent.pid) or None, "podman")
    return None


def parse_cgroup(text: str) -> Owner:
    rows = [row for row in (line.strip().split(":", 2) for line in text.split("\n")) if len(row) == 3]
    # systemd's own hierarchy is exact. The other controllers can stop at an outer unit.
    exact = [path for _id, controllers, path in rows if controllers in ("", "name=systemd") and path != "/"]
    paths = list(dict.fromkeys([*exact, *(row[2] for row in rows)]))
    for recognise in (_scheduled, _container):
        for path in paths:
            if owner := recognise(path):
                return owner
    return next(filter(None, map(_unit, exact or paths)), PROCESS)


def _scheduled(path: str) -> Owner | None:
    if "kubepods" in path and (pod := re.search(r"[/-]pod([0-9a-f][0-9a-f_-]{31,35})(?![0-9a-f])", path)):
        container = re.search(_ID, path[pod.end() :])
        return Owner("kubernetes", pod[1].replace("_", "-"), part=container[1] if container else None)
    job = re.search(r"(?:/slurm[^/]*/uid_[0-9]+|slurmstepd[^/]*\.scope)/(?:job_)?([^/]+)(?:/step_([^/]+))?", path)
    return Owner("slurm", job[1], part=job[2]) if job and job[1] != "system" else None


def _container(path: str) -> Owner | None:
    found = [(match, engine) for pattern, engine in _CONTAINERS if (match := re.search(pattern, path))]
    if not found:
        return None
    match, engine = min(found, key=lambda pair: pair[0].start())  # the outermost is the one our engines know
    outside = path[: match.start()]
    unit, user = _unit(outside), re.search(r"/user(?:@([0-9]{1,10})\.service|-([0-9]{1,10})\.slice)", outside)
    around = unit.name if unit and unit.name not in ("docker.service", "containerd.service") else None
    return Owner("container", match[1], int(user[1] or user[2]) or None if user else None, engine, around)


def _unit(path: str) -> Owner | None:
    if path.startswith("/.."):  # outside our cgroup namespace: not a unit of the systemd that we can reach
        return None
    uid, owner = None, None
    for name in path.split("/"):
        if manager := re.fullmatch(r"user@([0-9]{1,10})\.service", name):
            uid, owner = int(manager[1]), None
        elif name.endswith(".service"):
            # systemd puts _ before a name that could clash with a cgroup's own files, such as cpu.service.
            owner = Owner("system_unit" if uid is None else "user_unit", name.removeprefix("_"), uid)
    return owner
