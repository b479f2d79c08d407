# SPDX-License-Identifier: GPL-3.0-or-later
"""Which devices a container was given, from its engine's `inspect`. Attached does not mean in use."""

from __future__ import annotations

import json
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any, NamedTuple

from .._system import engines
from .._system.errors import Failure
from .._system.files import read_bytes
from .._system.text import listed, printable
from . import selection
from .access.variables import BY_VENDOR
from .devices import siblings
from .model import Device

_VENDORS = {"nvidia": "nvidia", "amd": "amd", "ascend": "ascend", "huawei": "ascend", "intel": "intel"}


class Request(NamedTuple):
    """What a container asks for. A privileged one can reach every device, which does not make it a user of any."""

    paths: list[str]  # on the host: nodes, or folders of them
    names: list[tuple[str | None, str]]  # a vendor (None: any GPU) and `all`, a number, a range or a UUID


class Container(NamedTuple):
    engine: engines.Engine
    id: str
    name: str
    pid: int | None
    label: str | None  # the job or hold of ours that it belongs to
    devices: list[str]  # the ids of those attached
    unit: str | None = None  # the service that podman says started it
    ports: tuple[str, ...] = ()  # that it publishes on the host
    kept_to: tuple[str, ...] = ()  # the ids of the devices that its variables choose, if they choose any

    def view(self) -> dict[str, Any]:
        return {"engine": self.engine.name, "id": self.id, "name": self.name, "pid": self.pid, "devices": self.devices}


def requested(inspected: object) -> Request:
    host, config = _part(inspected, "HostConfig"), _part(inspected, "Config")
    given = [_part(entry, "PathOnHost") for entry in _items(host, "Devices")]
    given += [_part(entry, "Source") for entry in _items(inspected, "Mounts") if _part(entry, "Source") != "/dev"]
    names: list[tuple[str | None, str]] = []
    for entry in _items(host, "DeviceRequests"):
        driver, count, ids = _part(entry, "Driver"), _part(entry, "Count"), _items(entry, "DeviceIDs")
        if driver == "cdi":
            given += ids
        elif driver in ("nvidia", "amd") or "'gpu'" in str(_items(entry, "Capabilities")):
            first = [] if not isinstance(count, int) or not count else ["all"] if count < 0 else [f"0-{count - 1}"]
            names += [(_VENDORS.get(str(driver)), str(name)) for name in ids or first]
    # A base image sets these variables itself, and they do nothing without the vendor's runtime.
    variables = _variables(inspected)
    for vendor, its in BY_VENDOR.items():
        if vendor in f"{_part(host, 'Runtime')} {_part(inspected, 'OCIRuntime')}":
            names += [(vendor, name) for name in variables.get(its.for_containers, "").split(",")]
    # Rootless podman turns --device into a mount that shows in neither list.
    words = [part for word in _items(config, "CreateCommand") for part in _option_parts(str(word))]
    for option, value in zip(words, words[1:]):
        if option == "--device":
            given.append(value.partition(":")[0] if value.startswith("/") else value)
        elif option == "--gpus":
            names += [(None, name) for name in value.strip('"').removeprefix("device=").split(",")]
    texts = [item for item in (*given, *_spec_paths(inspected)) if isinstance(item, str)]
    for cdi in filter(None, (re.fullmatch(r"([a-z]+)\.com/[\w.-]+=(.+)", text) for text in texts)):
        names += [(_VENDORS[cdi[1]], cdi[2])] if cdi[1] in _VENDORS else []
    paths = [text.rstrip("/") for text in texts if text.startswith("/dev/")]
    chosen = [(vendor, name.strip()) for vendor, name in names if name.strip() not in ("", "none", "void")]
    return Request(paths, chosen)


def attached(inspected: object, devices: list[Device]) -> list[str]:
    """The ids of those of `devices`, the host's, that the container was given."""
    request = requested(inspected)
    found = {
        device.id
        for device in devices
        for node in (*device.nodes, *device.display_nodes)
        if any(node == path or node.startswith(path + "/") for path in request.paths)
    }
    for vendor, name in request.names:
        vendor = vendor or ("nvidia" if any(device.vendor == "nvidia" for device in devices) else "amd")
        found.update(device.id for device in _named(name, [device for device in devices if device.vendor == vendor]))
    return [device.id for device in devices if device.id in found]


