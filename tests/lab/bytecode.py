# SPDX-License-Identifier: GPL-3.0-or-later
"""Compile the modules' sources once, for programs/precompiled.py to hand out. Never for a benchmark."""

import functools
import hashlib
import importlib.util
import json
import os
import subprocess
import sys
from pathlib import Path

from .common import CACHE, HERE, PYTHON39, REPO, ROOT, locked

PROGRAM = (HERE / "programs/precompiled.py").read_bytes()
# Checkouts share the cache, and may differ in the program.
FOLDER = CACHE / f"bytecode-{hashlib.sha256(PROGRAM).hexdigest()[:8]}"
HOOK = "sitecustomize.py"


def _fill(argv):
    shipped = [Path(importlib.util.find_spec("ansible").origin).parent / "module_utils", REPO / "plugins"]
    folders = [*shipped, HERE / "sim", HERE / "servers"]
    sources = [path.read_text(encoding="utf-8") for folder in folders for path in folder.rglob("*.py")]
    with locked(CACHE / "locks" / "bytecode"):
        FOLDER.mkdir(exist_ok=True)
        (FOLDER / "new").write_bytes(PROGRAM)
        for path, mode in ((FOLDER, 0o755), (FOLDER / "new", 0o644)):
            path.chmod(mode)
        (FOLDER / "new").rename(FOLDER / HOOK)
        subprocess.run(argv, input=json.dumps(sources), text=True, check=True, umask=0o022)


@functools.cache
def for_hosts():
    """Returns where a host's Python looks for the hook."""
    enter = f'mount --bind "$1" "$0/mnt" && exec chroot "$0" /usr/bin/python3 -I -B /mnt/{HOOK}'
    _fill(["unshare", "--mount", "sh", "-c", enter, ROOT, FOLDER])
    return f"etc/{(ROOT / 'usr/bin/python3').readlink().name}/{HOOK}"


@functools.cache
def for_python39():
    _fill([PYTHON39, "-I", "-B", FOLDER / HOOK])


def for_this_machine(python=sys.executable):
    """Returns the folder to put in PYTHONPATH, or None if this account may not write the cache."""
    if not os.access(CACHE if CACHE.exists() else CACHE.parent, os.W_OK):
        return None
    _fill([python, "-I", "-B", FOLDER / HOOK])
    return FOLDER
