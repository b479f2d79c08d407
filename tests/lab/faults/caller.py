# SPDX-License-Identifier: GPL-3.0-or-later
"""Call a module in a rig's host without Ansible's controller, which would cost ten times as much."""

import contextlib
import json
import socket
import threading

from ..common import LabError
from .kit import FOLDER


class Caller:
    def __init__(self, rig):
        self.rig, self.starting = rig, threading.Lock()
        self.started = {}

    def servers(self):
        """The pids of the processes that wait to fork a module."""
        return list(self.started.values())

    def forget(self):
        """Before a boot."""
        self.started = {}

    def __call__(self, module, /, payload=None, **args):
        """A module's result; None if it was cut off before it answered."""
        rig = self.rig
        argv = ["python3", "-I", f"{FOLDER}/call.py", module, payload or f"{FOLDER}/{module}.zip"]
        request, text = json.dumps({"ANSIBLE_MODULE_ARGS": {"state_dir": rig.state_dir, **args}}), ""
        with contextlib.suppress(ConnectionError):
            if rig.over_ssh or payload:
                done = rig.host.ssh(argv, rig.user, stdin=request, check=False, timeout=300)
                text = done.stdout or done.stderr
            elif self._serving(module, argv):
                text = self._ask(module, request)
        if "Traceback" in text or "internal_error" in text:
            raise AssertionError(f"{module} broke:\n{text}")
        with contextlib.suppress(ValueError):
            return json.loads(text)
        return None

    def _serving(self, module, argv):
        """False if the host went down meanwhile."""
        with self.starting, contextlib.suppress(LabError):
            started = self.started
            if module not in started:
                (self.rig.folder / f"{module}.socket").unlink(missing_ok=True)
                done = self.rig.host.run([*argv, f"{FOLDER}/{module}.socket"], self.rig.user, check=False)
                assert "Traceback" not in done.stderr, done.stderr
                if done:
                    started[module] = int(done.stdout)
        return module in started

    def _ask(self, module, request):
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(300)
            connection.connect(str(self.rig.folder / f"{module}.socket"))
            connection.sendall(request.encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile() as answer:
                return answer.read()
