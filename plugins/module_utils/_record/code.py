# SPDX-License-Identifier: GPL-3.0-or-later
"""A durable copy of this package for the daemons: Ansible deletes its own when the module exits."""

from __future__ import annotations

import hashlib
import os
import zipfile
from contextlib import suppress
from functools import cache

from .._system import files
from .._system.errors import Failure
from . import lock
from .documents import unwritable

# The release that this code belongs to. A keeper hands over to the code of a later one.
VERSION = [0, 2, 0]

_LOCK_TIMEOUT = 120.0
_MAIN = """\
import os, sys
sys.path.insert(0, os.path.dirname(sys.argv[0]))
from gpulease._daemons import {0}
{0}.main()
"""


def install(store_folder: str, *, for_starter: bool = False) -> str:
    """Copy what this module call was shipped, unless it is there already. Returns the folder to give to Python.

    No daemon calls the edge, and only the starter's copy has the flows.
    """
    main = _MAIN.format("queue_programs" if for_starter else "programs").encode()
    left_out = ("_ansible/",) if for_starter else ("_ansible/", "_flows/", "_daemons/queue_", "_daemons/starter")
    sources = {"__main__.py": main, "gpulease/__init__.py": b""}
    for name, text in _shipped().items():
        if not name.startswith(left_out):
            sources[f"gpulease/{name}"] = text
    digest = hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
    folder = os.path.join(store_folder, "code", digest)
    try:
        if not os.path.isdir(folder):
            _write_once(folder, sources)
    except OSError as error:
        raise unwritable(store_folder, error) from error
    with suppress(OSError):
        os.utime(folder)  # pruning keeps the most recently used
    return folder


def _write_once(folder: str, sources: dict[str, bytes]) -> None:
    """With a lock of its own, since following a job must not wait for the account's."""
    descriptor = lock.take(os.path.dirname(folder) + ".lock", _LOCK_TIMEOUT)
    if descriptor is None:
        raise Failure("busy", f"Another call has been writing {folder} for {_LOCK_TIMEOUT:g}s.")
    try:
        if not os.path.isdir(folder):
            _write(folder, sources)
    finally:
        os.close(descriptor)


def _write(folder: str, sources: dict[str, bytes]) -> None:
    draft = folder + ".draft"
    for name, text in sources.items():
        path = os.path.join(draft, name)
        os.makedirs(os.path.dirname(path), 0o700, exist_ok=True)
        with open(path, "wb") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())  # the boot trigger needs it after a power cut
    for parent, _folders, _names in os.walk(draft):
        files.sync_folder(parent)
    os.rename(draft, folder)
    files.sync_folder(os.path.dirname(folder))


@cache
def _shipped() -> dict[str, bytes]:
    root = os.path.dirname(os.path.dirname(__file__))
    archive = getattr(globals().get("__loader__"), "archive", None)
    if archive:
        prefix = os.path.relpath(root, archive) + "/"
        with zipfile.ZipFile(archive) as payload:
            names = [name for name in payload.namelist() if name.startswith(prefix + "_") and name.endswith(".py")]
            return {name[len(prefix) :]: payload.read(name) for name in names}
    sources = {}
    for parent, _folders, names in os.walk(root):
        for path in (os.path.join(parent, name) for name in names if name.endswith(".py")):
            with open(path, "rb") as file:
                sources[os.path.relpath(path, root)] = file.read()
    return sources
