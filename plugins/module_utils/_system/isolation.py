# SPDX-License-Identifier: GPL-3.0-or-later
"""Call a function in a child process, for calls into a driver that may hang or crash."""

from __future__ import annotations

import json
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from . import clock
from .errors import Failure, explain
from .pipes import read_pipes


def keep_only(descriptor: int) -> None:
    """In a forked child: let go of the parent's locks and of the SSH connection."""
    null = os.open(os.devnull, os.O_RDWR)
    for standard in (0, 1, 2):
        os.dup2(null, standard)
    for name in os.listdir("/proc/self/fd"):
        if int(name) > 2 and int(name) != descriptor:
            with suppress(OSError):
                os.close(int(name))


def isolated(function: Callable[[], Any], *, timeout: float, reason: str, what: str) -> Any:
    """Return the function's value, which must be JSON. Its Failure is raised here; a hang or crash is `reason`."""
    reader, writer = os.pipe()
    pid = os.fork()
    if pid == 0:
        try:
            keep_only(writer)
            try:
                answer = {"value": function()}
            except Failure as failure:
                answer = {"reason": failure.reason, "msg": failure.msg}
            except Exception as error:
                answer = {"reason": reason, "msg": f"{what} failed: {explain(error)}"}
            with open(writer, "w") as pipe:
                json.dump(answer, pipe)
        finally:
            os._exit(0)
    os.close(writer)
    deadline = clock.now() + timeout
    try:
        (data,) = read_pipes([reader], deadline)
    finally:
        os.close(reader)
        os.kill(pid, signal.SIGKILL)
        clock.wait_for(lambda: os.waitpid(pid, os.WNOHANG)[0], 0.5)
    try:
        answer = json.loads(data)
    except ValueError:
        problem = f"did not answer within {timeout:g}s" if clock.now() >= deadline else "crashed"
        raise Failure(reason, f"{what} {problem}.") from None
    if "value" not in answer:
        raise Failure(answer["reason"], answer["msg"])
    return answer["value"]
