# SPDX-License-Identifier: GPL-3.0-or-later
"""Find a container image, and pull it."""

from __future__ import annotations

import os

from . import commands, engines, files
from .engines import Engine
from .errors import Failure

PULL_TIMEOUT = 3 * 3600
_NO_SUCH_IMAGE = ("no such image", "not known", "reference", "image name")


def find(wanted: str, image: str) -> tuple[Engine, str | None]:
    """The engine to use and the image's id there. `auto` takes one that has the image, else the first that answers."""
    if wanted == "auto":
        candidates, missing = engines.installed(), "Neither podman nor docker is installed."
    else:
        candidates, missing = [Engine(wanted)] if files.which(wanted) else [], f"{wanted} is not installed."
    answering, complaints = [], []
    for engine in candidates:
        output = engine.run("image", "inspect", "--format={{.Id}}", "--", image)
        if output.ok:
            return engine, output.out.strip()
        if any(words in output.err.lower() for words in _NO_SUCH_IMAGE):
            answering.append(engine)
        else:
            complaints.append(f"{engine.name}: {output.complaint}")
    if answering:
        return answering[0], None
    raise Failure("no_engine", "No container engine answers. " + (" ".join(complaints) or missing))


def pull(engine: Engine, image: str) -> str:
    """Returns the image's id. The pull alone gets the caller's whole environment, for proxies and credentials."""
    env = {**os.environ, **commands.clean_environment()}
    output = commands.run([engine.name, "pull", "--quiet", "--", image], timeout=PULL_TIMEOUT, env=env)
    output.require("image_missing", f"{engine.name} cannot pull {image}")
    return engine.ask("image", "inspect", "--format={{.Id}}", "--", image).strip()
