# SPDX-License-Identifier: GPL-3.0-or-later
"""A job as a plain process on the host."""

from __future__ import annotations

import os
import re
import shlex
from typing import Any

from ..._probe.access import numbering, variables
from ..._probe.model import Device
from ..._record.marker import MARKER
from ..._system import commands, files
from ..._system.errors import Failure, bad_argument
from ..._system.text import printable
from ..call import Call
from . import flow, terms
from .terms import Job, Launch

OPTIONS = terms.OPTIONS
# podman's containers are not meant: they descend from the job, and end with it.
_RUNS_A_CONTAINER = re.compile(
    r"^[^#\n]*?\b(docker|nerdctl)"
    r"(?:-compose|(?: +-\S+(?: +[^-\s]\S*)?){0,4} +(?:container +)?(?:run|start|exec|compose))\b",
    re.MULTILINE,
)
_LARGEST_SCRIPT = 64 << 10


def run(call: Call) -> None:
    flow.run(call, Process)


class Process:
    def __init__(self, call: Call, job: Job) -> None:
        if not job.command:
            raise bad_argument("command", "it is required.")
        for variable in variables.FOR_PROCESSES:
            if variable in job.env or variable in job.secret_env:
                raise bad_argument("env", f"{variable} is set from the lease. Choose devices with `devices`.")
        self.call, self.job = call, job
        self.engine: str | None = None
        self.version: str | None = None
        self.identity: dict[str, Any] = {}
        self.env = {"PYTHONUNBUFFERED": "1", **commands.clean_environment(), **job.env, **job.secret_env}
        self.chdir = job.chdir or os.path.expanduser("~")

    def prepare(self, devices: list[Device], our_jobs: list[str]) -> None:
        if not os.path.isdir(self.chdir) or not os.access(self.chdir, os.X_OK):
            raise Failure("path_missing", f"chdir: {self.chdir} is not a folder that this account can enter.")
        program = self.job.command[0]
        folders = [""] if "/" in program else self.env["PATH"].split(":")
        paths = (os.path.join(self.chdir, folder, program) for folder in folders)
        if not any(os.path.isfile(path) and os.access(path, os.X_OK) for path in paths):
            where = f"from {self.chdir}" if "/" in program else f"in {self.env['PATH']}"
            advice = "Give its full path. No shell is involved: for pipes or variables, use sh -c."
            raise Failure("command_missing", f"command: there is no program {program!r} {where}. {advice}")
        if found := next(filter(None, map(_RUNS_A_CONTAINER.search, self._texts())), None):
            risk = "Its container can outlive the job and keep the servers down, and is not held to the devices."
            advice = "Use train_image, or gpu_container, to run it under the lease."
            self.call.warnings.append(f"The command runs {found[1]}. {risk} {advice}")
        self.call.warnings += self._shown(devices)[1]

    def _shown(self, devices: list[Device]) -> tuple[dict[str, str], list[str]]:
        ours = variables.showing(devices, variables.present_vendors(), numbering.numbers(devices))
        return variables.beside(ours, self.env)

    def _texts(self) -> list[str]:
        """The command, and the shell script that it runs."""
        texts = [" ".join(self.job.command)]
        for path in (os.path.join(self.chdir, word) for word in self.job.command[:2]):
            if os.path.isfile(path) and os.path.getsize(path) <= _LARGEST_SCRIPT:
                text = files.read_text(path) or ""
                texts += [text] if path.endswith(".sh") or re.match(r"#!.*sh\b", text) else []
        return texts

    def launch(self, job_id: str, devices: list[Device]) -> Launch:
        return Launch(self.job.command, {**self._shown(devices)[0], MARKER: job_id}, self.chdir)

    def describe(self) -> str:
        return printable(shlex.join(self.job.command), 200)

    def is_up(self, job_id: str) -> bool:
        return True

    def succeeds(self, command: list[str], timeout: float) -> bool:
        return commands.run(command, timeout=timeout, env=self.env).ok
