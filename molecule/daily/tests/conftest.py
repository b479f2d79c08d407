# SPDX-License-Identifier: GPL-3.0-or-later
"""A laptop with the command installed from its wheel, and the GPU host in the next room."""

import pwd
import shlex

import pytest
from lab import command
from lab.common import KEY, call, in_cgroup
from lab.llm import await_health, llama

PORT = 8080


class Laptop:
    """Call it with what would follow `gpulease`. All that it knows of the host is the alias `box` in ~/.ssh/config."""

    def __init__(self, program, host, top):
        self.program, self.host, self.top = program, host, top
        self.home, self.project = top / "home", top / "home/project"
        self.env = command.environment(self.home)
        for folder in (self.project, self.home / ".ssh"):
            folder.mkdir(mode=0o700)
        call("git", "init", "--quiet", self.project)
        # ssh takes the home from the account, not from HOME.
        (top / "passwd").write_text(":".join(map(str, (*pwd.getpwuid(0)[:5], self.home, "/bin/sh"))) + "\n")
        self.configure(f"IdentityFile {KEY}", "StrictHostKeyChecking accept-new", "LogLevel ERROR")

    def configure(self, *settings):
        lines = ["Host box", f"HostName {self.host.address}", "User alice", "IdentitiesOnly yes", *settings]
        (self.home / ".ssh/config").write_text("\n".join(lines) + "\n")

    def argv(self, line):
        account = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/passwd && exec "$@"', self.top / "passwd"]
        lab = self.host.lab
        return in_cgroup(lab.controller, lab.enter([*account, self.program, *shlex.split(line)]))

    def __call__(self, line):
        return command.Run(self.argv(line), self.top, cwd=self.project, env=self.env)

    def llm_answers(self):
        return bool(self.host.http(f"localhost:{PORT}/health"))


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return command.install(tmp_path_factory.mktemp("installed"))


@pytest.fixture(scope="module")
def box(fresh_for_module):
    host = fresh_for_module("nvidia-1")
    host.unit("llm", llama(PORT, "0=60G"), "alice")
    await_health(host, PORT)
    return host


@pytest.fixture
def laptop(program, box, tmp_path_factory):
    # A short path: Ansible keeps ssh's sockets in the home.
    return Laptop(program, box, tmp_path_factory.mktemp("l"))
