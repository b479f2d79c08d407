# SPDX-License-Identifier: GPL-3.0-or-later
"""How the server is launched. Each function takes its command line, and sets how its owner starts it."""

import json
import shlex
from collections.abc import Callable
from typing import NamedTuple

from .scene import PORT
from .stage import TOOLS, WORK

UNIT, CONTAINER, MANAGER_PORT, SIDE_CAR_PORT = "gen-llm.service", "gen-box", 8000, 8002


class Launch(NamedTuple):
    build: Callable
    weight: float
    owners: tuple
    servers: tuple
    traits: str = ""  # what neighbours and mishaps can build on


def _owns_unit(scene):
    scene.unit = UNIT
    scene.words.append(UNIT.removesuffix(".service"))


def unit(scene, command, settings=None):
    settings = settings or f"Type=exec\nRestart={scene.random.choice(['no', 'on-failure', 'always'])}\nRestartSec=1"
    text = f"[Service]\nExecStart={command}\nWorkingDirectory={WORK}\n{settings}\n[Install]\nWantedBy=default.target\n"
    scene.add_unit(UNIT, text, start=False, enable=scene.random.random() < 0.5)
    _owns_unit(scene)
    scene.revive = f"{scene.systemctl()} start {UNIT}"
    scene.start = lambda: scene.host.run(scene.revive, scene.owner)


def transient(scene, command):
    _owns_unit(scene)
    scene.stage.managers.add(scene.owner)
    user = "--user" * (scene.owner != "root")
    scene.start = lambda: scene.host.run(f"systemd-run {user} --unit {UNIT} --collect {command}", scene.owner)


def by_hand(scene, command):
    scene.start = lambda: scene.host.spawn(command, scene.owner, cwd=WORK)


def tmux(scene, line):
    session = f"tmux has-session -t llm 2>/dev/null || tmux new-session -d -s llm -c {WORK}"
    scene.start = lambda: scene.as_owner(f"{session}; tmux send-keys -t llm {shlex.quote(line)} Enter")


def _script(scene, body):
    lines = ["#!/bin/bash"]
    if "web UI" in scene.plan.neighbours:
        lines += [f"{scene.web('web UI', 8003)} &", *["trap 'kill $!' EXIT"] * (scene.random.random() < 0.7)]
    scene.scripts.append("start.sh")
    scene.words.append("start.sh")
    return scene.write("start.sh", "\n".join([*lines, body, "echo ended", ""]), 0o755)


def _loop(command):
    return f"while true; do {command}; sleep 1; done"


def _pipeline(scene, command):
    return _script(scene, f"{command} 2>&1 | tee -a {WORK}/server.log")


def _manager(scene, command):
    url, server = f"127.0.0.1:{MANAGER_PORT}", scene.services["server"]
    listens = server.answers

    def in_its_charge():
        children = scene.host.http(url, timeout=5)
        return bool(children and children.json()) and listens()

    if scene.random.random() < 0.6:  # as a refusal advises
        scene.items = ["auto", {"process": "manager.py"}]
    scene.serve("manager", MANAGER_PORT, ["manager.py"], ("manager.py",))
    scene.front, server.part_of, server.answers = "manager", "manager", in_its_charge
    scene.load = server.wake = lambda: scene.host.http(f"{url}/load", {}, timeout=5)
    return f"python3 {TOOLS}/manager.py {MANAGER_PORT} {command}"


def _run(scene, engine):
    """The options and the image of a container that can run the server."""
    scene.engine, scene.container = engine, CONTAINER
    scene.words.append(CONTAINER)
    image = scene.stage.image("python" if scene.plan.server == "vllm" else "busybox", engine, scene.owner)
    network = "--network host"
    if "side-car" in scene.plan.neighbours or scene.random.random() < 0.2:
        network = f"-p {PORT}:{PORT} -p {SIDE_CAR_PORT}:{SIDE_CAR_PORT}"
    mounts = " ".join(f"-v {path}:{path}" for path in (TOOLS, "/opt/lab/servers", "/opt/lab/sim"))
    return f"--name {CONTAINER} {network} {mounts} {scene.device_flags(engine)} {image}"


def container(engine):
    def build(scene, command):
        policy = scene.random.choice(["no", "unless-stopped"])
        scene.as_owner(f"{engine} create --restart {policy} {_run(scene, engine)} {command}")
        scene.revive = f"{engine} start {CONTAINER}"
        scene.start = lambda: scene.as_owner(scene.revive)

    return build


def _engine(scene):
    return "docker" if scene.owner in ("root", "carol") else "podman"


def _removed_on_exit(scene, command):
    return f"{_engine(scene)} run --rm {_run(scene, _engine(scene))} {command}"


def compose(scene, command):
    scene.engine = "docker"
    scene.words.append(CONTAINER)
    card = {"driver": "nvidia", "count": "all", "capabilities": ["gpu"]}
    nvidia = {"deploy": {"resources": {"reservations": {"devices": [card]}}}}
    service = {
        "image": scene.stage.image("busybox", "docker", scene.owner),
        "container_name": CONTAINER,
        "command": command,
        "network_mode": "host",
        "volumes": [f"{TOOLS}:{TOOLS}"],
        **({"devices": ["/dev/kfd", "/dev/dri"]} if scene.plan.profile == "strix-halo" else nvidia),
    }
    scene.write("compose.yml", json.dumps({"services": {"llm": service}}))
    if scene.random.random() < 0.7:
        unit(scene, "docker compose up")
    else:
        unit(scene, "docker compose up --detach", "Type=oneshot\nRemainAfterExit=yes\nExecStop=docker compose down")


