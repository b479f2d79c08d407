# SPDX-License-Identifier: GPL-3.0-or-later
"""How a hold's workers are started, on the host or in an image, and whether they can be."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from ..._probe.model import Device
from ..._record.lease import MARKER
from ..._steps import hold
from ..._system import commands
from ..._system.engines import LABEL
from ..._system.errors import Failure, bad_argument
from ..call import Call
from ..job import container_flags, process

_PROGRAM = f"import os; exec(os.environ['{hold.SOURCE}'])"
# The worker writes its title for `ps` over its arguments, so they must be long enough.
_ROOM_FOR_TITLE = "gpulease hold".ljust(120)

Starter = Callable[[Device, str], dict[str, Any]]


def prepare(call: Call, devices: list[Device]) -> tuple[Starter, str | None]:
    """Returns the engine too, for an image. Call it outside the lock, since a pull can take an hour."""
    image = (call.params["image"] or "").strip()
    if not image:
        container_flags.require_access(devices)
        for device in {device.vendor: device for device in devices}.values():
            _require_library(device)
        return _on_host, None
    if image.startswith("-"):
        raise bad_argument("image", "give the name of an image.")
    from ..job import container

    engine, version = container.find_image(call.params["engine"], image)
    host = container_flags.inspect_host(engine, devices)
    container_flags.device_flags(devices, host)
    if host.rootless:
        container_flags.require_access(devices)
    if not version:
        if not call.check_mode:
            container.pull(engine, image)
        call.changed = True
        call.summary.append(f"{'Would pull' if call.check_mode else 'Pulled'} {image}.")
    return (lambda device, hold_id: _in_container(device, hold_id, image, host)), engine.name


def _on_host(device: Device, hold_id: str) -> dict[str, Any]:
    env = {**commands.clean_environment(), **process.visibility([device], set()), MARKER: hold_id}
    argv = [sys.executable, "-I", "-S", "-c", _PROGRAM, device.vendor, _ROOM_FOR_TITLE]
    # An Ascend chip that one process has open can be refused to another's container.
    return {"argv": argv, "env": env, "stands_by": device.vendor != "ascend"}


def _in_container(device: Device, hold_id: str, image: str, host: container_flags.Host) -> dict[str, Any]:
    """The worker ends when its input closes, and --rm then removes the container."""
    argv = [commands.which(host.engine) or host.engine, "run", "--rm", "--interactive", "--pull=never"]
    argv += ["--log-driver=none", "--network=none", "--no-healthcheck", f"--label={LABEL}={hold_id}"]
    argv += [f"--env={MARKER}={hold_id}", f"--env={hold.SOURCE}", *container_flags.device_flags([device], host)]
    argv += ["--entrypoint=python3", image, "-I", "-S", "-c", _PROGRAM, device.vendor, _ROOM_FOR_TITLE]
    return {**_on_host(device, hold_id), "argv": argv, "env": {**commands.clean_environment(), MARKER: hold_id}}


def _require_library(device: Device) -> None:
    """Before anything is changed. The library is loaded in a child, and not started."""
    from ..._steps import hold_worker
    from ..._system.isolation import isolated

    def present() -> bool:
        return bool(hold_worker.open_library(device.vendor) or hold_worker.library_path(device.vendor))

    kind = hold_worker.RUNTIMES[device.vendor]
    if not isolated(present, timeout=60, reason="hold_failed", what=f"Loading the {kind.title} library"):
        advice = "Set `image` to an image that has it and python3, or put it in LD_LIBRARY_PATH."
        raise Failure("no_runtime", f"This host has no {kind.title} library ({kind.names[-1]}) to hold with. {advice}")
