# SPDX-License-Identifier: GPL-3.0-or-later
"""Compile the modules' sources once, for programs/precompiled.py to hand out. Never for a benchmark."""

import functools
import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

from .common import CACHE, HERE, PYTHON39, REPO, ROOT, call, locked

HOOK = "sitecustomize.py"
PROGRAM = (HERE / "programs/precompiled.py").read_bytes()
# An account that may not write the lab's cache has one of its own.
BASE = CACHE if os.access(CACHE if CACHE.exists() else CACHE.parent, os.W_OK) else Path.home() / ".cache/gpulease-lab"
# Checkouts share the cache, and may differ in the program.
FOLDER = BASE / f"bytecode-{hashlib.sha256(PROGRAM).hexdigest()[:8]}"


@functools.cache
def _sources(controller):
    """With those of the ansible-core that this Python has."""
    ansible = call(controller, "-I", "-c", "import ansible; print(ansible.__path__[0])").strip()
    folders = [Path(ansible, "module_utils"), REPO / "plugins", HERE / "sim", HERE / "servers"]
    return json.dumps([path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py")])


def _fill(argv, controller=sys.executable):
    with locked(BASE / "locks" / "bytecode"):
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / "new").write_bytes(PROGRAM)
        for path, mode in ((FOLDER, 0o755), (FOLDER / "new", 0o644)):
            path.chmod(mode)
        (FOLDER / "new").rename(FOLDER / HOOK)
        subprocess.run(argv, input=_sources(controller), text=True, check=True, umask=0o022)


@functools.cache
def for_hosts():
    """Returns where a host's Python looks for the hook."""
    enter = f'mount --bind "$1" "$0/mnt" && exec chroot "$0" /usr/bin/python3 -I -B /mnt/{HOOK}'
    _fill(["unshare", "--mount", "sh", "-c", enter, ROOT, FOLDER])
    _fill([PYTHON39, "-I", "-B", FOLDER / HOOK])
    return f"etc/{(ROOT / 'usr/bin/python3').readlink().name}/{HOOK}"


@functools.cache
def for_this_machine(controller=sys.executable, target=sys.executable):
    """Returns the folder to put in PYTHONPATH."""
    for python in dict.fromkeys(map(str, (controller, target))):
        _fill([python, "-I", "-B", FOLDER / HOOK], str(controller))
    return FOLDER