def _exec(engine):
    def wrap(scene, command):
        scene.as_owner(f"{engine} run --detach --init {_run(scene, engine)} sleep 1000000")
        return f"{engine} exec {CONTAINER} {command}"

    return wrap


def _box(tool):
    def wrap(scene, command):
        scene.engine = "podman"
        scene.stage.engines.add(("podman", scene.owner))
        scene.words.append(CONTAINER)
        return f"{scene.host.box(tool, CONTAINER, scene.owner)} {command}"

    return wrap


def _typed(scene, command):
    scene.random.choice([by_hand, tmux])(scene, command)


def commands(scene, command):
    """A control script with a pid file. Its start does not look whether the server runs."""
    control = scene.write(
        "control",
        f"#!/bin/sh\ncd {WORK}\ncase $1 in\n"
        f"start) setsid {command} >>server.log 2>&1 </dev/null & echo $! >pid ;;\n"
        "stop) kill $(cat pid) ;;\nesac\n",
        0o755,
    )
    words = scene.random.choice([list, " ".join])
    health = f"http://localhost:{PORT}/{'' if scene.plan.server == 'ollama' else 'health'}"
    scene.items = [
        {"port": PORT, "stop": words([control, "stop"]), "start": words([control, "start"]), "health_url": health}
    ]
    scene.start = lambda: scene.as_owner(f"{control} start")


def _of(outer, wrap):
    return lambda scene, command: outer(scene, wrap(scene, command))


ANY, SMALL, WITNESS = ("witness", "vllm", "llama-swap", "ollama"), ("witness", "vllm"), ("witness",)
PEOPLE, UNITS, ENGINES = ("alice", "alice", "bob", "bob", "root"), ("alice", "root"), ("alice", "carol", "root")
LAUNCHES = {
    "system unit": Launch(unit, 8, ("root",), ANY, "unit revivable"),
    "user unit": Launch(unit, 8, ("alice",), ANY, "unit revivable"),
    "transient unit": Launch(transient, 4, UNITS, ANY, "unit"),
    "manager in a unit": Launch(_of(unit, _manager), 4, UNITS, WITNESS, "unit manager"),
    "manager by hand": Launch(_of(by_hand, _manager), 4, PEOPLE, WITNESS, "manager"),
    "by hand": Launch(by_hand, 7, PEOPLE, ANY),
    "loop in a script": Launch(_of(by_hand, lambda s, c: _script(s, _loop(c))), 4, PEOPLE, ANY, "script loop"),
    "loop in tmux": Launch(_of(tmux, lambda s, c: _loop(c)), 4, PEOPLE, ANY, "loop"),
    "script": Launch(_of(_typed, _script), 5, PEOPLE, ANY, "script"),
    "script in a unit": Launch(_of(unit, _script), 3, UNITS, ANY, "script unit revivable"),
    "pipeline": Launch(_of(_typed, _pipeline), 4, PEOPLE, ANY, "script"),
    "uv": Launch(_typed, 4, PEOPLE, ("vllm",)),
    "tmux": Launch(tmux, 5, PEOPLE, ANY),
    "podman": Launch(container("podman"), 5, UNITS, SMALL, "engine network"),
    "docker": Launch(container("docker"), 4, ("carol", "root"), SMALL, "engine network revivable"),
    "--rm, typed": Launch(_of(_typed, _removed_on_exit), 2, ENGINES, WITNESS, "engine"),
    "--rm in a unit": Launch(_of(unit, _removed_on_exit), 2, ENGINES, WITNESS, "engine unit revivable"),
    "compose in a unit": Launch(compose, 2.5, ("carol", "root"), WITNESS, "engine unit revivable"),
    "podman exec, typed": Launch(_of(_typed, _exec("podman")), 1.5, UNITS, WITNESS, "engine"),
    "podman exec in a unit": Launch(_of(unit, _exec("podman")), 1.5, UNITS, WITNESS, "engine unit"),
    "docker exec, typed": Launch(_of(_typed, _exec("docker")), 1.5, ("carol", "root"), WITNESS, "engine"),
    "docker exec in a unit": Launch(_of(unit, _exec("docker")), 1.5, ("carol", "root"), WITNESS, "engine unit"),
    "toolbox, typed": Launch(_of(_typed, _box("toolbox")), 2, ("alice",), WITNESS, "engine box"),
    "toolbox in a unit": Launch(_of(unit, _box("toolbox")), 2, ("alice",), WITNESS, "engine box unit"),
    "distrobox, typed": Launch(_of(_typed, _box("distrobox")), 1.5, ("alice",), WITNESS, "engine box"),
    "distrobox in a unit": Launch(_of(unit, _box("distrobox")), 1.5, ("alice",), WITNESS, "engine box unit"),
    "commands": Launch(commands, 5, PEOPLE, ANY, "commands"),
}
