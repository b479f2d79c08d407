# SPDX-License-Identifier: GPL-3.0-or-later
"""A job's use of its work folder."""

from __future__ import annotations

import os
import re
from typing import NamedTuple

from ..._record import work_folder
from ..._record.documents import unwritable
from ..._record.store import Store
from ..._system.errors import Failure, bad_argument
from .. import options
from ..call import Call


class Place(NamedTuple):
    store: Store
    name: str
    upload: str | None  # the upload that the job is to see
    awaits_setup: bool

    @property
    def path(self) -> str:
        return work_folder.path(self.store, self.name)

    @property
    def has_upload(self) -> bool:
        return self.upload is None or work_folder.applied(self.store, self.name) == self.upload

    @property
    def is_ready(self) -> bool:
        """Until it is, the job's program and folder may be yet to come, and cannot be checked."""
        return self.has_upload and not self.awaits_setup

    def enter(self) -> None:
        """Under the account's lock, just before the job starts. From then on no upload changes the folder."""
        if not self.has_upload:
            raise Failure(
                "busy", f"Another upload has replaced this job's in the work folder {self.name}. Run it again."
            )
        self._create()

    def make(self) -> None:
        """Outside the lock, which is taken only for a folder that is not there yet."""
        if not os.path.isdir(self.path):
            with self.store.locked():
                self._create()

    def _create(self) -> None:
        try:
            work_folder.create(self.store, self.name)
        except OSError as error:
            raise unwritable(self.store.folder, error) from error


def parse(call: Call) -> Place | None:
    params = call.params
    upload, state = params["upload"] or None, params["state"]
    if upload and not re.fullmatch(r"[0-9a-f]{1,64}", upload):
        raise bad_argument("upload", f"{upload!r} is not an id that gpu_upload returned.")
    has_setup = not options.blank(params["setup"]) and params["setup"] != []
    if has_setup and state in ("started", "finished") and not call.check_mode:
        raise bad_argument("setup", "run it first, in a task with state: set_up, and leave it out here.")
    if not (params["work"] or upload or has_setup):
        return None
    store = Store.locate(params["state_dir"])
    return Place(store, options.name(params["lease"], "lease"), upload, has_setup and state != "set_up")
