# SPDX-License-Identifier: GPL-3.0-or-later
"""An engine's command line: what it waits for, and what it says about a container."""

import shlex

import pytest
from ansible_collections.gpulease.core.plugins.module_utils._flows.pause import clients


def parse(line):
    program, *args = shlex.split(line)
    return clients.parse(program, args)


@pytest.mark.parametrize(
    ("line", "verb", "rest"),
    [
        (
            "podman --log-level error exec --detach-keys= --preserve-fds 0 -u me -it box capsh -d",
            "exec",
            "box capsh -d",
        ),
        ("/usr/bin/docker container exec -e A=b -w /x --privileged box serve", "exec", "box serve"),
        ("docker -H unix:///x run --rm -itp 80:80 -eA=b --gpus all -a stdout img -d", "run", "img -d"),
        ("docker run --detach=false --init -l a=b img", "run", "img"),
        ("docker start -ai kept", "start", "kept"),
        ("podman start --attach kept", "start", "kept"),
        ("docker compose -f a.yml --profile gpu up --remove-orphans", "up", ""),
        ("docker-compose compose up", "up", ""),
    ],
)
def test_clients_that_wait(line, verb, rest):
    call = parse(line)
    assert (call.verb, call.rest, call.waits) == (verb, rest.split(), True)


@pytest.mark.parametrize(
    "line",
    [
        "docker run -dit img",
        "docker run -dp 80:80 img",
        "podman exec --detach box serve",
        "docker start kept",
        "docker compose up llm -d",
        "docker logs -f llm",
    ],
)
def test_clients_that_own_nothing(line):
    assert not parse(line).waits


def test_a_terminal_is_dropped_from_the_engines_options_alone():
    argv = ["docker", "run", "-it", "--tty", "-t", "img", "llama-server", "-t", "4"]
    assert clients.without_terminal(argv) == ["docker", "run", "-i", "img", "llama-server", "-t", "4"]


@pytest.mark.parametrize(
    ("line", "folder", "ours"),
    [
        ("docker compose up", "/srv/ai", True),
        ("docker compose up", "/srv/web", False),
        ("docker compose -f ai/gpu.yml up", "/srv", True),
        ("docker compose -f /srv/ai/gpu.yml up", None, True),
        ("docker compose -p other up", "/srv/ai", False),
    ],
)
def test_compose_owns_the_containers_of_its_project(line, folder, ours):
    project = {"": "ai", ".working_dir": "/srv/ai", ".config_files": "/srv/ai/compose.yml,/srv/ai/gpu.yml"}
    facts = {"Config": {"Labels": {f"com.docker.compose.project{key}": value for key, value in project.items()}}}
    assert clients.composes(parse(line), folder, facts) is ours
