# SPDX-License-Identifier: GPL-3.0-or-later
"""Adds the simulator's mounts to an OCI bundle, and does the work of NVIDIA's hook for `docker run --gpus`."""

import json
import os
import sys


def load(path):
    with open(path) as file:
        return json.load(file)


def bind(config, source, destination):
    mounts = config.setdefault("mounts", [])
    if all(mount["destination"] != destination for mount in mounts):
        mounts.append({"type": "bind", "source": source, "destination": destination, "options": ["rbind"]})


def add_gpus(config):
    """Give the container what the CDI spec lists for the GPUs that docker names in its environment."""
    spec = load("/etc/cdi/nvidia.json")
    known = {device["name"]: device["containerEdits"]["deviceNodes"] for device in spec["devices"]}
    wanted = dict(entry.partition("=")[::2] for entry in config["process"]["env"]).get("NVIDIA_VISIBLE_DEVICES", "")
    nodes = spec["containerEdits"]["deviceNodes"]
    for name in set(wanted.split(",")) - {"", "none", "void"}:
        if name not in known:
            # Docker passes on what a failing hook prints.
            message = f"nvidia-container-cli: device error: {name}: unknown device"
            config["hooks"]["prestart"] = [{"path": "/bin/sh", "args": ["sh", "-c", 'echo "$0" >&2; exit 1', message]}]
            return
        nodes += known[name]
    linux = config["linux"]
    for path in {node["path"] for node in nodes} - {node["path"] for node in linux.setdefault("devices", [])}:
        number = os.stat(path).st_rdev
        node = {"type": "c", "major": os.major(number), "minor": os.minor(number)}
        linux["devices"].append({**node, "path": path, "fileMode": 0o666, "uid": 0, "gid": 0})
        linux["resources"]["devices"].append({**node, "allow": True, "access": "rwm"})
    for mount in spec["containerEdits"]["mounts"]:
        bind(config, mount["hostPath"], mount["containerPath"])


def main(bundle):
    path = os.path.join(bundle, "config.json")
    config = load(path)
    for destination, source in load("/run/simgpu/mounts.json").items():
        bind(config, source, destination)
    if any("nvidia-container" in hook["path"] for hook in config.get("hooks", {}).get("prestart", [])):
        add_gpus(config)
    with open(path, "w") as file:
        json.dump(config, file)


if __name__ == "__main__":
    main(sys.argv[1])
