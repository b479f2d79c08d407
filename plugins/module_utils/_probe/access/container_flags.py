# SPDX-License-Identifier: GPL-3.0-or-later
"""The options that give a container its devices, for each vendor and engine."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from ..._system import files
from ..._system.engines import Engine
from ..._system.errors import Failure
from ..devices import siblings
from ..model import Device
from .variables import BY_VENDOR

_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")
_PODMAN_HELPERS = tuple(f"/usr{local}/{lib}/podman" for local in ("", "/local") for lib in ("libexec", "lib"))
_NVIDIA_HOOKS = ("nvidia-container-runtime-hook", "nvidia-container-toolkit")
_ASCEND_DRIVER = (
    "/usr/local/dcmi",
    "/usr/local/bin/npu-smi",
    "/usr/local/sbin/npu-smi",
    "/usr/local/Ascend/driver",
    "/etc/ascend_install.info",
    "/etc/hccn.conf",
)
_ASCEND_LOGS = ("/var/log/npu",)


class Host(NamedTuple):
    """What the flags depend on."""

    engine: str
    rootless: bool = False
    selinux: bool = False
    has_init: bool = True
    nvidia_hook: bool = False
    cdi_names: frozenset[str] = frozenset()  # of nvidia.com/gpu
    card_numbers: Mapping[str, int] = {}  # NVIDIA's own, by device id; they differ from ours beside MIG
    node_groups: Mapping[str, int] = {}
    paths: frozenset[str] = frozenset()  # those of Ascend's that exist


def inspect_host(engine: Engine, devices: list[Device]) -> Host:
    nodes = [node for device in devices for node in (*device.nodes, *device.shared_nodes) if os.path.exists(node)]
    specs = (files.read_text(f"{folder}/{name}") or "" for folder in _CDI_FOLDERS for name in files.list_folder(folder))
    names = (re.findall(r"""\bname["']?\s*:\s*["']?([\w:.-]+)""", spec) for spec in specs if "nvidia.com/gpu" in spec)
    cards = dict.fromkeys(other.parent_id or other.id for other in siblings(devices) if other.vendor == "nvidia")
    return Host(
        engine=engine.name,
        rootless=engine.name == "podman" and os.geteuid() != 0,
        selinux=os.path.exists("/sys/fs/selinux/enforce"),
        has_init=engine.name != "podman" or bool(files.which("catatonit", _PODMAN_HELPERS)),
        nvidia_hook=any(map(files.which, _NVIDIA_HOOKS)),
        cdi_names=frozenset(name for found in names for name in found),
        card_numbers={card: number for number, card in enumerate(cards)},
        node_groups={node: os.stat(node).st_gid for node in nodes},
        paths=frozenset(filter(os.path.exists, _ASCEND_DRIVER + _ASCEND_LOGS)),
    )


def require_access(devices: list[Device]) -> None:
    """For what runs with this account's own rights."""
    for node in (node for device in devices for node in (*device.nodes, *device.shared_nodes)):
        # MIG's capability nodes are read-only, and an open one is all that the driver asks for.
        mode = os.R_OK if node.startswith("/dev/nvidia-caps/") else os.R_OK | os.W_OK
        if os.path.exists(node) and not os.access(node, mode):
            raise Failure("not_permitted", f"This account cannot open {node}. Add it to that node's group.")


def device_flags(devices: list[Device], host: Host, mounted: Collection[str] = ()) -> list[str]:
    """`mounted` are the paths in the container that the user mounts, since an engine refuses a second mount there."""
    nvidia = [device for device in devices if device.vendor == "nvidia"]
    others = [device for device in devices if device.vendor not in ("nvidia", "cpu")]
    vendors = {device.vendor for device in devices}
    nodes = list(dict.fromkeys(node for device in others for node in (*device.nodes, *device.shared_nodes)))
    if nvidia and host.engine == "docker" and host.nvidia_hook:
        # docker reads the value as CSV, so a list needs quotes of its own.
        flags = ["--gpus", '"device=' + ",".join(device.id for device in nvidia) + '"']
    else:
        # CUDA images ask for every card by this variable, which a default nvidia runtime or hook obeys.
        flags = [
            f"--env={BY_VENDOR['nvidia'].for_containers}=void",
            *(f"--device={_cdi_name(device, host)}" for device in nvidia),
        ]
    flags += [f"--device={node}" for node in nodes]
    groups = sorted({host.node_groups.get(node, 0) for node in nodes} - {0})
    if groups:  # by number, since names are looked up in the image
        flags += ["--group-add=keep-groups"] if host.rootless else [f"--group-add={group}" for group in groups]
    if "amd" in vendors:
        flags.append("--security-opt=seccomp=unconfined")
    if "ascend" in vendors:
        paths = host.paths.difference(mounted)
        flags += [f"--volume={path}:{path}:ro" for path in _ASCEND_DRIVER if path in paths]
        flags += [f"--volume={path}:{path}" for path in _ASCEND_LOGS if path in paths]
    if host.selinux and vendors != {"cpu"}:
        flags.append("--security-opt=label=disable")
    return flags


def _cdi_name(device: Device, host: Host) -> str:
    for name in (device.id, str(host.card_numbers.get(device.id))):  # older specs have only numbers
        if name in host.cdi_names:
            return f"nvidia.com/gpu={name}"
    advice = "Install the NVIDIA Container Toolkit, and run: nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
    raise Failure("engine_failed", f"{host.engine} has no way to pass on {device.label}. {advice}")
