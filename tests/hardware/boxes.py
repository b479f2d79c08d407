# SPDX-License-Identifier: GPL-3.0-or-later
"""A container for the job on a machine with no network: an empty image, in which this machine's own torch runs."""

import os
import sys
import tarfile

from . import NotRun, require
from .product._system import engines, processes, systemd

MOUNT = "/host"


def answering(image):
    """The engines that answer, and have the image if one is named."""
    installed = engines.installed()
    if not installed and not image:
        raise NotRun("Neither podman nor docker is installed.")
    # Asking a docker that waits on its socket would start it, and with it other people's containers.
    if systemd.booted() and not any(process.name == "dockerd" for process in processes.table().values()):
        installed = [engine for engine in installed if engine.name != "docker"]
    question = ("image", "inspect", "--", image) if image else ("ps", "--quiet")
    answers = {engine: engine.run(*question) for engine in installed}
    found = [engine for engine, answer in answers.items() if answer.ok]
    complaints = " ".join(f"{engine.name}: {answer.complaint}" for engine, answer in answers.items() if not answer.ok)
    require(found or not image, f"No engine has the image {image}, and none is pulled. {complaints}")
    if not found:
        raise NotRun(f"No engine answers. {complaints or 'docker is not running.'}")
    return found


def make_empty(engine, image, folder):
    archive = folder / "empty.tar"
    with tarfile.open(archive, "w") as tar:
        for name, mode in (("etc", 0o755), ("tmp", 0o1777)):
            entry = tarfile.TarInfo(name)
            entry.type, entry.mode = tarfile.DIRTYPE, mode
            tar.addfile(entry)
    output = engine.run("import", str(archive), image)
    if not output.ok:
        raise NotRun(f"{engine.name} cannot make an image: {output.complaint}")


def own_python(torch, env):
    """The command, the mounts and the variables that run this Python in an empty image.

    Its folders are mounted aside, read-only, because NVIDIA's toolkit writes to the usual places.
    """
    executable = os.path.realpath("/proc/self/exe")
    loader = next((path for path in torch["libraries"] if os.path.basename(path).startswith("ld-")), None)
    if not loader:
        raise NotRun("This Python has no dynamic loader. Name an image with --image.")
    # A package finds its own libraries. Of the others, the system's come last, as they do outside.
    packages = list(dict.fromkeys(map(os.path.realpath, torch["path"])))
    folders = [os.path.dirname(path) for path in torch["libraries"] if not _within(path, packages)]
    folders += filter(os.path.isdir, env.get("LD_LIBRARY_PATH", "").split(":"))
    libraries = sorted(set(map(os.path.realpath, folders)), key=lambda folder: (folder.startswith("/usr/lib"), folder))
    needed = {*packages, *libraries, os.path.dirname(executable)}
    volumes = [f"{folder}:{MOUNT}{folder}:ro" for folder in sorted(needed) if not _within(folder, needed)]
    variables = {name: value for name, value in env.items() if name.startswith(("HSA_", "PYTORCH_"))}
    variables.update(
        HOME="/tmp",
        PYTHONHOME=MOUNT + os.path.realpath(sys.base_prefix),
        PYTHONPATH=":".join(MOUNT + folder for folder in packages),
    )
    search = ":".join(MOUNT + folder for folder in libraries)
    return [MOUNT + loader, "--library-path", search, MOUNT + executable], volumes, variables


def require_torch(engine, image, command, volumes, variables):
    """With no device and none of the product, so that what fails later is the product's fault."""
    flags = [
        "--rm",
        "--pull=never",
        "--network=none",
        "--security-opt=label=disable",
        f"--label={engines.LABEL}={image}",
    ]
    flags += [*(f"--volume={volume}" for volume in volumes), *(f"--env={n}={v}" for n, v in variables.items())]
    output = engine.run("run", *flags, image, *command, "-c", "import torch", timeout=60)
    if not output.ok:
        problem = f"{engine.name} cannot run this machine's torch: {output.complaint}"
        raise NotRun(f"{problem}. Name an image that has it with --image.")


def _within(path, folders):
    return any(path.startswith(f"{folder}/") for folder in folders)
