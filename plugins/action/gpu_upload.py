# SPDX-License-Identifier: GPL-3.0-or-later
"""Read a folder on the controller, and send gpu_upload what the host lacks."""

from __future__ import annotations

import os
import time

from ansible import constants
from ansible.errors import AnsibleConnectionFailure, AnsibleError
from ansible.utils.display import Display

from ..module_utils._record.store import default_base
from ..module_utils._system.errors import bad_argument
from ..module_utils._system.text import printable
from ..plugin_utils._live import LiveAction, Result
from ..plugin_utils._notes import Note
from ..plugin_utils._upload import cache, upload
from ..plugin_utils._upload.selection import Request

_RETRY_AFTER = (1, 2, 4)


class ActionModule(LiveAction):
    module = "gpulease.core.gpu_upload"
    _supports_async = False

    def perform(self, args: Result) -> Result:
        for name in ("project", "parcel", "packs"):
            if name in args:
                raise bad_argument(name, "only the action sets it.")
        self._passed_on = {name: value for name, value in args.items() if name not in upload.OPTIONS}
        sends = args.get("state") in (None, "uploaded")
        result = self._send(args) if sends else self.call_module(self._passed_on)
        if not result.get("failed"):
            self.say(result["summary"].splitlines())
        return result

    def _send(self, args: Result) -> Result:
        name, state_dir = str(args.get("lease") or "default"), str(args.get("state_dir") or "")
        hosts = self.variables.get("ansible_play_hosts_all", [])
        # With -c local, the work folder itself may be inside the folder that is uploaded.
        own = [str(constants.DEFAULT_LOCAL_TMP), state_dir or default_base(os.geteuid())]
        request = upload.read_request(args, own, [os.path.join(host, name) for host in {self.host, *hosts}])
        self._passed_on["project"] = printable(os.path.basename(request.src).decode(errors="replace"), 100)
        setting = upload.Setting(
            subject=(self.host, name, state_dir),
            scratch=str(constants.DEFAULT_LOCAL_TMP),
            say=self.say,
            warn=self._warn,
            check_mode=bool(self._task.check_mode),
            shared_as=self._shared_path(request) if len(hosts) > 1 else None,
        )
        self._has_answered = False
        for pause in _RETRY_AFTER:
            try:
                return upload.upload(request, self, setting)
            except AnsibleConnectionFailure:
                if not self._has_answered:
                    raise
            self.forget_remote_folder()
            self.say(["Lost the connection. Trying again; the host keeps what has arrived."])
            time.sleep(pause)
        return upload.upload(request, self, setting)

    def _shared_path(self, request: Request) -> str:
        """The same for every host with this src and exclude. In a loop or a retry, each round reads the folder anew."""
        subject = ("upload", self.task_id, ascii((request.src, request.exclude)))
        rounds = Note(*subject, self.host)
        rounds.write((rounds.read() or 0) + 1)
        return os.path.join(constants.DEFAULT_LOCAL_TMP, cache.name_for(*subject, rounds.read()))

    def _warn(self, warning: str) -> None:
        if not self._task.no_log:
            Display().warning(warning)

    def deliver(self, args: Result) -> Result:
        result = self.call_module({**self._passed_on, **args})
        self._has_answered = True
        return result

    def put(self, path: str, name: str) -> str | None:
        shell = self._connection._shell
        remote = str(shell.join_path(shell.tmpdir or self._make_tmp_path(), name))
        try:
            self._transfer_file(path, remote)
            if self._is_become_unprivileged():
                self._fixup_perms2([shell.tmpdir, remote])
        except AnsibleConnectionFailure:
            raise
        except AnsibleError as error:
            # As when the temporary folder is full, or two unprivileged users cannot share it for want of setfacl.
            Display().vvv(f"The upload goes on in the module's arguments: {error}", host=self.host)
            self._remove_tmp_path(shell.tmpdir)
            return None
        return remote
