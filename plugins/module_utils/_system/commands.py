# SPDX-License-Identifier: GPL-3.0-or-later
"""Run a program with a deadline that holds even when the program cannot be killed."""

from __future__ import annotations

import ctypes
import os
import pwd
import signal
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import IO, NamedTuple, cast

from . import clock
from .errors import Failure
from .files import SYSTEM_PATH, which
from .pipes import read_pipes
from .text import last_words

_PR_SET_PDEATHSIG = 1
# What the tools that we run need. Nothing else of the caller's is passed on: CI runners end every
# process that carries their tracking variable.
_KEPT = ("PATH", "HOME", "USER", "LOGNAME", "LANG", "LC_ALL", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH", "CONTAINER_HOST")
_KEPT_FAMILIES = ("XDG_CONFIG_", "XDG_DATA_", "XDG_STATE_", "XDG_CACHE_", "CONTAINERS_")
_KEPT_FOR_DOCKER = ("DOCKER_HOST", "DOCKER_CONTEXT", "DOCKER_CONFIG")


class Output(NamedTuple):
    code: int | None  # None: it could not be started, or did not finish in time
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def complaint(self) -> str:
        return last_words(self.err) or last_words(self.out) or f"exit code {self.code}"

    def require(self, reason: str, what: str) -> str:
        """The standard output, or a Failure that reads '<what>: <complaint>'."""
        if not self.ok:
            raise Failure(reason, f"{what}: {self.complaint}")
        return self.out


def clean_environment(uid: int | None = None) -> dict[str, str]:
    """The environment for a command or daemon of this account, or of `uid`."""
    if uid is None or uid == os.geteuid():
        uid = os.geteuid()
        env = {k: v for k, v in os.environ.items() if k in _KEPT + _KEPT_FOR_DOCKER or k.startswith(_KEPT_FAMILIES)}
    else:
        account = pwd.getpwuid(uid)
        env = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name}
    env.setdefault("PATH", SYSTEM_PATH)
    if uid and os.path.isdir(f"/run/user/{uid}"):
        env["XDG_RUNTIME_DIR"] = f"/run/user/{uid}"
    return env


def dying_with_us() -> Callable[[], None]:
    """A `preexec_fn` for a child that must not act once we have been killed."""
    prctl, parent = ctypes.CDLL(None).prctl, os.getpid()

    def tie() -> None:
        prctl(_PR_SET_PDEATHSIG, signal.SIGKILL, 0, 0, 0)
        if os.getppid() != parent:
            os._exit(1)

    return tie


def run(
    argv: Sequence[str],
    *,
    timeout: float = 30,
    env: Mapping[str, str] | None = None,
    uid: int | None = None,
    tied: bool = False,
    folder: str = "/",
) -> Output:
    """Run `argv` with no shell. Root can pass `uid` to run it as that user. Never raises for the program's faults.

    A `tied` program dies with us. Every stop is tied: one that outlived us could land after the keeper's restore.
    """
    try:
        user = group = groups = None
        if uid is not None and uid != os.geteuid():
            account = pwd.getpwuid(uid)
            user, group, groups = uid, account.pw_gid, os.getgrouplist(account.pw_name, account.pw_gid)
        child = subprocess.Popen(
            [which(argv[0]) or argv[0], *argv[1:]],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=clean_environment(uid) if env is None else env,
            cwd=folder,
            start_new_session=True,
            user=user,
            group=group,
            extra_groups=groups,
            preexec_fn=dying_with_us() if tied else None,
        )
    except (OSError, KeyError) as error:
        return Output(None, "", f"cannot run {argv[0]}: {error}")
    stdout, stderr = cast(IO[bytes], child.stdout), cast(IO[bytes], child.stderr)
    deadline = clock.now() + timeout
    with stdout, stderr:
        # What it left running may keep the pipes open, so its exit counts too.
        out, err = read_pipes([stdout.fileno(), stderr.fileno()], deadline, child.poll)
    if clock.wait_for(lambda: child.poll() is not None, deadline - clock.now()):
        return Output(child.returncode, out.decode(errors="replace"), err.decode(errors="replace"))
    with suppress(OSError):
        os.killpg(child.pid, signal.SIGKILL)
    clock.wait_for(lambda: child.poll() is not None, 0.2)
    return Output(None, out.decode(errors="replace"), f"{argv[0]} did not answer within {timeout:g}s")
