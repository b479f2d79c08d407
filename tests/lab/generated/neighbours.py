# SPDX-License-Identifier: GPL-3.0-or-later
"""What lives beside the server. Each function runs once the server answers."""

from collections.abc import Callable
from typing import NamedTuple

from .launches import SIDE_CAR_PORT
from .scene import PORT
from .stage import TOOLS


class Neighbour(NamedTuple):
    build: Callable
    chance: Callable  # of a plan


def side_car(scene):
    command = scene.web("side-car", SIDE_CAR_PORT, ["gen-side"])
    image = scene.stage.image("busybox", scene.engine, scene.owner)
    options = f"--detach --init --name gen-side --network container:{scene.container} -v {TOOLS}:{TOOLS}"
    scene.as_owner(f"{scene.engine} run {options} {image} {command}")


def dependent_unit(scene):
    tie = scene.random.choice(["Requires", "BindsTo", "PartOf"])
    command = scene.web("dependent unit", 8004, ["gen-front"])
    scene.add_unit("gen-front", f"[Unit]\n{tie}={scene.unit}\nAfter={scene.unit}\n[Service]\nExecStart={command}\n")


def bystander(scene):
    """It uses the device, and is no LLM server."""
    scene.serve("bystander", 8005, ["bystander"], ("bystander",))
    scene.host.spawn(
        f"{TOOLS}/bystander bystander {scene.device}=1G --port 8005", scene.random.choice(["alice", "root"])
    )


def bobs_services(scene):
    """They last while he has a session. If the server is his, nothing else keeps one open."""
    if scene.owner != "bob":
        scene.host.spawn("sleep 1000000", "bob")
    scene.add_unit("gen-notes", scene.web("bob's unit", 8006, ["gen-notes"]), "bob")
    if scene.random.random() < 0.4:
        command = scene.web("bob's container", 8007, ["gen-wiki"])
        image = scene.stage.image("busybox", "podman", "bob")
        options = f"--detach --init --name gen-wiki --network host -v {TOOLS}:{TOOLS}"
        scene.host.ssh(f"podman run {options} {image} {command}", "bob")


def health_timer(scene):
    check = scene.write("check", f"#!/bin/sh\ncurl -so /dev/null 127.0.0.1:{PORT}/ || {scene.revive}\n", 0o755)
    scene.add_unit(
        "gen-check", f"[Unit]\nStartLimitIntervalSec=0\n[Service]\nType=oneshot\nExecStart={check}\n", start=False
    )
    scene.add_unit("gen-check.timer", "[Timer]\nOnActiveSec=2\nOnUnitInactiveSec=2\nAccuracySec=100ms\n")


NEIGHBOURS = {
    "side-car": Neighbour(side_car, lambda plan: 0.4 * ("network" in plan.traits)),
    "dependent unit": Neighbour(dependent_unit, lambda plan: 0.3 * ("unit" in plan.traits)),
    # The launch writes it into its script.
    "web UI": Neighbour(lambda scene: None, lambda plan: 0.5 * ("script" in plan.traits)),
    "bystander": Neighbour(bystander, lambda plan: 0.25),
    "bob's services": Neighbour(bobs_services, lambda plan: 0.6 if plan.owner == "bob" else 0.03),
    "health timer": Neighbour(health_timer, lambda plan: 0.2 * ("revivable" in plan.traits)),
}
