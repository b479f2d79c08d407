# SPDX-License-Identifier: GPL-3.0-or-later
"""A job as a plain process on the host."""

from __future__ import annotations

import os
import re
from typing import Any

from ..._probe.access import numbering, variables
from ..._probe.model import Device
from ..._steps import work_owner
from ..._system import commands, files, paths
from ..._system.errors import Failure, bad_argument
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
# Where uv, pipx and their like install themselves. Only a login shell has these on its PATH.
_OWN_PROGRAMS = (".local/bin", ".cargo/bin")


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
        self.env = {"PYTHONUNBUFFERED": "1", **_inherited(), **job.env, **job.secret_env}
        self.work = job.place.path if job.place else None
        if job.chdir and (not self.work or job.chdir.startswith(("/", "~"))):
            self.chdir = paths.absolute(job.chdir, "chdir")
        else:
            self.chdir = os.path.normpath(os.path.join(self.work or paths.home(), job.chdir or ""))
        self.argv = [paths.expanded(job.command[0]), *job.command[1:]]

    def prepare(self, devices: list[Device], our_jobs: list[str]) -> None:
        place = self.job.place
        if place and not self.call.check_mode:
            work_owner.reclaim(place.store, place.name)  # an earlier run may have been a container
        if not place or place.is_ready:
            self._require_program()
        if place and place.upload and not f"{self.chdir}/".startswith(f"{place.path}/") and not self.job.is_setup:
            self.call.warnings.append(f"chdir: the job starts in {self.chdir}, but the upload is in $GPULEASE_WORK.")
        if self.job.is_setup:
            return
        if found := next(filter(None, map(_RUNS_A_CONTAINER.search, self._texts())), None):
            risk = "Its container can outlive the job and keep the servers down, and is not held to the devices."
            advice = "Use train_image, or gpu_container, to run it under the lease."
            self.call.warnings.append(f"The command runs {found[1]}. {risk} {advice}")
        self.call.warnings += self._shown(devices)[1]

    def _require_program(self) -> None:
        if self.chdir != self.work and not (os.path.isdir(self.chdir) and os.access(self.chdir, os.X_OK)):
            raise Failure("path_missing", f"chdir: {self.chdir} is not a folder that this account can enter.")
        program = self.argv[0]
        folders = [""] if "/" in program else self.env["PATH"].split(":")
        candidates = (os.path.join(self.chdir, folder, program) for folder in folders)
        if any(os.path.isfile(path) and os.access(path, os.X_OK) for path in candidates):
            return
        where = f"from {self.chdir}" if "/" in program else f"in {self.env['PATH']}"
        advice = "Give its full path. No shell is involved: for pipes or variables, use sh -c."
        if os.path.isfile(beside := os.path.join(self.chdir, program)):
            runs = os.access(beside, os.X_OK)
            advice = f"Write ./{program}." if runs else "That file is not executable: name its interpreter first."
        option = "setup" if self.job.is_setup else "command"
        raise Failure("command_missing", f"{option}: there is no program {program!r} {where}. {advice}")

    def _shown(self, devices: list[Device]) -> tuple[dict[str, str], list[str]]:
        if self.job.is_setup:  # a build asks which cards there are
            return self.env, []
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
        env = {**self._shown(devices)[0], **self.job.variables(job_id, self.work)}
        return Launch(self.argv, env, self.chdir, results=self.chdir)

    def describe(self) -> str:
        return self.job.shown_command

    def is_up(self, job_id: str) -> bool:
        return True

    def succeeds(self, command: list[str], timeout: float) -> bool:
        return commands.run(command, timeout=timeout, env=self.env).ok


def _inherited() -> dict[str, str]:
    env = commands.clean_environment()
    own = (os.path.join(paths.home(), folder) for folder in _OWN_PROGRAMS)
    folders = env["PATH"].split(":")
    return {**env, "PATH": ":".join([*folders, *(one for one in own if one not in folders and os.path.isdir(one))])}
