# SPDX-License-Identifier: GPL-3.0-or-later
"""A durable copy of this package for the daemons: Ansible deletes its own when the module exits."""

from __future__ import annotations

import hashlib
import os
from contextlib import suppress
from functools import cache

from .._system import files
from .lease import unwritable

# The release that this code belongs to. A keeper hands over to the code of a later one.
VERSION = [0, 1, 0]

_MAIN = b"""\
import os, sys
sys.path.insert(0, os.path.dirname(sys.argv[0]))
entry = sys.argv[1]
cached = f"{sys.path[0]}/gpulease/_keeper/__pycache__/{entry}.{sys.implementation.cache_tag}.pyc"
first_time = not os.path.exists(cached)
daemon = __import__("gpulease._keeper." + entry, fromlist=["main"])
if first_time and os.path.exists(cached):  # start again, or the compiler's memory stays with us for life
    os.execv(sys.executable, [sys.executable, "-I", "-S", *sys.argv])
daemon.main(*sys.argv[2:])
"""


def install(store_folder: str) -> str:
    """Copy what this module call was shipped, unless it is there already. Returns the folder to give to Python.

    Ansible ships only what is imported somewhere, so a flow that starts a daemon must name it in an import statement.
    """
    sources = {"__main__.py": _MAIN, "gpulease/__init__.py": b""}
    sources.update((f"gpulease/{name}", text) for name, text in _shipped().items() if not name.startswith("_flows/"))
    digest = hashlib.sha256(repr(sorted(sources.items())).encode()).hexdigest()[:16]
    folder = os.path.join(store_folder, "code", digest)
    try:
        if not os.path.isdir(folder):
            _write(folder, sources)
    except OSError as error:
        raise unwritable(store_folder, error) from error
    with suppress(OSError):
        os.utime(folder)  # pruning keeps the most recently used
    return folder


def _write(folder: str, sources: dict[str, bytes]) -> None:
    draft = folder + ".draft"  # the account's lock keeps two writers apart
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
        import zipfile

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
