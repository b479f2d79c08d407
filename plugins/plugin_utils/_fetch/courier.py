# SPDX-License-Identifier: GPL-3.0-or-later
"""Bring parcels from a host through Ansible's connection. Private to this collection."""

from __future__ import annotations

import base64
import io
import os
import re
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError

from ...module_utils._flows.fetch import parcel
from ...module_utils._system import files
from ...module_utils._system.errors import Failure
from ...module_utils._system.text import last_words
from .._live import LiveAction, Result

_RETRY_AFTER = (1, 2, 4)


class Courier:
    def __init__(self, action: LiveAction) -> None:
        self._action = action
        self._name = secrets.token_hex(16)
        self._local = os.path.join(constants.DEFAULT_LOCAL_TMP, parcel.PREFIX + self._name)
        self._takes_files = True
        self._login: int | None = None
        self._on_host: set[str] = set()

    def sign(self, path: str) -> None:
        """Keep our parcels' name in this file. One that is there already names what a cut-off fetch left behind."""
        if earlier := re.fullmatch("[0-9a-f]{32}", files.read_text(path) or ""):
            self._name = earlier[0]
            self._on_host.update(f"{folder}/{parcel.PREFIX}{self._name}" for folder in parcel.FOLDERS)
        else:
            files.overwrite(path, self._name.encode())

    @contextmanager
    def bring(self, want: list[list[Any]], budget: int) -> Iterator[tuple[list[Result], BinaryIO]]:
        """The pieces that fitted, and their bytes one after another."""
        try:
            answer = self._persist({"want": want, "budget": budget})
            with (
                open(self._local, "rb") if "folder" in answer else io.BytesIO(base64.b64decode(answer["data"])) as data
            ):
                yield parcel.decode(answer["pieces"]), data
        finally:
            with suppress(OSError):
                os.unlink(self._local)

    def checksum(self, source: str, size: int) -> object:
        return self._persist({"sum": [source, size]})["sum"]

    def tidy(self) -> None:
        if self._on_host:
            with suppress(AnsibleError):  # the next fetch sweeps up
                self._action.run_program(["rm", "-f", *self._on_host])
            self._on_host.clear()

    def _persist(self, request: Result) -> Result:
        for pause in _RETRY_AFTER:
            with suppress(AnsibleConnectionFailure):
                return self._ask(request)
            self._action.forget_remote_folder()
            self._action.say(["Lost the connection. Trying again."])
            time.sleep(pause)
        try:
            return self._ask(request)
        except AnsibleConnectionFailure as error:
            self._action.forget_remote_folder()
            advice = "The fetch playbook goes on from where it stopped."
            raise Failure("fetch_failed", f"The transfer was cut off. {advice} {last_words(str(error))}") from None

    def _ask(self, request: Result) -> Result:
        as_file = self._takes_files and request.get("budget", 0) > parcel.SMALL
        carriage = {"name": self._name, "reader": self._reader()} if as_file else {"name": None}
        result = self._action.call_module({"request": parcel.encode({**request, **carriage})})
        if "rc" in result and "summary" not in result:  # the module was cut off before it could answer
            raise AnsibleConnectionFailure(result.get("module_stderr") or result.get("msg"))
        if result.get("failed"):
            raise Failure("fetch_failed", f"The host could not send its files: {result.get('msg')}")
        answer: Result = result["parcel"]
        if "folder" in answer:
            if not as_file or answer["folder"] not in parcel.FOLDERS:  # it becomes part of a command of sftp
                raise ValueError("a parcel in an unknown folder")
            path = f"{answer['folder']}/{parcel.PREFIX}{self._name}"
            self._on_host.add(path)
            try:
                self._action._connection.fetch_file(path, self._local)
            except AnsibleConnectionFailure:
                raise
            except (AnsibleError, OSError):  # the login sees another /tmp, or ours is full
                self._takes_files = False
                return self._ask(request)
        return answer

    def _reader(self) -> int | None:
        """The login's uid, where the module may run as another user."""
        if self._action._connection.become and self._login is None:
            words = self._action._low_level_execute_command("id -u", sudoable=False)["stdout"].split()
            self._login = next((int(word) for word in reversed(words) if word.isdecimal()), None)
        return self._login