def _named(name: str, devices: list[Device]) -> list[Device]:
    """A vendor counts its own cards from 0. `1:2` is the third MIG instance of the second card."""
    cards = list(dict.fromkeys(device.parent_id or device.id for device in devices))

    def numbered(number: int) -> list[Device]:
        if devices and devices[0].vendor == "ascend":
            return [device for device in devices if f"/dev/davinci{number}" in device.nodes]
        return [device for device in devices if cards.index(device.parent_id or device.id) == number]

    if mig := re.fullmatch(r"([0-9]{1,4}):([0-9]{1,4})", name):
        return numbered(int(mig[1]))[int(mig[2]) :][:1]
    with suppress(Failure):
        groups = (numbered(t) if isinstance(t, int) else selection.matches(t, devices) for t in selection.parse(name))
        return [device for group in groups for device in group]
    return []


def _kept_to(inspected: object, devices: list[Device]) -> tuple[str, ...]:
    """A runtime counts the devices that it was given from 0, and HIP those that ROCr shows."""
    env, found = _variables(inspected), []
    for vendor, its in BY_VENDOR.items():
        shown = [device for device in devices if device.vendor == vendor]
        hip = [env.get("HIP_VISIBLE_DEVICES") or env.get("CUDA_VISIBLE_DEVICES")] if vendor == "amd" else []
        choices = [choice for choice in (env.get(its.for_processes), *hip) if choice]
        for choice in choices:
            words = [word.strip() for word in choice.split(",")]
            ids = tuple(word for word in words if word and not word.isdecimal())
            shown = [one for at, one in enumerate(shown) if str(at) in words or (one.runtime_id or "").startswith(ids)]
        found += [device.id for device in shown if choices]
    return tuple(found)


def _variables(inspected: object) -> dict[str, str]:
    return dict(str(entry).partition("=")[::2] for entry in _items(_part(inspected, "Config"), "Env"))


def describe(engine: engines.Engine, inspected: object, devices: list[Device]) -> Container:
    pid, label = _part(inspected, "State", "Pid"), _part(inspected, "Config", "Labels", engines.LABEL)
    ports = published if isinstance(published := _part(inspected, "NetworkSettings", "Ports"), dict) else {}
    unit = _part(inspected, "Config", "Labels", "PODMAN_SYSTEMD_UNIT")
    given = attached(inspected, devices)
    return Container(
        engine,
        str(_part(inspected, "Id") or ""),
        printable(str(_part(inspected, "Name") or "").removeprefix("/")),
        pid if isinstance(pid, int) and pid else None,
        label if isinstance(label, str) else None,
        given,
        unit if isinstance(unit, str) else None,
        tuple(str(_part(binding, "HostPort")) for port in ports for binding in _items(ports, port)),
        _kept_to(inspected, [device for device in devices if device.id in given or not given]),
    )


def every(devices: list[Device], stopped_too: bool = False) -> list[Container]:
    """The containers of this account's engines. An engine that it cannot reach is not one of them."""
    found = []
    for engine in engines.installed():
        with suppress(Failure):
            ids = engine.containers(stopped_too=stopped_too)
            found += [describe(engine, inspected, devices) for inspected in engine.inspect(*ids)]
    return found


def running(devices: list[Device]) -> list[Container]:
    """Those that have any of `devices` attached."""
    ids = {device.id for device in devices}
    return [container for container in every(siblings(devices)) if ids.intersection(container.devices)]


def exclusive(devices: list[Device]) -> list[Device]:
    """Those that a container claims by merely mounting them: others then get error -8020."""
    return [device for device in devices if device.vendor == "ascend"]


def require_unclaimed(devices: list[Device], ours: Collection[str] = ()) -> None:
    """`ours` are the ids of the job and hold that make way."""
    if chips := exclusive(devices):
        claims = [found for found in running(chips) if found.label not in ours]
        if claims:
            raise claimed(claims, chips)


def claimed(containers: list[Container], chips: list[Device]) -> Failure:
    taken = listed(chip.label for chip in chips if any(chip.id in found.devices for found in containers))
    names = listed(f"{found.name} ({found.engine.name})" for found in containers)
    advice = "No other container can use a mounted chip, even an idle one. Stop it, or choose other devices."
    return Failure("blocked", f"The running container {names} has {taken} mounted. {advice}")


def _option_parts(word: str) -> list[str]:
    return word.split("=", 1) if word.startswith("--") else [word]


def _spec_paths(inspected: object) -> list[object]:
    """From podman's OCI spec, which also covers containers that were made through its API."""
    path = _part(inspected, "OCIConfigPath")
    if not isinstance(path, str) or not path.endswith("/config.json") or _part(inspected, "HostConfig", "Privileged"):
        return []
    try:
        spec = json.loads(read_bytes(path) or "{}")
    except ValueError:
        return []
    return [_part(mount, "source") for mount in _items(spec, "mounts")]


def _part(value: object, *keys: str) -> object:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _items(value: object, key: str) -> list[object]:
    """Lists can be null, empty or absent."""
    found = _part(value, key)
    return found if isinstance(found, list) else []
