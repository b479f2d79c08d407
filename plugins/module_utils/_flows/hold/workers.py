# SPDX-License-Identifier: GPL-3.0-or-later
"""How a hold's workers are started, on the host or in an image, and whether they can be."""

from __future__ import annotations

import sys
from typing import NamedTuple

from ..._probe import nvidia
from ..._probe.access import container_flags, variables
from ..._probe.model import Device
from ..._record.holds import SOURCE
from ..._record.marker import MARKER
from ..._record.step_types import WorkerCommand
from ..._steps import hold_worker
from ..._system import commands, files, images
from ..._system.engines import LABEL
from ..._system.errors import Failure, bad_argument
from ..._system.isolation import isolated
from ..call import Call

_PROGRAM = f"import os; exec(os.environ['{SOURCE}'])"
# The worker writes its title for `ps` over its arguments, so they must be long enough.
_ROOM_FOR_TITLE = "gpulease hold".ljust(120)


class Runtime(NamedTuple):
    """Where the vendor's library is: on the host, or in an image."""

    image: str = ""
    host: container_flags.Host | None = None

    @property
    def engine(self) -> str | None:
        return self.host.engine if self.host else None

    def command(self, device: Device, hold_id: str) -> WorkerCommand:
        env = {**commands.clean_environment(), MARKER: hold_id}
        arguments = ["-I", "-S", "-c", _PROGRAM, device.vendor, _folders(device), _ROOM_FOR_TITLE]
        # An Ascend chip that one process has open can be refused to another's container.
        stands_by = device.vendor != "ascend"
        if self.host is None:
            env.update(variables.showing([device]))
            return {"argv": [sys.executable, *arguments], "env": env, "stands_by": stands_by}
        # The worker ends when its input closes, and --rm then removes the container.
        argv = [files.which(self.host.engine) or self.host.engine, "run", "--rm", "--interactive", "--pull=never"]
        argv += ["--log-driver=none", "--network=none", "--no-healthcheck", f"--label={LABEL}={hold_id}"]
        argv += [f"--env={MARKER}={hold_id}", f"--env={SOURCE}", *container_flags.device_flags([device], self.host)]
        argv += ["--entrypoint=python3", self.image, *arguments]
        return {"argv": argv, "env": env, "stands_by": stands_by}


def prepare(call: Call, devices: list[Device]) -> Runtime:
    """Call it outside the lock, since a pull can take an hour."""
    image = (call.params["image"] or "").strip()
    if not image:
        container_flags.require_access(devices)
        for device in {device.vendor: device for device in devices}.values():
            _require_library(device)
        return Runtime()
    if image.startswith("-"):
        raise bad_argument("image", "give the name of an image.")
    engine, version = images.find(call.params["engine"], image)
    host = container_flags.inspect_host(engine, devices)
    container_flags.device_flags(devices, host)
    if host.rootless:
        container_flags.require_access(devices)
    if not version:
        if not call.check_mode:
            images.pull(engine, image)
        call.changed = True
        call.summary.append(f"{'Would pull' if call.check_mode else 'Pulled'} {image}.")
    return Runtime(image, host)


def _folders(device: Device) -> str:
    """The worker imports nothing of ours, so it is told where the probe looks."""
    return ":".join(nvidia.LIBRARY_FOLDERS if device.vendor == "nvidia" else ())


def _require_library(device: Device) -> None:
    """Before anything is changed. The library is loaded in a child, and not started."""

    def present() -> bool:
        return bool(
            hold_worker.open_library(device.vendor) or hold_worker.library_path(device.vendor, _folders(device))
        )

    kind = hold_worker.RUNTIMES[device.vendor]
    if not isolated(present, timeout=60, reason="hold_failed", what=f"Loading the {kind.title} library"):
        advice = "Set `image` to an image that has it and python3, or put it in LD_LIBRARY_PATH."
        raise Failure("no_runtime", f"This host has no {kind.title} library ({kind.names[-1]}) to hold with. {advice}")
