# SPDX-License-Identifier: GPL-3.0-or-later
"""Becomes a hand-started server again. It runs as a script, imports nothing of ours, and ends in exec."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import json
import os
import resource
import signal
import socket
import stat
import sys
import time
from contextlib import suppress
from typing import Any

SLOT_BYTES = 1024
_PR_SET_NO_NEW_PRIVS = 38


def main(record: str, step_id: str, slot_path: str, spare_log: str) -> None:
    """The slot names the process that was started last. That outlasts exec, so no second one starts beside it."""
    slot = os.open(slot_path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
    fcntl.flock(slot, fcntl.LOCK_EX)
    launch = _launch(record, step_id)
    earlier = None
    with suppress(ValueError):
        earlier = json.loads(os.read(slot, SLOT_BYTES)).get("identity")
    if launch is None or (earlier and _identity(earlier[1]) == earlier):
        return
    if launch.get("reports_exit") and (child := os.fork()):
        os.close(slot)
        _report_exit(child, record, step_id, slot_path)
        return
    me = _identity(os.getpid())
    _report(slot, identity=me)
    try:
        if spare_log and None in launch["outputs"]:
            with suppress(OSError):
                _send_to(spare_log.encode(errors="surrogateescape"), 0o600, 1, 2)
        _become(launch)
    except OSError as error:
        _report(slot, identity=me, error=f"{os.fsdecode(error.filename or 'the start')[-100:]}: {error.strerror}")
        raise SystemExit(127) from error


def _report_exit(child: int, record: str, step_id: str, slot_path: str) -> None:
    """For a start command. If that is itself the server, we leave it once it is restored."""
    identity = _identity(child) or [_boot_id(), child, 0]
    while _launch(record, step_id):
        pid, status = os.waitpid(child, os.WNOHANG)
        if pid:
            with suppress(OSError):
                _report(os.open(slot_path, os.O_WRONLY | os.O_NOFOLLOW), identity=identity, exit_code=_code(status))
            return
        time.sleep(0.05)


def _code(status: int) -> int:
    code = os.waitstatus_to_exitcode(status)
    return code if code >= 0 else 128 - code


def _boot_id() -> str:
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()


def _launch(record: str, step_id: str) -> Any:
    """None once the step has been undone or forgotten."""
    for _attempt in range(20):  # a read can overlap two saves
        with suppress(ValueError, FileNotFoundError), open(record, "rb") as file:
            steps = [step.get("restart", step) for step in json.load(file)["steps"]]
            steps += [step["alone"] for step in steps if "alone" in step]
            return next((step["launch"] for step in steps if step.get("id") == step_id), None)
    return None


def _identity(pid: int) -> list[Any] | None:
    with suppress(OSError), open(f"/proc/{pid}/stat", "rb") as file:
        fields = file.read().rpartition(b") ")[2].split()
        if fields[0] not in b"ZX" or int(fields[17]) > 1:
            return [_boot_id(), pid, int(fields[19])]
    return None


def _report(slot: int, **facts: Any) -> None:
    with suppress(OSError):
        os.pwrite(slot, json.dumps(facts).encode().ljust(SLOT_BYTES), 0)


def _become(launch: dict[str, Any]) -> None:
    for number, (soft, hard) in enumerate(launch["limits"]):
        try:
            resource.setrlimit(number, (soft, hard))
        except (OSError, ValueError):  # as near as this account may go
            with suppress(OSError, ValueError):
                most = resource.getrlimit(number)[1]
                resource.setrlimit(number, (most if soft < 0 else min(soft, most), most))
    with suppress(OSError):
        os.setpriority(os.PRIO_PROCESS, 0, launch["nice"])
    with suppress(OSError):
        os.sched_setaffinity(0, launch["processors"])
    if launch["no_new_privileges"]:
        ctypes.CDLL(None).prctl(_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)
    if os.geteuid() == 0:
        if sorted(os.getgroups()) != launch["groups"]:
            os.setgroups(launch["groups"])
        os.setgid(launch["gid"])
        os.setuid(launch["uid"])
    # From here on it is the server's user who opens every path.
    os.umask(launch["umask"])
    os.chdir(_bytes(launch["folder"]))
    for descriptor, path in enumerate(launch["outputs"], 1):
        if path:
            with suppress(OSError):  # a log that cannot be opened must not keep the server down
                _send_to(_bytes(path), 0o666, descriptor)
    for path in launch.get("sockets", ()):
        _remove_if_stale(_bytes(path))
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    signal.signal(signal.SIGHUP, signal.SIG_IGN if launch["nohup"] else signal.SIG_DFL)
    environment = {_bytes(name): _bytes(value) for name, value in launch["environment"].items()}
    os.execve(_bytes(launch["path"]), [_bytes(word) for word in launch["argv"]], environment)


def _remove_if_stale(path: bytes) -> None:
    """llama-server leaves its Unix socket behind, and then cannot bind it."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as client:
        client.settimeout(1)
        if stat.S_ISSOCK(os.lstat(path).st_mode) and client.connect_ex(path) == errno.ECONNREFUSED:
            os.unlink(path)


def _send_to(path: bytes, mode: int, *descriptors: int) -> None:
    log = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT | os.O_NOFOLLOW | os.O_NONBLOCK | os.O_NOCTTY, mode)
    os.set_blocking(log, True)
    for descriptor in descriptors:
        os.dup2(log, descriptor)


def _bytes(text: str) -> bytes:
    return text.encode("latin-1")


if __name__ == "__main__":
    main(*sys.argv[1:])
