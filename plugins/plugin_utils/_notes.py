# SPDX-License-Identifier: GPL-3.0-or-later
"""What one task leaves for another, or tells other hosts. Private to this collection.

Each task has a worker process for each host. All that they share is the run's temporary folder.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from ansible import constants

from ._events import warnings_of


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

    def claim(self) -> bool:
        """Erase it. Of all who try, one is told that it was there."""
        try:
            self._path.unlink()
        except FileNotFoundError:
            return False
        return True


class Alarm:
    """The hosts on which a task has failed, for those on which it still runs."""

    def __init__(self, task_id: str) -> None:
        self._folder = _path("alarm", task_id)

    def sound(self, host: str) -> None:
        self._folder.mkdir(exist_ok=True)
        (self._folder / f"host-{quote(host, safe='')}").touch()

    def hosts(self) -> list[str]:
        return sorted(unquote(path.name.removeprefix("host-")) for path in self._folder.glob("host-*"))


class Standing:
    """What this run has seen of one host so far. The result file and the words after Ctrl-C come from it."""

    def __init__(self, host: str) -> None:
        self.host = host
        self._path = _path("standing") / f"host-{quote(host, safe='')}"

    @classmethod
    def of_all(cls) -> list[Standing]:
        return [cls(unquote(path.name.removeprefix("host-"))) for path in sorted(_path("standing").glob("host-*"))]

    def read(self) -> dict[str, Any]:
        return dict(json.loads(self._path.read_text())) if self._path.exists() else {}

    def begin(self, **facts: Any) -> None:
        self._path.parent.mkdir(exist_ok=True)
        draft = self._path.with_name(f"new-{os.getpid()}")  # Ctrl-C can end a worker at any point
        draft.write_text(json.dumps(facts, default=str))
        draft.replace(self._path)

    def update(self, **facts: Any) -> None:
        self.begin(**{**self.read(), **facts})

    def take(self, result: Mapping[str, Any]) -> None:
        """From any module's result. A setup's exit code is not the run's."""
        facts = {"receipt": result["receipt"]} if result.get("receipt") else {}
        if warnings := warnings_of(result):
            facts["warned"] = [*self.read().get("warned", []), *(f"Warning: {warning}" for warning in warnings)][-50:]
        if result.get("job_id") and "running" in result:
            if result.get("is_setup", self.read().get("is_setup")):
                facts.update(stage="setup" if result["running"] else "early", is_setup=True)
            else:
                facts.update({key: result.get(key) for key in ("running", "exit_code", "stopped_by")})
                facts.update(waiting=bool(result.get("waiting")), starts_at=result.get("starts_at"))
                facts.update(stage="job" if result["running"] or facts["waiting"] else "ended", run=result["job_id"])
                facts.update({"is_queued": True} if facts["waiting"] else {})
        if facts:
            self.update(**facts)
