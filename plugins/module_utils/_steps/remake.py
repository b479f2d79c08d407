# SPDX-License-Identifier: GPL-3.0-or-later
"""Make a paused container again that has been removed meanwhile, as `prune` does to all that are stopped."""

from __future__ import annotations

import json
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

from .._record.lease import Lease
from .._record.step_types import ContainerRecipe, ContainerRef
from .._system import engines, http
from .._system.engines import Engine
from .._system.errors import Failure
from .._system.text import last_words, listed
from . import inside

_NETWORK_FIELDS = ("Name", "Driver", "EnableIPv6", "IPAM", "Internal", "Attachable", "Options", "Labels")


def remake(lease: Lease, known: ContainerRef, ids: Mapping[str, str], timeout: float) -> inside.Inspected:
    """`ids` has the present id of each container whose namespace it may share, by the earlier id and by name."""
    engine, recipe = inside.engine_of(known), known.get("recipe")
    if recipe is None:
        raise Failure("restore_failed", f"The container has been removed from {engine.name}.")
    lost = ["what it had written outside its mounts (its writable layer)"]
    lost += [f"its volume {name[:24]}" for name in recipe["volumes"] if not _exists(engine, "volume", name)]
    image = recipe["image"]
    if not _exists(engine, "image", known["image"]):
        if not _exists(engine, "image", image):
            engine.ask("pull", "--", image, timeout=timeout)
        lease.note(f"The image of the container {known['name']} was removed. It now has the present {image}.")
    elif engine.run("image", "inspect", "--format={{.Id}}", "--", image).out.strip() != known["image"]:
        image = known["image"]  # the name has moved on to another
    # First, so that a crash after the making cannot lose it.
    lease.note(f"The container {known['name']} was removed during the lease, and is made again. Lost: {listed(lost)}.")
    for name, network in recipe["networks"].items():
        if not _exists(engine, "network", name):
            _make_network(engine, network)
    make = _make_in_docker if engine.name == "docker" else _make_in_podman
    make(engine, known["name"], image, recipe, ids)
    facts = inside.inspect(engine, known["name"])
    if facts is None:
        raise Failure("restore_failed", "It was removed again as soon as it was made.")
    return facts


def _exists(engine: Engine, what: str, name: str) -> bool:
    return engine.run(what, "inspect", "--", name).ok


def _joined(text: str, ids: Mapping[str, str]) -> str:
    return re.sub(r"(?<=container:)[\w.-]+$", lambda match: _present_id(match[0], ids), text)


def _present_id(name: str, ids: Mapping[str, str]) -> str:
    return ids.get(name) or next((now for old, now in ids.items() if len(name) >= 12 and old.startswith(name)), name)


def _make_in_podman(engine: Engine, name: str, image: str, recipe: ContainerRecipe, ids: Mapping[str, str]) -> None:
    passing, hidden = engines.pass_variables(dict(entry.partition("=")[::2] for entry in recipe["environment"]))
    options = [_joined(option, ids) for option in recipe["options"]]
    output = engine.run("create", *options, *passing, f"--name={name}", image, *recipe["command"], variables=hidden)
    output.require("restore_failed", "podman cannot make it again")


def _make_in_docker(engine: Engine, name: str, image: str, recipe: ContainerRecipe, ids: Mapping[str, str]) -> None:
    """Through the API, which takes back exactly what `inspect` gave. The command's options cannot say all of that."""
    settings = dict(recipe["body"]["HostConfig"])
    settings.update({mode: _joined(settings.get(mode) or "", ids) for mode in ("NetworkMode", "PidMode", "IpcMode")})
    endpoints = dict(recipe["body"]["NetworkingConfig"]["EndpointsConfig"])
    # Before docker 25, a container is made in one network only.
    mode = settings["NetworkMode"]
    first = {key: endpoints.pop(key) for key in ([mode] if mode in endpoints else list(endpoints)[:1])}
    body = {**recipe["body"], "Image": image, "HostConfig": settings, "NetworkingConfig": {"EndpointsConfig": first}}
    _post(engine, f"/containers/create?name={quote(name)}", body)
    for network, endpoint in endpoints.items():
        _post(engine, f"/networks/{quote(network)}/connect", {"Container": name, "EndpointConfig": endpoint})


def _make_network(engine: Engine, network: Mapping[str, Any]) -> None:
    if engine.name == "docker":
        _post(engine, "/networks/create", {field: network.get(field) for field in _NETWORK_FIELDS})
        return
    options = [f"--driver={network['driver']}"]
    options += [
        f"--{key}={net[key]}" for net in network.get("subnets", ()) for key in ("subnet", "gateway") if key in net
    ]
    options += [f"--label={key}={value}" for key, value in network.get("labels", {}).items()]
    options += [f"--opt={key}={value}" for key, value in network.get("options", {}).items()]
    options += [f"--internal={network['internal']}", f"--disable-dns={not network['dns_enabled']}"]
    engine.ask("network", "create", *options, "--", network["name"])


def _post(engine: Engine, path: str, body: Mapping[str, Any]) -> None:
    endpoint = engine.ask("context", "inspect", "--format={{.Endpoints.docker.Host}}").strip()
    if not endpoint.startswith("unix://"):
        raise Failure("restore_failed", "It has been removed, and can be made again only through docker's own socket.")
    address = http.Address(endpoint.removeprefix("unix://"))
    try:
        answer = http.request(address, "POST", path, body=json.dumps(body).encode(), timeout=120)
    except http.NoAnswer as error:
        raise Failure("restore_failed", f"It cannot be made again: docker {error}.") from None
    if answer.status >= 400:
        complaint = last_words(answer.body.decode(errors="replace"))
        raise Failure("restore_failed", f"docker cannot make it again: {complaint}")
