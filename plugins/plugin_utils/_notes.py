# SPDX-License-Identifier: GPL-3.0-or-later
"""What one task leaves for another, or tells other hosts. Private to this collection.

Each task has a worker process for each host. All that they share is the run's temporary folder.
"""

from __future__ import annotations

import hashlib
import json
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ansible import constants


def _path(*subject: str) -> Path:
    name = hashlib.sha256(json.dumps(subject).encode()).hexdigest()
    return Path(constants.DEFAULT_LOCAL_TMP, f"gpulease-{name}")


class Note:
    """A value that outlasts the task. Only one host's tasks use it."""

    def __init__(self, *subject: str) -> None:
        self._path = _path(*subject)

    def read(self) -> Any:
        return json.loads(self._path.read_text()) if self._path.exists() else None

    def write(self, value: Any) -> None:
        self._path.write_text(json.dumps(value))

    def erase(self) -> None:
        self._path.unlink(missing_ok=True)


class Alarm:
    """The hosts on which a task has failed, for those on which it still runs."""

    def __init__(self, task_id: str) -> None:
        self._folder = _path("alarm", task_id)

    def sound(self, host: str) -> None:
        self._folder.mkdir(exist_ok=True)
        (self._folder / f"host-{quote(host, safe='')}").touch()

    def hosts(self) -> list[str]:
        return sorted(unquote(path.name.removeprefix("host-")) for path in self._folder.glob("host-*"))
