# SPDX-License-Identifier: GPL-3.0-or-later
"""How much a hold may take, and how its workers are started."""

from __future__ import annotations

import errno
import socket
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

from ..._probe.cpu import SystemMemory
from ..._probe.model import Device
from ..._record.lease import MARKER
from ..._steps import hold
from ..._system import clock, commands
from ..._system.engines import LABEL
from ..._system.errors import Failure, bad_argument
from ..._system.quantities import GIB, Size, show_size
from ..job import container_flags, process

VENDORS = ("nvidia", "amd", "ascend")
_LEAST_RESERVE, _RESERVE_SHARE = 2 * GIB, 0.05
_TURN_WAIT = 30.0
_PROGRAM = f"import os; exec(os.environ['{hold.SOURCE}'])"
# The worker writes its title for `ps` over its arguments, so they must be long enough.
_ROOM_FOR_TITLE = "gpulease hold".ljust(120)


class Request(NamedTuple):
    """Exactly one of the two is set."""

    size: Size | None
    keep_free: Size | None

    def __str__(self) -> str:
        return str(self.size) if self.size else f"all but {self.keep_free}"


def require_holdable(device: Device) -> None:
    if device.vendor == "cpu":
        raise bad_argument("devices", "holding refuses cpu: the system needs its memory. Choose an accelerator.")
    if device.vendor not in VENDORS:
        advice = "Only NVIDIA, AMD and Ascend devices can be held: choose them with `devices`."
        raise Failure("no_runtime", f"Cannot hold memory on {device.label}. {advice}")
    if device.runtime_id is None:
        raise Failure("no_runtime", f"The vendor's runtime cannot reach {device.label}. Choose other devices.")
    if device.total_bytes is None or device.free_bytes is None:
        raise Failure("probe_failed", f"The driver does not say how much of {device.label} is free.")


def reserve(device: Device, system: SystemMemory) -> int:
    """What the system keeps for itself. An APU's carve-out is not the system's."""
    carved_out = device.pools is not None and device.total_bytes == device.pools.get("vram_total_bytes")
    if not device.unified or carved_out:
        return 0
    return max(_LEAST_RESERVE, int((system.total or 0) * _RESERVE_SHARE))


def goal(request: Request, device: Device, system: SystemMemory) -> dict[str, Any]:
    total = device.total_bytes or 0
    return {
        "size": request.size.of(total) if request.size else None,
        "keep_free": request.keep_free.of(total) if request.keep_free else 0,
        "reserve": reserve(device, system),
    }


def most(wanted: dict[str, Any], device: Device, system: SystemMemory, held: int) -> int:
    """The most that a hold which has `held` now may have. Below zero if even holding nothing leaves too little."""
    room: int = (device.free_bytes or 0) - wanted["keep_free"]
    if wanted["reserve"] and system.available is not None:
        room = min(room, system.available + system.gpu_pool - wanted["reserve"])
    # A fixed size that shrinks is always allowed, even where the system is short.
    return held + (room if wanted["size"] is None else max(0, room))


def enough(wanted: dict[str, Any], amount: int, context: int = 0) -> bool:
    """On a device that is full, the context counts towards `size`: a job would get that memory too."""
    return amount > 0 and amount + context >= (wanted["size"] or 0)


def refusal(request: Request, wanted: dict[str, Any], device: Device, held: int, others: str) -> Failure:
    state = f"{show_size(device.free_bytes)} of {show_size(device.total_bytes)} is free"
    state += f" beside the {show_size(held)} held already" if held else ""
    state += f", and the system keeps {show_size(wanted['reserve'])}" if wanted["reserve"] else ""
    message = f"Cannot hold {request} on {device.label}: {state}. {others} Ask for less, or choose another device."
    return Failure("not_enough_memory", message, device=device.id, free_bytes=device.free_bytes)


def on_host(device: Device, hold_id: str) -> dict[str, Any]:
    env = {**commands.clean_environment(), **process.visibility([device], set()), MARKER: hold_id}
    argv = [sys.executable, "-I", "-S", "-c", _PROGRAM, device.vendor, _ROOM_FOR_TITLE]
    # An Ascend chip that one process has open can be refused to another's container.
    return {"argv": argv, "env": env, "stands_by": device.vendor != "ascend"}


def in_container(device: Device, hold_id: str, image: str, host: container_flags.Host) -> dict[str, Any]:
    """The worker ends when its input closes, and --rm then removes the container."""
    argv = [commands.which(host.engine) or host.engine, "run", "--rm", "--interactive", "--pull=never"]
    argv += ["--log-driver=none", "--network=none", "--no-healthcheck", f"--label={LABEL}={hold_id}"]
    argv += [f"--env={MARKER}={hold_id}", f"--env={hold.SOURCE}", *container_flags.device_flags([device], host)]
    argv += ["--entrypoint=python3", image, "-I", "-S", "-c", _PROGRAM, device.vendor, _ROOM_FOR_TITLE]
    return {**on_host(device, hold_id), "argv": argv, "env": {**commands.clean_environment(), MARKER: hold_id}}


def require_library(device: Device) -> None:
    """Before anything is changed. The library is loaded in a child, and not started."""
    from ..._keeper import holder_worker
    from ..._system.isolation import isolated

    def present() -> bool:
        return bool(holder_worker.open_library(device.vendor) or holder_worker.library_path(device.vendor))

    kind = holder_worker.RUNTIMES[device.vendor]
    if not isolated(present, timeout=60, reason="hold_failed", what=f"Loading the {kind.title} library"):
        advice = "Set `image` to an image that has it and python3, or put it in LD_LIBRARY_PATH."
        raise Failure("no_runtime", f"This host has no {kind.title} library ({kind.names[-1]}) to hold with. {advice}")


@contextmanager
def taking_turns(device_ids: list[str]) -> Iterator[None]:
    """Keep two accounts from each taking half of a device, and both failing.

    Accounts share no folder, so the lock is an abstract socket's name. Whoever cannot get it in time goes on anyway.
    """

    def claim(turn: socket.socket, device_id: str) -> bool:
        try:
            turn.bind(f"\0gpulease-hold-{device_id}")
        except OSError as error:
            return error.errno != errno.EADDRINUSE
        return True

    deadline = clock.now() + _TURN_WAIT
    with ExitStack() as turns:
        for device_id in sorted(device_ids):
            turn = turns.enter_context(socket.socket(socket.AF_UNIX))
            clock.wait_for(partial(claim, turn, device_id), deadline - clock.now())
        yield
