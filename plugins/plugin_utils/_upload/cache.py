# SPDX-License-Identifier: GPL-3.0-or-later
"""What the controller remembers between runs. It only saves time, so any of it may be missing."""

from __future__ import annotations

import os
import tempfile
import time
from contextlib import suppress

from ...module_utils._flows.upload import manifest
from ...module_utils._system import files

_KEPT_SECONDS = 30 * 86400


def folder() -> str:
    home = os.environ.get("XDG_CACHE_HOME", "")
    return os.path.join(home if os.path.isabs(home) else os.path.expanduser("~/.cache"), "gpulease", "uploads")


def name_for(*subject: object) -> str:
    return manifest.id_of(ascii(subject).encode())


class Memo:
    def __init__(self, *subject: object) -> None:
        self._path = os.path.join(folder(), name_for(*subject))

    def read(self) -> bytes:
        return files.read_bytes(self._path) or b""

    def write(self, data: bytes) -> None:
        with suppress(OSError):
            os.makedirs(folder(), 0o700, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=folder())
            with open(descriptor, "wb") as file:
                file.write(data)
            os.rename(draft, self._path)
            for item in list(os.scandir(folder())):
                if item.stat().st_mtime < time.time() - _KEPT_SECONDS:
                    os.unlink(item.path)
