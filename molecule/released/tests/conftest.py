# SPDX-License-Identifier: GPL-3.0-or-later
"""An earlier release beside today's code, and a host with two servers for them to pause."""

import pytest
from lab import releases, story, wait_until


class Release:
    def __init__(self, version, folder):
        self.version, self.folder, self.packed = version, folder, folder / "packed"
        self.packed.mkdir()

    def playbook(self, host, play, variables=None, **options):
        """Run with this release's collection. Its packed modules must not mix with those of today's plays."""
        env = {"ANSIBLE_CONFIG": self.folder / "ansible.cfg", "GPULEASE_LAB_PACKED": self.packed}
        return host.playbook(play, variables, cwd=self.folder, env=env, **options)


class Servers:
    """A user unit and a server started by hand, with 30 GiB each."""

    PORTS = (8080, 8081)

    def __init__(self, host):
        self.host = host
        memory = " ".join(f"{name}={value}" for name, value in story.memory("30G").items())
        host.unit("llm", f"env {memory} {story.SERVER} 8080", "alice")
        # In append mode, so that the lines of every start stay, also after the restore has opened it again.
        host.spawn(f"sh -c 'exec {story.SERVER} 8081 >>/tmp/by-hand.log 2>&1'", "alice", env=story.memory("30G"))
        wait_until(self.answer, what="both servers to answer")

    def pids(self):
        return self.host.out("pgrep --exact llama-server", check=False).split()

    def answer(self):
        return all(story.completes(self.host, port) for port in self.PORTS)

    def starts(self):
        """How often each has started, by its own log."""
        journal = self.host.out("journalctl --no-pager _SYSTEMD_USER_UNIT=llm.service")
        return {
            "unit": journal.count("listening on"),
            "by hand": self.host.read("/tmp/by-hand.log").count("listening on"),
        }


@pytest.fixture(scope="session", params=releases.RELEASES)
def release(request, tmp_path_factory):
    return Release(request.param, releases.unpack(request.param, tmp_path_factory.mktemp("release")))


@pytest.fixture(scope="module")
def furnish():
    """furnish(host) gives it an image and the servers."""

    def start(host):
        host.load_image("busybox", "podman", "alice")
        return Servers(host)

    return start
