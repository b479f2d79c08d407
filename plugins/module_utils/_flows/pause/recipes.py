# SPDX-License-Identifier: GPL-3.0-or-later
"""Read what a container was made from, so that it can be made again if it is removed while it is paused."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from ..._record.step_types import ContainerRecipe, ContainerRef
from ..._steps import inside
from ..._system.errors import Failure
from . import clients

_BUILT_IN_NETWORKS = ("bridge", "host", "none", "podman", "pasta", "slirp4netns")
_ENDPOINT_FIELDS = ("IPAMConfig", "Links", "Aliases", "DriverOpts")
# What `run` was told about these can depend on its folder or its environment, so inspect's answer takes their place.
_FROM_INSPECT = (
    "-v",
    "--volume",
    "--volumes-from",
    "-e",
    "--env",
    "--env-file",
    "--env-host",
    "--label-file",
    "--name",
)
_ONLY_ONCE = ("--detach", "--replace", "--cidfile", "--pull", "--sig-proxy", "--detach-keys", "-a", "--attach")


def remembered(known: ContainerRef, facts: Mapping[str, Any]) -> ContainerRef:
    """With its recipe, where the engine gives enough for one."""
    recipe = _for_docker(facts) if known["engine"] == "docker" else _for_podman(facts)
    if recipe is None:
        return known
    names = [name for name in facts["NetworkSettings"].get("Networks") or () if name not in _BUILT_IN_NETWORKS]
    with suppress(Failure, ValueError):
        found = json.loads(inside.engine_of(known).ask("network", "inspect", "--", *names)) if names else []
        recipe["networks"] = {name: {**one, "Containers": None, "containers": None} for name, one in zip(names, found)}
    return {**known, "recipe": recipe}


def _blank(facts: Mapping[str, Any]) -> ContainerRecipe:
    return {
        "image": facts["Config"]["Image"],
        "networks": {},
        "volumes": [mount["Name"] for mount in facts["Mounts"] if mount["Type"] == "volume"],
        "body": {},
        "options": [],
        "command": [],
        "environment": [],
    }


def _for_docker(facts: Mapping[str, Any]) -> ContainerRecipe:
    config, settings, short_id = dict(facts["Config"]), dict(facts["HostConfig"]), facts["Id"][:12]
    if config["Hostname"] == short_id or settings["NetworkMode"].startswith(("container:", "host")):
        config["Hostname"] = ""
    # An unnamed volume outlives its container, but a new container would get a new one.
    volumes = {mount["Destination"]: mount["Name"] for mount in facts["Mounts"] if mount["Type"] == "volume"}
    binds, mounts = list(settings.get("Binds") or ()), [dict(mount) for mount in settings.get("Mounts") or ()]
    for mount in mounts:
        if mount["Target"] in volumes:
            mount["Source"] = volumes.pop(mount["Target"])
    bound = {bind.split(":")[1] for bind in binds if ":" in bind}
    if not settings.get("VolumesFrom"):
        binds += [f"{name}:{place}" for place, name in volumes.items() if place not in bound]
    endpoints = {}
    for name, endpoint in (facts["NetworkSettings"].get("Networks") or {}).items():
        endpoints[name] = {field: endpoint.get(field) for field in _ENDPOINT_FIELDS}
        endpoints[name]["Aliases"] = [alias for alias in endpoint.get("Aliases") or () if alias != short_id]
    settings.update(Binds=binds, Mounts=mounts)
    return {
        **_blank(facts),
        "body": {**config, "HostConfig": settings, "NetworkingConfig": {"EndpointsConfig": endpoints}},
    }


def _for_podman(facts: Mapping[str, Any]) -> ContainerRecipe | None:
    """None for one that was made through podman's API, which leaves no command."""
    command = facts["Config"].get("CreateCommand") or [""]
    call = clients.parse("podman", command[1:])
    if call is None or call.verb not in ("run", "create") or not call.rest:
        return None
    options = []
    for name, value in call.options:
        if name == "--pod":
            options.append(f"--pod={facts['Pod']}")
        elif name in (*_FROM_INSPECT, *_ONLY_ONCE) or (name == "--mount" and _is_inspected(value or "")):
            continue
        elif value is not None:
            options.append(f"{name}={value}")
        elif (switches := name if name.startswith("--") else name.replace("d", "")) != "-":
            options.append(switches)
    for mount in (one for one in facts["Mounts"] if one["Type"] in ("bind", "volume")):
        how = ",".join(
            filter(None, ["rw" if mount["RW"] else "ro", mount["Propagation"] if mount["Type"] == "bind" else ""])
        )
        options.append(f"--volume={mount.get('Name') or mount['Source']}:{mount['Destination']}:{how}")
    options += [f"--label={name}={value}" for name, value in (facts["Config"].get("Labels") or {}).items()]
    environment = [entry for entry in facts["Config"]["Env"] if entry != f"HOSTNAME={facts['Id'][:12]}"]
    return {**_blank(facts), "options": options, "command": call.rest[1:], "environment": environment}


def _is_inspected(mount: str) -> bool:
    return not any(field.startswith("type=") and field[5:] not in ("bind", "volume") for field in mount.split(","))
